"""A real `mlflow server --enable-workspaces`: where runs land, and what their links open."""

import pickle
import shutil
import uuid

import pytest

from ray_trackers.events import records
from ray_trackers.sinks import MLflowSink
from ray_trackers.sinks.destinations import destination_of, prepare_sinks
from ray_trackers.sinks.links import links_to
from tests.report.test_browser import browser  # noqa: F401
from tests.support import trackers
from tests.support.delivering import Bench
from tests.support.mlflow_server import mlflow_server
from tests.support.processes import run_command, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("workspaces")]

WORKSPACES = ("default", "team-a", "team-b")


@pytest.fixture(scope="module")
def server_url(tmp_path_factory, mlflow_store):
    import mlflow

    if not hasattr(mlflow, "set_workspace"):
        pytest.skip("this MLflow has no workspaces")
    root = tmp_path_factory.mktemp("workspaces")
    shutil.copy(mlflow_store.removeprefix("sqlite:///"), root)
    with mlflow_server(f"sqlite:///{root}/mlflow.db", root / "files", "--enable-workspaces") as url:
        for name in WORKSPACES[1:]:
            mlflow.MlflowClient(url).create_workspace(name)
        yield url


@pytest.fixture
def server(server_url):
    return trackers.MLflow(server_url)


def landed(server):
    """Return the losses and the files' contents of each workspace that has the experiment."""
    found = {}
    for name in WORKSPACES:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_WORKSPACE", name)
            for run in server.runs():
                found.setdefault(name, []).append(
                    (run.values("loss"), [*server.files(run).values()])
                )
    return found


def made_in(workspace, directory, sink):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_WORKSPACE", workspace)
        bench = Bench(directory, sink)
    bench.log({"loss": 1})
    bench.log_artifact({"weights": workspace.encode() or b"none"})
    bench.end()
    return bench


def test_sync_sends_each_run_to_its_workspace_whichever_the_shell_has(tmp_path, server, proxied):
    proxy = proxied(server.uri, lambda path, body: 503)
    sink = MLflowSink(proxy.url, experiment_name=server.experiment)
    bench = made_in("team-a", tmp_path / "a", sink)
    made_in("", tmp_path / "none", sink)
    bench.start()
    wait_until(lambda: bench.standing().cursor.error)
    bench.make_way()

    proxy.trouble = lambda path, body: None
    run_command("sync", tmp_path, MLFLOW_WORKSPACE="team-b")
    assert landed(server) == {"team-a": [([1], [b"team-a"])], "default": [([1], [b"none"])]}


def test_sinks_in_one_process_keep_their_workspaces(tmp_path, server):
    benches = [made_in(name, tmp_path / f"in-{name}", server.sink()) for name in ("team-a", "")]
    for bench in benches:
        bench.start()
    assert [bench.finish().pending for bench in benches] == [False, False]
    assert landed(server) == {"team-a": [([1], [b"team-a"])], "default": [([1], [b"none"])]}


def test_a_restored_sink_keeps_the_workspace_of_set_workspace(tmp_path, server, warnings_shown):
    import mlflow

    mlflow.set_workspace("team-a")
    stored = pickle.dumps(server.sink())
    mlflow.set_workspace(None)
    made_in("team-b", tmp_path, pickle.loads(stored)).deliver()
    assert list(landed(server)) == ["team-a"]
    assert ["MLFLOW_WORKSPACE is ignored" in text for text in warnings_shown()] == [True]


def test_a_run_that_is_opened_again_stays_in_its_workspace(tmp_path, server, monkeypatch):
    bench = made_in("team-a", tmp_path, server.sink())
    bench.deliver()
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team-b")
    [bench.sink] = prepare_sinks([server.sink()])
    assert destination_of(bench.sink).id == bench.destination.id
    bench.add(records.Open, destinations=[vars(destination_of(bench.sink))])
    bench.log({"loss": 2})
    bench.end()
    bench.deliver()
    assert landed(server) == {"team-a": [([1, 2], [b"team-a"])]}
    assert ["'team-a' stay there" in text for text in bench.warnings()] == [True]


@pytest.mark.parametrize(
    ("kind", "workspace"), [("server", "team-a"), ("server", ""), ("mlflow_http", "")]
)
def test_links_open_the_runs_and_the_run(tmp_path, request, browser, kind, workspace):  # noqa: F811
    store, name = request.getfixturevalue(kind), uuid.uuid4().hex
    bench = made_in(workspace, tmp_path, store.sink(tags={"mlflow.runName": name}))
    links = links_to(bench.destination, bench.info, bench.deliver().cursor.state, str(tmp_path))
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.goto(links.sweep_url)
        page.get_by_role("link", name=name).wait_for()
        page.screenshot(path=tmp_path / "runs.png")
    with browser.new_context() as context:  # The UI remembers a workspace that it has seen.
        context.set_default_timeout(90_000)
        page = context.new_page()
        page.goto(links.run_url)
        page.get_by_text(links.run_id).first.wait_for()
        page.get_by_text(name).first.wait_for()
