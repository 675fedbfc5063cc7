import json
import shutil

import pytest
from click.testing import CliRunner

from ray_trackers import Tracker
from ray_trackers.cli.status import status as status_command
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.sinks import JsonlSink
from tests.journal.test_lines import VERSION_1
from tests.support.live_sweeps import DESTINATION, LiveSweep
from tests.support.processes import run_command
from tests.support.trackers import WANDB_KEY, Jsonl

START = 1_700_000_000


def plain_trial(directory, trial_id, losses):
    """What Tune's own loggers write."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "params.json").write_text('{"lr": 0.1}')
    with (directory / "result.json").open("w") as file:
        for step, loss in enumerate(losses, 1):
            result = {"eval": {"loss": loss}, "training_iteration": step, "trial_id": trial_id}
            print(
                json.dumps(result | {"timestamp": START + step, "config": {"lr": 0.1}}), file=file
            )


def test_plain_tune_results_go_to_every_sink_once(
    tmp_path, mlflow_sqlite, wandb_online, tensorboard, jsonl
):
    sweep = tmp_path / mlflow_sqlite.experiment
    good, bad = sweep / "train_ab_0_0_lr=0.1_2023", sweep / "train_ab_1_1_lr=0.1_2023"
    plain_trial(good, "ab_0", [3, 2])
    plain_trial(bad, "ab_1", [9])
    (bad / "error.txt").write_text("RuntimeError: no GPU")
    targets = [f"mlflow:{mlflow_sqlite.uri}", "wandb:tests"]
    targets += [f"tensorboard:{tensorboard.directory}", f"jsonl:{jsonl.directory}"]
    online = {"WANDB_BASE_URL": wandb_online.server.url, "WANDB_MODE": "online"}

    def sync():
        arguments = [word for target in targets for word in ("--to", target)]
        return run_command("sync", sweep, *arguments, WANDB_API_KEY=WANDB_KEY, **online).stderr

    assert [line.split()[1] for line in sync().splitlines()[:4]] == ["sending"] * 4
    plain_trial(good, "ab_0", [3, 2, 1])
    sync()
    sync()
    for tracker in (mlflow_sqlite, wandb_online, tensorboard, jsonl):
        first, second = tracker.runs()
        assert (first.name, first.status, second.status) == ("train_ab_0", "finished", "failed")
        assert first.series["eval/loss"] == [(1, 3), (2, 2), (3, 1)]
        assert first.times["eval/loss"] == [START + 1, START + 2, START + 3]
        assert (float(first.config["lr"]), second.values("eval/loss")) == (0.1, [9])


def test_a_run_is_replayed_into_another_tracker_with_its_times(tmp_path, tensorboard):
    with Tracker(tmp_path / "run", [JsonlSink()]) as run:
        run.log({"loss": 1})
    for _ in range(2):
        run_command("sync", tmp_path / "run", "--to", f"tensorboard:{tensorboard.directory}")
    original = Jsonl.read(tmp_path / "run").times["loss"]
    assert tensorboard.only_run().times["loss"] == pytest.approx(original, abs=0.002)


def test_status_before_and_after(tmp_path):
    run = shutil.copytree(VERSION_1, tmp_path / "a run")
    assert run_command("status", run).stdout.splitlines() == [
        "run-v1 (finished)",
        "  jsonl: 0 results delivered, 3 results and 1 artifact pending, 1 dropped",
        "    failing: the disk was full",
        "    dropped 1 time: 'sound': no sample rate",
        f"To deliver what is pending: ray-trackers sync '{run}'",
    ]
    run_command("sync", run)
    status = json.loads(run_command("status", run, "--json").stdout)
    assert (status["pending"], status["errors"]) == (False, [])
    assert status["runs"][0]["destinations"] == [
        {
            "destination": "jsonl",
            "kind": "jsonl",
            "state": "delivered",
            "delivered": {"results": 3, "artifacts": 1},
            "pending": {"results": 0, "artifacts": 0},
            "dropped": {"'sound': no sample rate": 1},
            "error": None,
        }
    ]


def test_status_advises_sync_only_where_no_process_will_deliver(tmp_path):
    sweep, destination = LiveSweep(tmp_path / "sweep"), DESTINATION.id
    running, ended = sweep.start({}), sweep.start({})
    ended.end()

    def advice():
        return CliRunner().invoke(status_command, [str(sweep.directory)]).stdout.splitlines()[-1]

    assert advice() == "It is still running, and delivers what is pending by itself."
    CursorFile(running.journal, destination).save(Cursor(error="401", stopped=True))
    assert advice().startswith("To deliver what is pending")
    running.deliver()
    assert advice().startswith("It is still running")
    sweep.die()
    assert advice().startswith("To deliver what is pending")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["status", "."], "no journal"),
        (["sync", "."], "add --to"),
        (["sync", "missing"], "does not exist"),
        (["sync", ".", "--to", "jsonl:out"], "neither journals nor Tune results"),
        (["sync", ".", "--to", "mlfow:x"], "Did you mean 'mlflow'"),
    ],
)
def test_bad_input_exits_2(arguments, complaint):
    assert complaint in run_command(*arguments, exit_code=2).stderr
