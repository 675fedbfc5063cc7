"""One result with every kind of value, through a real logging process into all four sinks."""

import json
import logging
import logging.handlers
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ray_trackers import Audio, Histogram, Image, Text, Tracker, Video
from ray_trackers.sinks import JsonlSink, MLflowSink, TensorBoardSink, WandbSink
from tests.support import media_samples as samples
from tests.support.media_samples import FRAMES, PCM, PIXELS, SIGNAL
from tests.support.wandb_offline import read_offline_run

pytestmark = pytest.mark.xdist_group("media")  # They all read one run.
STEPS = [5, 6]


def result():
    return {
        "loss": 0.5,
        "eval": {"image": Image(PIXELS.transpose(2, 0, 1) / 255, "cat")},
        "audio": Audio(SIGNAL.astype("float16"), 8000),
        "video": Video(FRAMES),
        "text": Text("a sample"),
        "weights": Histogram([0, 4, 4], bins=2, optional=True),
        "rewards": [1, 2, float("nan")],
        "table": pd.DataFrame({"a": [1]}),
        "figure": samples.red_figure(),
        "plot": samples.plotly_figure(),
        "street": samples.annotated_image(),
        "broken": Image("missing.png"),
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("media")
    uri = f"sqlite:///{root}/mlflow.db"
    log = logging.handlers.BufferingHandler(capacity=1000)
    log.setLevel(logging.WARNING)
    logging.getLogger("ray_trackers").addHandler(log)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        sinks = [
            JsonlSink(),
            TensorBoardSink(),
            MLflowSink(uri, experiment_name="media"),
            WandbSink("media", mode="offline", dir=root),
        ]
        with Tracker(root / "run", sinks=sinks, upload_timeout=90) as tracker:
            for step in STEPS:
                tracker.log(result(), step)
        warnings = [record.getMessage() for record in log.buffer]
        yield SimpleNamespace(root=root, directory=root / "run", uri=uri, warnings=warnings)
    logging.getLogger("ray_trackers").removeHandler(log)


def test_jsonl(run):
    rows = list(map(json.loads, (run.directory / "metrics.jsonl").read_text().splitlines()))
    assert [row["step"] for row in rows] == STEPS
    row = rows[-1]
    assert set(row) == {*result(), "step", "at", "eval/image"} - {"eval", "broken"}
    assert (row["loss"], row["text"], row["rewards"]) == (0.5, "a sample", [1, 2, "NaN"])
    assert row["weights"]["counts"] == [1, 2]
    image = (run.directory / row["eval/image"]["path"]).read_bytes()
    assert_array_equal(samples.pixels_of(image), PIXELS)
    assert samples.sound_of((run.directory / row["audio"]["path"]).read_bytes()) == (8000, PCM)


def test_tensorboard(run):
    [folder] = {path.parent for path in run.directory.rglob("events.out.tfevents.*")}
    events = EventAccumulator(str(folder), {"histograms": 0}).Reload()
    assert set(events.Tags()["images"]) == {"eval/image", "video", "figure", "street"}
    assert set(events.Tags()["histograms"]) == {"weights", "rewards"}
    assert {"text", "table", "eval/image/caption"} <= set(events.Tags()["tensors"])
    assert [image.step for image in events.Images("eval/image")] == STEPS
    assert samples.sound_of(events.Audio("audio")[0].encoded_audio_string) == (8000, PCM)


def test_mlflow(run):
    client = mlflow.MlflowClient(run.uri)
    [found] = client.search_runs([client.get_experiment_by_name("media").experiment_id])
    assert (found.data.metrics["loss"], found.data.tags["mlflow.loggedImages"]) == (0.5, "True")
    root = Path(found.info.artifact_uri.removeprefix("file://"))
    files = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    named = ["audio/6.wav", "video/6.gif", "text/6.txt", "table/6.csv", "plot/6.html"]
    assert files.issuperset(named)
    assert not any("weights" in name for name in files)
    images = sorted(root.glob("images/eval~image?step?[56]?timestamp*.png"))
    assert_array_equal([samples.pixels_of(path.read_bytes()) for path in images], [PIXELS] * 2)


def test_wandb(run):
    [folder] = run.root.rglob("offline-run-*")
    first, last = read_offline_run(folder).history
    assert (first["loss"], last["eval/image"]["caption"]) == (0.5, "cat")
    assert [last[key]["_type"] for key in ("video", "table", "plot", "weights")] == [
        "video-file",
        "table-file",
        "plotly-file",
        "histogram",
    ]
    assert set(last["street"]["masks"]) == {"truth"}
    assert samples.sound_of((folder / "files" / last["audio"]["path"]).read_bytes()) == (8000, PCM)


@pytest.mark.parametrize("cause", ["missing.png", "no viewer for plotly", "NaN or infinite"])
def test_each_loss_is_told_once(run, cause):
    assert sum(cause in warning for warning in run.warnings) == 1, run.warnings


def test_a_disabled_wandb_sink_takes_every_kind_without_trouble(tmp_path, warnings_shown):
    with Tracker(tmp_path, [WandbSink("media", mode="disabled")], upload_timeout=60) as tracker:
        tracker.log({k: v for k, v in result().items() if k not in ("broken", "rewards")})
        tracker.log_rows("answers", [{"text": "yes"}])
    assert warnings_shown() == []
