"""Where MLflow has changed under a feature of ours, that alone is off, with one warning."""

import mlflow
from requests.adapters import HTTPAdapter

from ray_trackers.sinks.mlflow import own_store, replies, store
from ray_trackers.sinks.mlflow.notebook import notebook_login
from tests.support.delivering import Bench

SENTENCE = f"is off: mlflow {mlflow.__version__} "


def warnings_of_a_run(directory, tracker):
    bench = Bench(directory, tracker.sink())
    bench.log({"loss": 1})
    bench.end()
    bench.deliver()
    assert tracker.only_run().values("loss") == [1]
    return [text.partition(SENTENCE)[0] for text in bench.warnings() if SENTENCE in text]


def test_the_installed_mlflow_has_all_that_is_reached_for(tmp_path, mlflow_sqlite, mlflow_http):
    assert warnings_of_a_run(tmp_path / "a", mlflow_sqlite) == []
    assert warnings_of_a_run(tmp_path / "b", mlflow_http) == []


def test_requests_that_pass_the_wrapper_by(tmp_path, mlflow_http, monkeypatch):
    monkeypatch.setattr(HTTPAdapter, "send", replies._send)
    assert ["HTTP status" in text for text in warnings_of_a_run(tmp_path, mlflow_http)] == [True]


def test_a_store_that_takes_no_artifact_root(tmp_path, mlflow_sqlite, monkeypatch):
    monkeypatch.setattr(store, "_get_store", None)
    assert ["mlruns" in text for text in warnings_of_a_run(tmp_path, mlflow_sqlite)] == [True]


def test_a_run_is_kept_rather_than_sent_to_the_wrong_workspace(tmp_path, mlflow_http, monkeypatch):
    monkeypatch.setattr(store, "_set_thread_workspace", None)
    bench = Bench(tmp_path, mlflow_http.sink())
    bench.sink.workspace = "team-a"
    assert SENTENCE in bench.deliver().cursor.error
    assert mlflow_http.runs() == []


def test_a_schema_without_the_locations(tmp_path):
    own_store.relocate_artifacts(tmp_path, (said := []).append)
    assert [SENTENCE in text for text in said] == [True]


def test_a_notebook_login_that_cannot_be_read(monkeypatch, warnings_shown):
    monkeypatch.delattr("mlflow.utils.databricks_utils.get_databricks_env_vars")
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    assert notebook_login("databricks") == {}
    assert [SENTENCE in text for text in warnings_shown()] == [True]
