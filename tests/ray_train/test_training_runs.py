"""`TrainCallback` on a real cluster. Each run takes a while, so each test looks at much."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ray
from ray import tune

from ray_trackers import TrainCallback, trial_tracker
from ray_trackers.journal.status import survey
from ray_trackers.recording.origin import find_origin
from ray_trackers.sinks import JsonlSink, MLflowSink, WandbSink
from tests.ray_train.training import HAS_TRAIN_V2, first_epoch, rank, report
from tests.support.event_files import event_file, scalar
from tests.support.gate import Gate
from tests.support.processes import environment, run_command, wait_until
from tests.support.receiver import TOKEN
from tests.support.remote import remote_filesystem
from tests.support.trackers import WANDB_KEY, Jsonl, files_in

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")]

LOSSES = [4, 3, 1, 2]


def files_with(secret, *roots):
    found = (file for root in roots for file in files_in(root).items())
    return [name for name, content in found if secret.encode() in content]


def in_memory(reversed_secret):
    """Search all that this process can write to, without making a copy of the secret there."""
    with open("/proc/self/maps") as maps, open("/proc/self/mem", "rb", 0) as memory:
        for span, rights, *_ in [line.split() for line in maps]:
            start, end = (int(each, 16) for each in span.split("-"))
            for offset in range(start, end, 1 << 24) if rights == "rw-p" else ():
                try:
                    memory.seek(offset)
                    if reversed_secret in memory.read(min(1 << 24, end - offset))[::-1]:
                        return True
                except OSError:
                    break
    return False


@pytest.mark.torch
def test_two_torch_workers_leave_one_run_through_a_kill_and_an_outage(
    fit, mlflow_http, mlflow_behind, wandb_online, jsonl, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_TRAIN_ENABLE_PRINT_PATCH", "0")
    # A cluster-wide callback stands beside the script's, and hides what that one excludes.
    (file := tmp_path / "c.yaml").write_text(f"sinks: {{jsonl: {{directory: {jsonl.directory}}}}}")
    monkeypatch.setenv("RAY_TRACKERS_CONFIG", str(file))
    monkeypatch.setenv("RAY_TRAIN_CALLBACKS", "ray_trackers.TrainCallback")
    outage, seen = tmp_path / "outage", tmp_path / "seen"
    outage.touch()
    seen.mkdir()

    def loop(config):
        import ray.train.torch
        import torch

        from ray_trackers.tune.trial_tracker import attached_kinds

        model = ray.train.torch.prepare_model(torch.nn.Linear(2, 1))
        start = first_epoch()
        print(f"rank {rank()} starts at {start}")
        for epoch in range(start, len(LOSSES)):
            if (start, epoch, rank()) == (0, 2, 1):
                os.kill(os.getpid(), signal.SIGKILL)
            model(torch.ones(1, 2)).sum().backward()
            trial_tracker().scope("batch").log({"rank": rank()}, step=epoch)
            report({"loss": LOSSES[epoch] + 100 * rank(), "private": 1, "date": epoch}, epoch)
        (seen / str(rank())).write_text(" ".join(sorted(attached_kinds())))
        outage.unlink(missing_ok=True)
        trial_tracker().log({"last": 1})

    refused = []

    def trouble(path, body):
        return (refused.append(path) or 503) if outage.exists() else None

    sinks = [mlflow_behind(trouble), wandb_online.sink()]
    options = {"goals": {"loss": "min"}, "excludes": ["private"]}
    model = f"model-{mlflow_http.experiment}"
    options |= {"capture_output": True, "system_metrics": True, "register_model": model}
    result = fit(
        loop,
        TrainCallback(sinks, upload_checkpoints=True, **options),
        config={"lr": 0.1, "model": {"depth": 2}, "private": 1},
        torch=True,
        failure_config=ray.train.FailureConfig(max_failures=1),
        checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
    )

    assert refused
    for run in (mlflow_http.only_run(), wandb_online.only_run()):
        assert (run.name, run.status) == ("run", "finished")
        assert run.series["loss"] == list(enumerate(LOSSES, 1))
        assert (run.values("attempt"), run.values("date")) == ([1, 1, 2, 2], [0, 1, 2, 3])
        assert run.series["batch/rank"] == [(epoch, 0) for epoch in range(4)]
        assert (run.values("last"), run.summary["best/loss"]) == ([1], 1)
        assert "private" not in {*run.config, *run.series}
    run = mlflow_http.only_run()
    assert run.config == {"lr": "0.1", "model/depth": "2"}
    assert run.tags["checkpoint.best"] == "epoch-2"
    assert run.tags["mlflow.source.name"] == find_origin()["source"]  # And not Ray's worker.
    files = mlflow_http.files(run)
    assert [files.pop(f"epoch-{n}/state.txt") for n in range(4)] == [b"0", b"1", b"2", b"3"]
    assert [name for name, text in files.items() if b"Rank 1:" in text]
    output = b"".join(text for name, text in sorted(files.items()) if "output" in name).decode()
    assert re.findall("rank . starts.*", output) == ["rank 0 starts at 0", "rank 0 starts at 2"]
    assert "private" not in output
    assert max(run.values("system/system_memory_usage_megabytes")) > 50
    version = mlflow_http.client.get_model_version_by_alias(model, "best")
    assert (version.run_id, version.source.split("/")[-1]) == (run.raw.info.run_id, "epoch-2")
    artifacts = wandb_online.only_run().raw.artifacts
    assert [each.name for each in artifacts].count("checkpoint_run") == 4

    run = jsonl.only_run()
    assert (run.status, run.values("loss")) == ("finished", LOSSES)
    assert "private" not in {*run.config, *run.series}
    assert files_in(seen) == {"0": b"jsonl mlflow wandb", "1": b"jsonl mlflow wandb"}
    session = ray._private.worker._global_node.get_session_dir_path()
    assert files_with(WANDB_KEY, result.path, session) == []


@pytest.mark.timeout(400)  # Three runs, one after another.
def test_the_controller_dies_and_other_machines_resume_from_remote_storage(
    fit, wandb_online, receiver, tmp_path, monkeypatch
):
    def loop(config):
        start = first_epoch()
        for epoch in range(start, start + 2):
            report({"loss": 9 - epoch, "step": 10 * epoch}, epoch)
        if start == 0:
            from ray.train.v2._internal.execution.context import get_train_context

            stored = Path(remote, "bucket/run/.ray_trackers/wandb-jsonl/journal.jsonl")
            while b"epoch-1" not in b"".join(map(Path.read_bytes, stored.parent.glob("jour*"))):
                time.sleep(0.1)
            ray.kill(get_train_context().controller_actor)
            time.sleep(60)
        if start == 2:
            raise ArithmeticError("the loss is " + "very " * 300 + "odd")
        assert in_memory(config["note"][::-1].encode())  # The search finds what is there.
        assert not in_memory(key_backwards)

    def fit_on(machine):
        monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / machine))
        sinks = [WandbSink("tests", **wandb_online.options), JsonlSink()]
        options = {"step_key": "step", "upload_checkpoints": "reference", "alerts": [receiver.url]}
        callback = TrainCallback(sinks, **options)
        storage = {"storage_path": "bucket", "storage_filesystem": remote_filesystem(remote)}
        fit(loop, callback, config={"note": "workers do get this"}, workers=1, **storage)

    remote, key_backwards = tmp_path / "remote", WANDB_KEY[::-1].encode()
    monkeypatch.setenv("WANDB_API_KEY", WANDB_KEY)  # The cluster is up, and does not have it.
    with pytest.raises(ray.exceptions.RayActorError):
        fit_on("first")
    wait_until(lambda: [run.status for run in wandb_online.runs()] == ["interrupted"])
    receiver.wait_for("Training run run: its controller died")

    with pytest.raises(ray.train.TrainingFailedError, match="ArithmeticError"):
        fit_on("first")
    assert wandb_online.only_run().status == "failed"
    assert [b"very " * 300 in data for data in files_in(remote).values()].count(True) >= 1
    assert "ArithmeticError" in receiver.wait_for("run failed in attempt 2")["message"]

    fit_on("second")
    assert wandb_online.server.url in receiver.wait_for("Training run run finished")["message"]
    for run in (wandb_online.only_run(), Jsonl.read(remote / "bucket/run")):
        assert run.status == "finished"
        assert run.series["loss"] == [(10 * epoch, 9 - epoch) for epoch in range(6)]
        assert run.values("attempt") == [1, 1, 2, 2, 3, 3]
    [stored], _ = survey(remote)
    assert (stored.status, [each.pending for each in stored.deliveries]) == (
        "finished",
        [False] * 2,
    )
    assert [*(tmp_path / "first").iterdir(), *(tmp_path / "second").iterdir()] == []
    assert files_with(WANDB_KEY, remote) == files_with(TOKEN, remote) == []


def test_two_callbacks_a_tracker_that_stays_down_and_a_shutdown_that_fails(
    fit, mlflow_http, jsonl, tmp_path
):
    from ray.train.v2._internal.execution.callback import ControllerCallback

    event_file(tmp_path / "events", scalar("followed", 1, 7))

    class FailsLast(ControllerCallback):
        def before_controller_shutdown(self):
            raise OSError("cannot clean up")

    def loop(config):
        trial_tracker().log({"own": 1, "private": 2})
        for epoch, loss in enumerate(LOSSES):
            report({"loss": loss}, epoch)
        trial_tracker().follow_tensorboard(tmp_path / "events")

    with Gate(mlflow_http.uri) as gate:
        gate.mode = "down"
        down = MLflowSink(gate.url, experiment_name=mlflow_http.experiment, save_artifact=True)
        with pytest.raises(Exception, match="cannot clean up"):
            fit(
                loop,
                TrainCallback([down], upload_timeout=1, excludes=["private"]),
                TrainCallback([jsonl.sink()], upload_checkpoints="best"),
                FailsLast(),
                workers=1,
                checkpoint_config=ray.train.CheckpointConfig(
                    checkpoint_score_attribute="loss", checkpoint_score_order="min"
                ),
            )
        assert mlflow_http.runs() == []
        gate.mode = "open"
        run_command("sync", tmp_path / "storage/run")

    for run in (mlflow_http.only_run(), jsonl.only_run()):
        assert (run.status, run.values("loss"), run.values("own")) == ("failed", LOSSES, [1])
        assert run.series["followed"] == [(7, 1)]
    assert ("private" in mlflow_http.only_run().series, run.values("private")) == (False, [2])
    states = [data for name, data in jsonl.files(run).items() if name.endswith("state.txt")]
    assert states == [b"2"]
    files = mlflow_http.files(mlflow_http.only_run())
    assert "epoch-3/state.txt" in files
    assert not [name for name in files if "journal" in name or "manager" in name]


def test_ctrl_c_ends_the_run_as_interrupted(cluster, jsonl, tmp_path):
    script = f"""
import time, ray
from ray_trackers import TrainCallback
from ray_trackers.sinks import JsonlSink
from tests.ray_train.training import report, trainer_for

def loop(config):
    report({{"loss": 1}}, 0)
    time.sleep(100)

ray.init({cluster!r})
callback = TrainCallback([JsonlSink({str(jsonl.directory)!r})])
trainer_for(loop, callback, workers=1, storage_path={str(tmp_path / "storage")!r}).fit()
"""
    with subprocess.Popen([sys.executable, "-c", script], env=environment()) as driver:
        try:
            wait_until(lambda: [run.values("loss") for run in jsonl.runs()] == [[1]], 120)
            driver.send_signal(signal.SIGINT)
            driver.wait(60)
        finally:
            driver.kill()
    wait_until(lambda: jsonl.only_run().status == "interrupted")


def test_mistakes_raise_before_any_worker_starts(fit, jsonl, tmp_path):
    with pytest.raises(ValueError, match="no W&B API key"):
        fit(lambda: None, TrainCallback([WandbSink("p", mode="online")]))
    with pytest.raises(ValueError, match="checkpoint_score_attribute"):
        fit(lambda: None, TrainCallback([jsonl.sink()], upload_checkpoints="best"))
    with pytest.raises(ValueError, match="For a Tune sweep use TrackerCallback"):
        tune.run(
            lambda _: None, storage_path=str(tmp_path), callbacks=[TrainCallback([jsonl.sink()])]
        )
    assert not list(tmp_path.rglob("journal.jsonl"))
