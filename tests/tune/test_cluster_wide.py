"""The callback of `RAY_TUNE_CALLBACKS`, beside Ray's own and through a restore."""

from pathlib import Path

import pytest
from ray import tune
from ray.tune import constants

from tests.support.cluster import report, restored_step

pytestmark = [
    pytest.mark.slow,
    pytest.mark.shares_cluster,
    pytest.mark.skipif(not hasattr(constants, "RAY_TUNE_CALLBACKS_ENV_VAR"), reason="an older Ray"),
]


def train(config):
    for step in range(restored_step(), 3):
        if step == 2 and not Path(config["mended"]).exists():
            raise RuntimeError("not yet")
        report({"loss": step}, checkpoint=step + 1)


def test_each_destination_has_one_run_also_after_a_restore_with_a_changed_file(
    sweep, tmp_path, monkeypatch, mlflow_sqlite, jsonl, tensorboard
):
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    (file := tmp_path / "trackers.yaml").write_text(f"""
sinks:
  mlflow: {{tracking_uri: '{mlflow_sqlite.uri}', experiment_name: '{mlflow_sqlite.experiment}'}}
  jsonl: {{directory: '{jsonl.directory}'}}
""")
    monkeypatch.setenv("RAY_TRACKERS_CONFIG", str(file))
    monkeypatch.setenv("RAY_TUNE_CALLBACKS", "ray_trackers.TrackerCallback")
    rays = MLflowLoggerCallback(mlflow_sqlite.uri, experiment_name=mlflow_sqlite.experiment)
    config = {"mended": str(tmp_path / "mended")}
    with pytest.raises(tune.TuneError):
        sweep(train, rays, config=config)
    assert mlflow_sqlite.only_run().values("loss") == [0, 1]
    assert jsonl.only_run().status == "failed"

    (tmp_path / "mended").touch()
    sinks = [f"{{jsonl: {{directory: '{jsonl.directory}'}}}}"]
    sinks += [f"{{tensorboard: {{directory: '{tensorboard.directory}'}}}}"]
    file.write_text(f"sinks: [{', '.join(sinks)}]")
    sweep(train, config=config, resume="AUTO+ERRORED")
    for run in (jsonl.only_run(), tensorboard.only_run()):
        assert run.values("loss") == [0, 1, 2]
    assert jsonl.only_run().status == "finished"
