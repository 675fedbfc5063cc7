"""Who the user is and where runs go: the installed SDK decides, and the journal remembers."""

import json
import os
import pickle
import shutil
import socket
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from ray_trackers import Tracker
from ray_trackers.journal.status import survey
from ray_trackers.sinks import RunInfo, WandbSink
from ray_trackers.sinks.destinations import destination_of, prepare_sinks, sink_for
from ray_trackers.sinks.links import links_to
from ray_trackers.sinks.wandb import sdk_config
from ray_trackers.sync import pending
from tests.support import wandb_standin
from tests.support.delivering import Bench
from tests.support.processes import ROOT, run_file, run_python
from tests.support.trackers import WANDB_KEY, files_in

HOSTED = ROOT / "tests" / "fixtures" / "wandb-hosted-v2"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A new user's: no login, no settings, and no variable that names a server or a mode."""
    (home := tmp_path / "home").mkdir()
    before = dict(os.environ)
    monkeypatch.setenv("HOME", str(home))
    for name in ("WANDB_BASE_URL", "WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    yield home
    os.environ.clear()  # A sink that delivers in this process sets variables.
    os.environ.update(before)


def prepared(sink):
    return prepare_sinks([sink])[0]


def save_settings(home, **settings):
    (folder := home / ".config" / "wandb").mkdir(parents=True, exist_ok=True)
    lines = (f"{name} = {value}\n" for name, value in settings.items())
    (folder / "settings").write_text("".join(["[default]\n", *lines]))


def save_key(home, url, key):
    with (home / ".netrc").open("a") as file:
        file.write(f"machine {urlsplit(url).netloc}\n  login user\n  password {key}\n")


def default_server():
    import wandb

    return wandb.Settings().base_url


def test_we_and_the_sdk_choose_the_same_key_and_server_when_none_is_configured(home):
    """Only settings are compared: nothing here connects."""
    save_key(home, default_server(), "b" * 40)
    if default_server() != sdk_config.HOSTED_URL:
        save_key(home, sdk_config.HOSTED_URL, "a" * 40)  # From a login with an older SDK.
    script = """
        import json, wandb
        settings = wandb.setup().settings
        files = [settings.settings_system, settings.settings_workspace]
        print(json.dumps([settings.base_url, wandb.api.api_key, files]))
    """
    server, key, files = json.loads(run_python(script).stdout)
    sink = prepared(WandbSink("p"))
    assert (sink.base_url, sink.key.value, sink.describe()) == (server, key, "wandb p")
    assert key == "b" * 40
    assert set(files) <= set(map(os.path.abspath, sdk_config.settings_files()))


def test_each_login_is_seen_and_reading_it_makes_no_request(home, wandb_online):
    server = wandb_online.server
    for key in ("a" * 40, "b" * 40):
        server.api_key = key
        run_file("-m", "wandb", "login", "--host", server.url, key)
        requests = server.requests
        sink = prepared(WandbSink("p"))
        assert (sink.base_url, sink.key.value, server.requests) == (server.url, key, requests)
    assert [name for name, data in files_in(home).items() if key.encode() in data] == [".netrc"]


def test_a_missing_key_raises_without_a_prompt_or_a_request(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(ValueError, match="no W&B API key was found"):
            prepared(WandbSink("p"))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_sdk_is_asked_once_and_only_where_it_has_a_say(home, monkeypatch):
    probes, probe = [], sdk_config._probe
    monkeypatch.setattr(sdk_config, "_probe", lambda *given: (probes.append(1), probe(*given)))
    prepared(WandbSink("p", mode="offline"))
    prepared(WandbSink("p", api_key=WANDB_KEY, settings={"base_url": "http://127.0.0.1:9"}))
    assert probes == []
    save_settings(home, mode="offline", entity="team", project="saved")
    WandbSink().config_lookup().start()
    assert {prepared(WandbSink()).describe() for _ in range(2)} == {"wandb team/saved (offline)"}
    assert probes == [1]


def test_a_setting_that_the_sdk_refuses_is_named_and_not_quoted(monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "s3cret")
    with pytest.raises(ValueError, match=r"cannot read its settings: .*init_timeout") as raised:
        prepared(WandbSink("p"))
    assert "s3cret" not in str(raised.value)


def labels(run):
    return run.entity, run.project, run.name, run.group, run.job_type, run.notes, run.tags


def test_sync_in_another_environment_delivers_to_the_same_place(
    tmp_path, home, wandb_online, monkeypatch
):
    plain = Bench(tmp_path / "runs" / "plain", wandb_online.sink())
    with monkeypatch.context() as patch:
        made = {"ENTITY": "team", "RUN_GROUP": "g", "JOB_TYPE": "j", "NOTES": "n", "TAGS": "a,b"}
        for name, value in (made | {"APP_URL": "http://app.localhost"}).items():
            patch.setenv(f"WANDB_{name}", value)
        labelled = Bench(tmp_path / "runs" / "labelled", wandb_online.sink())
    for bench in (plain, labelled):
        bench.log({"loss": 1})
        bench.end()

    save_settings(home, entity="saved", run_notes="saved", base_url="http://127.0.0.1:9")
    others = {f"WANDB_{name}": "other" for name in [*made, "PROJECT", "GROUP_NAME", "NAME"]}
    others |= {"WANDB_MODE": "offline", "WANDB_APP_URL": "http://other.localhost"}
    run_file("-m", "ray_trackers", "sync", tmp_path / "runs", WANDB_API_KEY=WANDB_KEY, **others)

    runs = wandb_online.server.runs
    assert labels(runs[plain.info.id]) == ("stand-in", "tests", "run", None, None, None, [])
    assert labels(runs[labelled.info.id]) == ("team", "tests", "run", "g", "j", "n", ["a", "b"])
    assert labelled.standing().cursor.state["url"].startswith("http://app.localhost/team/tests/")
    assert plain.standing().cursor.state["url"].startswith(wandb_online.server.url)


def test_a_run_stays_with_the_entity_that_it_was_created_under(tmp_path, wandb_online):
    bench, server = Bench(tmp_path, wandb_online.sink()), wandb_online.server
    for default_entity in ("first", "second"):
        server.default_entity = default_entity
        bench.log({"loss": 1})
        bench.deliver()
    assert (list(server.entities), wandb_online.only_run().values("loss")) == (["first"], [1, 1])


def test_a_run_stored_under_the_old_default_server_continues(home, wandb_online, monkeypatch):
    """The journal names the hosted service. The logging process is sent to the stand-in."""
    server, root = wandb_online.server, Path(shutil.copytree(HOSTED / "run", "run")).absolute()
    url, held = server.url, json.loads((HOSTED / "held.json").read_text())
    run = server.runs[held["id"]] = wandb_standin.Run(**held)
    run.streams = {name: dict(enumerate(lines.values())) for name, lines in run.streams.items()}
    run.arrivals = dict.fromkeys(range(len(run.history)), 0.0)
    save_key(home, default_server(), WANDB_KEY)

    class Rerouted(WandbSink):
        def open(self):
            self.base_url = url
            super().open()

    [stored] = [each.destination for each in survey(root)[0][0].deliveries]
    assert stored.options["base_url"] == "https://api.wandb.ai"
    restored = pickle.loads((HOSTED / "sink.pkl").read_bytes())
    current = destination_of(prepared(restored))
    assert current.id == destination_of(sink_for(current)).id == stored.id

    monkeypatch.setattr(pending, "sink_for", lambda found: Rerouted.from_options(found.options))
    assert pending.deliver_pending(root)
    with Tracker(root, [Rerouted("p")]) as tracker:
        tracker.log({"loss": 1 / 32}, step=5)
    assert wandb_online.only_run().series["loss"] == [(n, 1 / 2**n) for n in range(1, 6)]
    assert (server.rows_received, len(list(root.rglob("cursors/*.json")))) == (3, 1)


@pytest.mark.parametrize(
    "variables",
    [{}, {"WANDB_BASE_URL": "https://api.corp.test"}, {"WANDB_APP_URL": "https://ui.test/wandb"}],
)
def test_links_are_the_sdks_own(variables, monkeypatch):
    """Only URLs are compared: nothing here connects."""
    import wandb

    for name, value in (variables | {"WANDB_NOTES": "so that the SDK is asked"}).items():
        monkeypatch.setenv(name, value)
    project, group = "my prøject & (2)", "a/b ?#%é"
    sink = prepared(WandbSink(project, group, entity="team", api_key=WANDB_KEY))
    theirs = wandb.Settings(entity="team", project=project, run_id="a_1")
    theirs.update_from_env_vars(dict(os.environ))
    info = RunInfo(key="k", id="a_1", name="trial", started=0)
    for state in ({}, {"url": theirs.run_url}):
        links = links_to(destination_of(sink), info, state, "")
        assert links.run_url == theirs.run_url
        assert theirs.project_url.startswith(f"{links.server_url}/team/")
        page, _, name = links.sweep_url.rpartition("/")
        assert (page, unquote(name)) == (f"{theirs.project_url}/groups", group)


def test_a_link_names_a_long_group_as_the_server_has_it(tmp_path, wandb_online):
    bench = Bench(tmp_path, wandb_online.sink(group="g" * 200))
    bench.log({"loss": 1})
    links = links_to(bench.destination, bench.info, bench.deliver().cursor.state, "")
    assert unquote(links.sweep_url.rpartition("/groups/")[2]) == wandb_online.only_run().raw.group


def test_what_a_new_sdk_lacks_costs_one_warning_each_and_no_row(
    tmp_path, wandb_online, monkeypatch
):
    import wandb

    from ray_trackers.sinks.wandb import client, core, opening

    monkeypatch.setattr(core, "_NAME", "renamed")
    monkeypatch.setattr(client, "_FILE_METHODS", ("renamed",))
    monkeypatch.setitem(opening._SETTINGS, "x_renamed", True)
    bench = Bench(tmp_path, wandb_online.sink())
    bench.log_image({"loss": 1})
    bench.end()
    assert not bench.deliver().pending
    assert wandb_online.only_run().values("loss") == [1]
    assert [f"is off: wandb {wandb.__version__} " in text for text in bench.warnings()] == [
        True
    ] * 3
