"""An optional step of ours never costs results, and what is excluded stays out of errors."""

import signal
import subprocess

from ray import tune

from ray_trackers import TrackerCallback
from ray_trackers.journal.status import survey
from ray_trackers.tune import sweep as sweep_module
from ray_trackers.tune.best_trial import BestTrial
from tests.support.cluster import report
from tests.support.trackers import files_in


def test_broken_extras_and_a_users_signal_handler_cost_nothing(
    sweep, jsonl, monkeypatch, warnings_shown
):
    class OwnHandler(tune.Callback):
        def on_trial_result(self, **info):
            signal.signal(signal.SIGINT, lambda *_: None)

    def broken(*arguments):
        raise KeyError("x")

    monkeypatch.setattr(sweep_module, "prepare_process", broken)
    monkeypatch.setattr(BestTrial, "announce", lambda *_: None)
    monkeypatch.setattr("ray_trackers.sinks.JsonlSink.links", broken)
    callback = TrackerCallback([jsonl.sink()], goals={"loss": "min"}, register_model="m")
    sweep(lambda config: [report({"loss": n}, n) for n in (2, 1)] and None, callback, OwnHandler())

    run = jsonl.only_run()
    assert (run.status, run.values("loss")) == ("finished", [2, 1])
    assert jsonl.files(run)["artifacts/registered_model/checkpoint_000001/state.txt"] == b"1"
    assert ["KeyError: 'x' (traceback in " in text for text in warnings_shown()] == [True, True]


def test_an_excluded_value_shows_in_no_error_output_or_uploaded_log(sweep, mlflow_sqlite, tmp_path):
    def train(config):
        print(config, config["pem"], flush=True)
        report({"loss": 1}, checkpoint=1)  # Ray prints its path, which holds the searched value.
        subprocess.run(["false", config["password"]], check=True, timeout=30)

    sink = mlflow_sqlite.sink(save_artifact=True)
    callback = TrackerCallback([sink], excludes=["password", "pem"], capture_output=True)
    config = {"password": tune.grid_search(["QQ\\QQ"]), "pem": "QQQQQQQQ1\nQQQQQQQQ2\n"}
    sweep(train, callback, config=config, raise_on_failed_trial=False)

    run = mlflow_sqlite.only_run()
    stored = mlflow_sqlite.files(run)
    assert "['false', '***']" in run.tags["error"]
    assert b"{'password': '***', 'pem': '***'}" in stored["output.log"]
    assert b"['false', '***']" in stored["error.txt"]
    assert survey(tmp_path)[0][-1].deliveries[0].cursor.artifacts == 1  # The trial's directory.
    stored |= files_in(next(tmp_path.glob("sweep/*/.ray_trackers")))
    assert [name for name, data in stored.items() if b"QQ" in data] == []
