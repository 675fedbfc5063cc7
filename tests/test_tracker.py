import json
import signal

import pytest

from ray_trackers import Tracker
from ray_trackers.events.records import Result, Summary
from ray_trackers.journal.status import survey
from ray_trackers.sinks import JsonlSink, MLflowSink, Sink
from tests.support import trackers
from tests.support.journals import records
from tests.support.processes import commit_all, run_file, run_python, wait_until
from tests.support.trackers import Jsonl


def test_by_default_scopes_go_to_jsonl_and_tensorboard(tmp_path):
    with Tracker(tmp_path / "run", config={"lr": 0.1}) as run:
        train = run.scope("train")
        train.log({"loss": 3})
        with run.scope("eval") as evaluation:
            evaluation.log({"loss": 2}, step=7)
        evaluation.close()
        train.log({"loss": 1})
        assert run.flush()
        [first, second] = (tmp_path / "run" / "metrics.train.jsonl").read_text().splitlines()

    assert (list(json.loads(first)), json.loads(second)["step"]) == (["step", "at", "loss"], 1)
    events = trackers.TensorBoard(tmp_path).read(tmp_path / "run" / "tensorboard")
    for landed in (Jsonl.read(tmp_path / "run"), events):
        assert landed.series == {"train/loss": [(0, 3), (1, 1)], "eval/loss": [(7, 2)]}
        assert (landed.status, landed.config) == ("finished", {"lr": 0.1})


def test_artifacts_are_versioned_as_they_were_and_never_hold_the_journal(tmp_path, mlflow_http):
    with Tracker(tmp_path, [mlflow_http.sink()]) as run:
        for text in ("old", "new"):
            (tmp_path / "model.pt").write_text(text)
            run.log_artifact(tmp_path / "model.pt", name="model", type="model", aliases=[text])
        run.log_artifact(tmp_path, name="all")
        run.log_artifact(tmp_path / ".ray_trackers")

    landed = mlflow_http.only_run()
    expected = {"model/v0/model.pt": b"old", "model/v1/model.pt": b"new", "all/v0/model.pt": b"new"}
    assert mlflow_http.files(landed) == expected
    assert (landed.tags["model.old"], landed.tags["model.latest"]) == ("model/v0", "model/v1")


def test_a_best_value_is_dated_as_its_result(tmp_path):
    with Tracker(tmp_path, [JsonlSink()], goals={"loss": "min"}) as run:
        run.log({"loss": 3})
    [result], [summary] = records(tmp_path, Result), records(tmp_path, Summary)
    assert (summary.values["best/loss"], summary.time) == (3, result.time)


def test_a_tag_may_change_to_an_equal_value_of_another_type(tmp_path):
    with Tracker(tmp_path, [JsonlSink()]) as tracker:
        tracker.set_tags({"done": 1, "failed": 0, "scale": 2})
        tracker.set_tags({"done": True, "failed": False, "scale": 2.0})
    tags = json.loads((tmp_path / "run.json").read_text())["tags"]
    assert [str(tags[key]) for key in ("done", "failed", "scale")] == ["True", "False", "2.0"]


def test_an_exception_marks_the_run_failed(tmp_path):
    with pytest.raises(KeyError), Tracker(tmp_path, [JsonlSink()]):
        raise KeyError("no such batch")
    assert Jsonl.read(tmp_path).status == "failed"
    assert "no such batch" in (tmp_path / "run.json").read_text()


@pytest.mark.parametrize(
    ("ending", "exit_code", "status"),
    [
        ("", 0, "finished"),
        ("1 / 0", 1, "failed"),
        ("raise KeyboardInterrupt", -signal.SIGINT, "interrupted"),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "interrupted"),
    ],
)
def test_one_that_is_never_closed(tmp_path, ending, exit_code, status):
    script = f"import os, ray_trackers; ray_trackers.Tracker('.').log({{'loss': 1}})\n{ending}"
    run_python(script, cwd=tmp_path, exit_code=exit_code)
    wait_until(lambda: (tmp_path / "run.json").exists() and Jsonl.read(tmp_path).status == status)
    assert Jsonl.read(tmp_path).series == {"loss": [(0, 1)]}


def test_it_does_nothing_on_later_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    with Tracker(tmp_path / "run") as run:
        run.scope("train").log({"loss": 1})
    assert not list(tmp_path.iterdir())


def test_mlflow_with_no_uri_uses_sqlite_in_the_directory(tmp_path):
    with Tracker(tmp_path / "run", [MLflowSink()]) as run:
        run.log({"loss": 1})
    store = trackers.MLflow(f"sqlite:///{tmp_path}/run/mlflow.db")
    store.experiment = "run"
    assert store.only_run().values("loss") == [1]


def test_mlflow_runs_name_their_source_and_end_with_their_best_value(tmp_path, mlflow_http):
    script = tmp_path / "train.py"
    script.write_text(
        "import ray_trackers.sinks\n"
        "sinks = [ray_trackers.sinks.MLflowSink()]\n"
        "with ray_trackers.Tracker('run', sinks, goals={'loss': 'min'}) as run:\n"
        "    for step, loss in [(7, 4), (9, 3), (2, 2), (2, 1), (3, 5)]:\n"
        "        run.log({'loss': loss}, step)\n"
    )
    commit = commit_all(tmp_path)
    where = {
        "MLFLOW_TRACKING_URI": mlflow_http.uri,
        "MLFLOW_EXPERIMENT_NAME": mlflow_http.experiment,
    }
    run_file(script, LOGNAME="tests", **where)

    run = mlflow_http.only_run()
    origin = [run.tags[f"mlflow.{tag}"] for tag in ("user", "source.name", "source.git.commit")]
    assert origin == ["tests", str(script), commit]
    assert (run.summary["best/loss"], run.summary["best_step/loss"]) == (1, 2)
    assert run.series["best/loss"][:2] == [(7, 4), (9, 3)]


def test_a_full_disk_costs_one_warning_and_is_counted(tmp_path):
    script = """
        import os, resource
        from ray_trackers import Tracker
        from ray_trackers.sinks import JsonlSink

        with Tracker(".", [JsonlSink()]) as run:
            run.log({"loss": 0})
            room = os.path.getsize(".ray_trackers/tracker/journal.jsonl") + 20
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
            for step in range(1, 6):
                run.log({"loss": step})
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
            run.log({"loss": 6})
    """
    assert run_python(script, cwd=tmp_path).stderr.count("could not be written") == 1
    [run], _ = survey(tmp_path)
    assert (run.damage, run.deliveries[0].dropped.total()) == ([], 5)
    assert Jsonl.read(tmp_path).series["loss"] == [(0, 0), (6, 6)]


def test_a_disk_that_stays_full_is_owned_up_to_at_the_end(tmp_path):
    script = """
        import os, resource
        from ray_trackers import Tracker
        from ray_trackers.sinks import JsonlSink

        with Tracker(".", [JsonlSink()]) as run:
            run.log({"loss": 0})
            run.flush()
            room = os.path.getsize(".ray_trackers/tracker/journal.jsonl")
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
            run.log({"loss": 1})
            run.log({"loss": 2})
    """
    said = run_python(script, cwd=tmp_path).stderr
    assert "1 result of 1 run delivered" in said
    assert "2 lost, as the journal could not be written" in said


def test_a_crash_loop_is_capped_and_reported(tmp_path, warnings_shown):
    class Crashes(Sink):
        def write(self, records):
            import os

            os._exit(3)

    with Tracker(tmp_path, [Crashes()]) as run:
        run.log({"loss": 1})
    assert "crashed 6 times in a row (exit code 3)" in warnings_shown()[-1]
    assert survey(tmp_path)[0][0].deliveries[0].pending_results == 1


def test_a_second_process_is_refused(tmp_path):
    with Tracker(tmp_path, [JsonlSink()]):
        script = "import ray_trackers; ray_trackers.Tracker('.')"
        assert "another process is logging" in run_python(script, cwd=tmp_path, exit_code=1).stderr


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"sinks": []}, "sinks is empty"),
        ({"sinks": [JsonlSink]}, "Sink instances"),
        ({"sinks": [JsonlSink(), JsonlSink()]}, "one destination"),
        ({"goals": {"loss": "low"}}, "'min' or 'max'"),
        ({"directory": "s3://bucket/run"}, "local directory"),
        ({"config": 3}, "config must be a mapping"),
    ],
)
def test_mistakes_are_named(tmp_path, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        Tracker(**{"directory": tmp_path} | options)


def test_an_error_is_logged_without_its_colours(tmp_path):
    with pytest.raises(ValueError, match="train"), Tracker(tmp_path, [JsonlSink()]):
        raise ValueError("\x1b[36mray::train()\x1b[39m")
    assert "ValueError: ray::train()" in (tmp_path / "run.json").read_text()
    assert Jsonl.read(tmp_path).status == "failed"
