import shutil

from tests.readers.test_frameworks import EVAL_LOSS, LIGHTNING, TRANSFORMERS, VAL_LOSS
from tests.support.processes import run_command
from tests.support.run_files import write, write_lines


def test_lightning_and_transformers_logs_arrive_once(tmp_path, mlflow_sqlite, tensorboard):
    logs = tmp_path / mlflow_sqlite.experiment
    shutil.copytree(LIGHTNING / "version_0", logs / "version_0")
    shutil.copytree(TRANSFORMERS / "checkpoint-4", logs / "gpt" / "checkpoint-4")
    write_lines(logs / "loop" / "metrics.jsonl", [{"loss": 1}])
    targets = [
        "--to",
        f"mlflow:{mlflow_sqlite.uri}",
        "--to",
        f"tensorboard:{tensorboard.directory}",
    ]

    assert f"only compare reads: {logs / 'loop'}" in run_command("sync", logs, *targets).stderr
    statuses = {run.name: run.status for run in mlflow_sqlite.runs()}
    assert statuses == {"gpt": "interrupted", "version_0": "finished"}
    shutil.copytree(TRANSFORMERS / "checkpoint-8", logs / "gpt" / "checkpoint-8")
    run_command("sync", logs, *targets)

    # TensorBoard keeps the first ending that it reads.
    assert [run.status for run in mlflow_sqlite.runs()] == ["finished", "finished"]
    for tracker in (mlflow_sqlite, tensorboard):
        gpt, line = sorted(tracker.runs(), key=lambda run: run.name)
        assert tuple(gpt.series["eval_loss"]) == EVAL_LOSS
        assert tuple(line.series["val_loss"]) == VAL_LOSS
        assert (float(line.config["lr"]), float(line.config["options/depth"])) == (0.1, 2)


def test_a_log_that_was_written_over_is_not_mixed_into_the_old_run(tmp_path, jsonl):
    table = write(tmp_path / "version_0" / "metrics.csv", "loss,step\n2.5,0\n")
    sync = ("sync", table, "--to", f"jsonl:{jsonl.directory}")
    run_command(*sync)
    write(table, "loss,step\n3.5,0\n1.5,1\n")
    assert "To send it as a new run, delete" in run_command(*sync, exit_code=1).stderr
    shutil.rmtree(table.parent / ".ray_trackers")
    run_command(*sync)
    assert sorted(run.values("loss") for run in jsonl.runs()) == [[2.5], [3.5, 1.5]]
