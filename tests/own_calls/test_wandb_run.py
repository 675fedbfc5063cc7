"""What cannot be compared with the plain SDK, since that needs W&B's real server."""

import copy
import json
import pickle

import numpy as np
import pytest
import wandb
from tensorboardX import SummaryWriter

from ray_trackers import Tracker
from ray_trackers.own_calls.current import Current, warn
from ray_trackers.own_calls.wandb_run import WandbRun
from ray_trackers.sinks import JsonlSink
from tests.support import trackers


@pytest.fixture
def tracker(tmp_path, monkeypatch):
    monkeypatch.setattr(warn, "_seen", set())
    with Tracker(tmp_path / "run", [JsonlSink()]) as tracker:
        yield tracker


@pytest.fixture
def run(tracker):
    return WandbRun(Current(tracker).now)


def test_the_calls_of_kerass_evaluation_callback(run, tracker, tmp_path):
    picture = wandb.Image(np.zeros((4, 4, 3), "uint8"))
    data = wandb.Artifact("val", type="dataset")
    data.add(wandb.Table(columns=["n", "picture"], data=[[7, picture]]), "val_data")
    run.use_artifact(data)
    table = data.wait().get("val_data")
    versions = []
    for epoch in range(2):
        rows = [[epoch, *table.data[index]] for index in table.get_index()]
        predictions = wandb.Artifact("pred", type="evaluation")
        predictions.add(wandb.Table(columns=["epoch", "n", "picture"], data=rows), "eval_data")
        versions.append(run.log_artifact(predictions, aliases=["new"]).wait().version)
    tracker.close()

    assert (versions, predictions.aliases) == (["v0", "v1"], ["latest", "new"])
    files = trackers.files_in(tmp_path / "run/artifacts")
    assert json.loads(files["val/v0/val_data.table.json"])["data"][0][0] == 7
    [[epoch, number, cell]] = json.loads(files["pred/v1/eval_data.table.json"])["data"]
    assert (epoch, number, files[f"pred/v1/{cell['path']}"][1:4]) == (1, 7, b"PNG")


def test_what_a_logged_artifact_cannot_do_is_named(run, tracker, tmp_path, caplog):
    (file := tmp_path / "weights").write_text("w")
    artifact = run.log_artifact(file, name="net")
    assert run.use_artifact(artifact) is artifact
    artifact.aliases.append("best")
    artifact.save()
    artifact.add_file(file)
    run.log_artifact(artifact, aliases=["other"])
    run.log_artifact(wandb.Artifact("empty", "model"))
    run.finish(exit_code=1)
    with pytest.raises(wandb.Error, match="download is not served"):
        artifact.download()
    tracker.close()

    words = ["input", "save", "add_file", "more aliases", "no local files", "exit_code"]
    assert all(word in text for word, text in zip(words, caplog.messages, strict=True))
    assert list(trackers.files_in(tmp_path / "run/artifacts")) == ["net/v0/weights"]


def test_no_value_becomes_text_without_a_warning(run, caplog):
    run.log({"note": "text", "n": 1, "words": ["a"], "deep": {"thing": object(), "note": "text"}})
    run.summary["rows"] = [{"a": 1}]
    run.config.data = wandb.Artifact("data", "dataset")
    words = ["'words' is a list", "'deep/thing'", "'rows'", "Artifact in the config"]
    assert all(word in text for word, text in zip(words, caplog.messages, strict=True))


def test_a_pickled_run_logs_to_the_run_and_a_copied_config_does_not(run, tracker, tmp_path):
    run.config.lr = 0.5
    config = copy.deepcopy(run.config)
    config.depth = 2 * config.lr
    with pickle.loads(pickle.dumps(run)) as other:
        other.log({"lr": other.config.lr})
    tracker.close()

    assert trackers.Jsonl.read(tmp_path / "run").values("lr") == [0.5]
    assert json.loads((tmp_path / "run/run.json").read_text())["config_changes"] == {"lr": 0.5}


def test_writers_without_a_root_keep_their_keys_apart(run, tracker, tmp_path, caplog):
    for value, folder in enumerate(["logs/a", "logs/a/inner", "logs/b", "logs"]):
        run._tensorboard_callback(folder)
        with SummaryWriter(folder) as writer:
            writer.add_scalar("reward", value, 5)
    run._tensorboard_callback("s3://bucket/logs")
    tracker.close()

    series = trackers.Jsonl.read(tmp_path / "run").series
    keys = ["reward", "inner/reward", "b/reward", "logs/reward"]
    assert {key: series[key] for key in keys} == {key: [(5, n)] for n, key in enumerate(keys)}
    assert "s3://bucket/logs is not served" in caplog.text


def test_folds_that_write_to_one_directory_keep_their_keys_apart(tracker, tmp_path):
    for fold, folder in enumerate(["tb", "tb", "tb/inner"]):
        WandbRun(Current(tracker).inside(f"fold{fold}").now)._tensorboard_callback(folder)
        with SummaryWriter(folder, filename_suffix=str(fold)) as writer:
            writer.add_scalar("loss", fold, 5)
    tracker.close()

    series = trackers.Jsonl.read(tmp_path / "run").series
    losses = {key: points for key, points in series.items() if key.endswith("loss")}
    assert losses == {f"fold{fold}/loss": [(5, fold)] for fold in range(3)}
