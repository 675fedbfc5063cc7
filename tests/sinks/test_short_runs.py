"""A short run asks no more of its tracker than it must, and what lands is the same."""

import json

import pytest
from mlflow import MlflowClient, environment_variables

from ray_trackers.events import records
from ray_trackers.sinks import MLflowSink, WandbSink
from tests.support.delivering import Bench
from tests.support.troubled_proxy import TroubledProxy


def short_run(directory, sink, *tags):
    bench = Bench(directory, sink)
    for values in tags:
        bench.add(records.Tags, values=values)
    bench.log({"loss": 1})
    bench.end()
    return bench


@pytest.mark.skipif(
    not hasattr(environment_variables, "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"),
    reason="this MLflow always fetches a run to end it",
)
def test_a_server_gets_three_requests_for_a_run(tmp_path, mlflow_http):
    paths = []
    with TroubledProxy(mlflow_http.uri, lambda path, body: paths.append(path)) as proxy:
        sink = MLflowSink(proxy.url, experiment_name=mlflow_http.experiment)
        short_run(tmp_path, sink, {"pid": 7}).deliver()
    calls = [path.rpartition("/runs/")[2] for path in paths]
    assert calls[calls.index("create") :] == ["create", "log-batch", "update"]
    assert mlflow_http.only_run().status == "finished"


def test_plain_tags_go_to_sqlite_with_the_new_run_and_the_others_follow(tmp_path, mlflow_sqlite):
    uri = mlflow_sqlite.uri

    class Looking(MLflowSink):
        def open(self):
            super().open()
            found = MlflowClient(uri).get_run(self.run.state["run_id"])
            (tmp_path / "at_first").write_text(json.dumps(found.data.tags))

    odd = {"Lines": "a", "lines": "a\nb", "long": "x" * 2000, "mlflow.note.content": "a note"}
    first, last = {"pid": 7, "team": "ours", **odd}, {"pid": 8, "ray.job_id": "01"}
    sink = mlflow_sqlite.sink(Looking, tags={"team": "the sink's"})
    bench = short_run(tmp_path / "run", sink, first, last)
    bench.deliver()

    at_first = json.loads((tmp_path / "at_first").read_text())
    assert (at_first["pid"], at_first["ray.job_id"], odd.keys() & at_first) == ("8", "01", set())
    wanted = {key: str(value) for key, value in (first | last).items()}
    assert wanted.items() <= mlflow_sqlite.only_run().tags.items()
    assert bench.warnings() == []


def test_a_tag_that_a_server_refuses_costs_that_tag_alone(tmp_path, mlflow_http):
    def refuse(path, body):
        return 400 if b"forbidden" in body else None

    with TroubledProxy(mlflow_http.uri, refuse) as proxy:
        sink = MLflowSink(proxy.url, experiment_name=mlflow_http.experiment)
        standing = short_run(tmp_path, sink, {"pid": 7, "word": "forbidden"}).deliver()
    run = mlflow_http.only_run()
    assert (run.status, run.values("loss"), run.tags["pid"]) == ("finished", [1], "7")
    assert ["'word'" in reason for reason in standing.cursor.dropped] == [True]


@pytest.mark.parametrize("home", ["wandb", ".wandb"])
def test_of_a_shared_offline_directory_only_the_runs_own_unfinished_folders_go(tmp_path, home):
    def plant(ending):
        (tmp_path / home / f"offline-run-20260101_000000-{ending}").mkdir(parents=True)

    class FailsOnce(WandbSink):
        def write(self, batch):
            if not (tmp_path / "failed").exists():
                (tmp_path / "failed").touch()
                for ending in ("t-1-2", "t-10", "at-1", "t"):
                    plant(ending)
                raise OSError("not now")
            super().write(batch)

    plant("t-1")  # An earlier run of this id has finished it.
    sink = FailsOnce("tests", mode="offline", dir=tmp_path, id="t-1")
    bench = short_run(tmp_path / "run", sink)
    bench.deliver()
    names = [folder.name for folder in (tmp_path / home).glob("offline-run-*")]
    planted = {name.partition("20260101_000000-")[2] for name in names} - {""}
    assert (planted, len(names)) == ({"t-1", "t-10", "at-1", "t"}, 5)
    assert bench.warnings() == []
