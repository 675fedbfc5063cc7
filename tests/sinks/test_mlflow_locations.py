"""Where MLflow's store, files and models go: after a move, a copy, a restore and under `sync`."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

from ray_trackers import Tracker
from ray_trackers.sinks import MLflowSink
from ray_trackers.sinks.destinations import destination_of, prepare_sinks, sink_for
from ray_trackers.sync.pending import deliver_pending
from tests.journal.test_released import copy_of, redirect, standings
from tests.sinks.test_output_and_models import versions, with_model
from tests.support import trackers
from tests.support.delivering import Bench
from tests.support.trackers import files_in


@pytest.fixture
def first(tmp_path, mlflow_store):
    """A run's directory. Its store is a copy, which saves seconds of migrations."""
    (tmp_path / "a").mkdir()
    shutil.copy(mlflow_store.removeprefix("sqlite:///"), tmp_path / "a" / "mlflow.db")
    return tmp_path / "a"


def log(directory, loss, weights):
    Path("weights.txt").write_text(weights)
    with Tracker(directory, [MLflowSink()], name="run") as tracker:
        tracker.log({"loss": loss})
        tracker.log_artifact("weights.txt", "model")


def held_in(directory):
    """Return each run's losses and files, once sure that its files are in `directory`."""
    store = trackers.MLflow(f"sqlite:///{directory}/mlflow.db")
    store.experiment, held = "run", []
    for run in store.runs():
        assert run.raw.info.artifact_uri.startswith(f"{directory.as_uri()}/mlartifacts/")
        held.append((run.values("loss"), sorted(store.files(run).values())))
    return sorted(held)


def test_a_moved_directory_continues_its_run_and_keeps_its_files(first):
    log(first, 1, "old")
    moved = first.rename(first.with_name("moved to ü"))
    log(moved, 2, "new")
    assert held_in(moved) == [([1, 2], [b"new", b"old"])]
    [standing] = standings(moved)
    assert (standing["state"], standing["dropped"], first.exists()) == ("delivered", {}, False)
    assert f"{moved}/mlflow.db" in standing["command"]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_sync_delivers_into_the_directory_as_it_is_now(first, carry):
    log(first, 1, "old")
    with pytest.MonkeyPatch.context() as patch:  # The process dies before it delivers.
        patch.setattr("ray_trackers.pipeline.client.session.Session._send", lambda *_: None)
        with Tracker(first, [MLflowSink()], upload_timeout=0.01) as tracker:
            tracker.log({"loss": 2})
            Path("weights.txt").write_text("new")
            tracker.log_artifact("weights.txt", "model")
    assert [each["pending"] for each in standings(first)] == [{"results": 1, "artifacts": 1}]
    second = Path(carry(first, first.with_name("b")))
    before = first.exists() and files_in(first)

    assert deliver_pending(second)
    assert held_in(second) == [([1, 2], [b"new", b"old"])]
    assert (first.exists() and files_in(first)) == before


def test_a_new_run_in_a_copied_store_leaves_the_original_alone(first):
    log(first, 1, "old")
    copy, before = shutil.copytree(first, first.with_name("b")), files_in(first)
    shutil.rmtree(copy / ".ray_trackers")
    log(copy, 2, "new")
    assert held_in(copy) == [([1], [b"old"]), ([2], [b"new"])]
    assert files_in(first) == before


def test_a_moved_directory_of_the_last_release_goes_on_from_its_cursor(mlflow_store):
    from mlflow import MlflowClient

    run = copy_of("own-store-v2") / "run"
    shutil.copy(mlflow_store.removeprefix("sqlite:///"), run / "mlflow.db")
    client = MlflowClient(f"sqlite:///{run}/mlflow.db")
    [cursor] = run.rglob("cursors/*.json")
    location = json.loads(cursor.read_text())["destination"]["options"]["artifact_location"]
    run_id = client.create_run(client.create_experiment("run", location)).info.run_id
    [folder] = (run / "mlartifacts").iterdir()
    folder.rename(folder.with_name(run_id))
    redirect(run, {folder.name: run_id})

    log(run, 2, "new")
    assert held_in(run) == [([2], [b"new", b"old"])]  # The first loss is not sent again.
    assert [(each["state"], each["dropped"]) for each in standings(run)] == [("delivered", {})]
    assert not os.path.exists(location.removeprefix("file://"))


@pytest.mark.parametrize("experiment", ["Default", "new"])
def test_files_go_to_the_mlruns_of_the_process_that_made_the_run(tmp_path, monkeypatch, experiment):
    uri, made_in = f"sqlite:///{tmp_path}/store/mlflow.db", os.getcwd()
    bench = Bench(tmp_path / "run", MLflowSink(uri, experiment_name=experiment))
    bench.log_artifact({"weights": b"1"})
    bench.end()
    monkeypatch.chdir(tmp_path)
    assert deliver_pending(tmp_path / "run")
    number = {"Default": "0", "new": "1"}[experiment]
    assert list(files_in(Path(made_in, "mlruns", number)).values()) == [b"1"]


def test_a_model_goes_to_the_registry_that_its_run_was_made_with(
    tmp_path, mlflow_sqlite, mlflow_http, monkeypatch
):
    names = [f"{mlflow_sqlite.experiment}-{each}" for each in ("apart", "beside")]
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/registry.db")
        shutil.copy(mlflow_sqlite.uri.removeprefix("sqlite:///"), tmp_path / "registry.db")
        with_model(tmp_path / "runs" / "a", mlflow_sqlite.sink(), names[0], "1")
    with_model(tmp_path / "runs" / "b", mlflow_sqlite.sink(), names[1], "2")
    registries = [trackers.MLflow(f"sqlite:///{tmp_path}/registry.db"), mlflow_sqlite, mlflow_http]

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", mlflow_http.uri)
    assert deliver_pending(tmp_path / "runs")
    found = [[len(versions(each.client, name)) for name in names] for each in registries]
    assert found == [[1, 0], [0, 1], [0, 0]]


def test_a_restored_sink_keeps_its_store_unless_the_user_names_another(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "first")
        stored = pickle.dumps(MLflowSink())
    assert (
        prepare_sinks([pickle.loads(stored)])[0].describe() == "mlflow http://127.0.0.1:9 (first)"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:10")
    assert prepare_sinks([pickle.loads(stored)])[0].describe() == "mlflow http://127.0.0.1:10"


def test_passwords_from_the_environment_are_not_pickled_or_journalled(monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_S3_ENDPOINT_URL"):
        monkeypatch.setenv(name, "http://me:hunter2@127.0.0.1:9")
    [sink] = prepare_sinks([MLflowSink()])
    assert "hunter2" not in f"{pickle.dumps(MLflowSink())} {destination_of(sink)}"


def test_a_journal_of_the_last_release_leaves_the_workspace_to_the_shell(monkeypatch):
    pytest.importorskip("mlflow.utils.workspace_context")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team-a")
    sink = MLflowSink.from_options({"tracking_uri": "http://127.0.0.1:9"})
    sink.prepare(None)
    assert (sink.workspace, sink.describe()) == ("team-a", "mlflow http://127.0.0.1:9")


@pytest.mark.parametrize("name", ["DATABRICKS_HOST", "DATABRICKS_CONFIG_PROFILE"])
def test_a_run_is_not_sent_to_another_databricks_workspace(tmp_path, monkeypatch, name):
    monkeypatch.setenv(name, "http://127.0.0.1:9")
    bench = Bench(tmp_path, MLflowSink("databricks", experiment_name="/e"))
    monkeypatch.setenv(name, "http://127.0.0.1:10")
    bench.sink = sink_for(bench.destination)
    bench.sink.prepare(None)
    cursor = bench.deliver().cursor
    assert (cursor.stopped, f"made with {name}=http://127.0.0.1:9" in cursor.error) == (True, True)
