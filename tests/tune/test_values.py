"""What only a real `tune.report` shows: values that have been through Ray's object store."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import PIL.Image
import wandb

from ray_trackers import Audio, Histogram, Image, Table, Text, TrackerCallback, Video
from ray_trackers.sinks import JsonlSink
from tests.support import media_samples as samples
from tests.support.cluster import ON_ONE_ACTOR, report
from tests.support.trackers import files_in


def plot(figure):
    axes = figure.subplots()
    axes.plot([1, 3, 2], label="loss")
    figure.colorbar(axes.imshow(samples.PIXELS[..., 0]))
    axes.legend()
    return figure


def report_every_kind(config):
    frame = pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    report(
        {
            "image": Image(samples.PIXELS),
            "drawn": Image(plot(samples.red_figure())),
            "audio": Audio(samples.SIGNAL, 8000),
            "video": Video(samples.FRAMES),
            "text": Text(samples.MARKUP),
            "histogram": Histogram([1, 2, 2], bins=2),
            "table": Table(frame),
            "bare": {
                "figure": plot(samples.red_figure()),
                "pyplot": plot(plt.figure(figsize=(2, 1), dpi=20, facecolor="red")),
                "axes": plot(samples.red_figure()).axes[0],
                "plotly": samples.plotly_figure(),
                "pil": PIL.Image.fromarray(samples.PIXELS),
                "array": samples.PIXELS.transpose(2, 0, 1).copy(),
                "clips": samples.FRAMES.transpose(0, 3, 1, 2)[None].copy(),
                "numbers": np.array([1.0, 2.0]),
                "frame": frame,
                "list": [Image(samples.PIXELS), plot(samples.red_figure())],
                "wandb": wandb.Image(samples.PIXELS),
            },
        }
    )


def test_every_kind_of_media_lands(sweep, jsonl, warnings_shown):
    sweep(report_every_kind, TrackerCallback([jsonl.sink()]))

    run = jsonl.only_run()
    assert warnings_shown() == []

    def content(key):
        return (run.raw / run.values(key)[0]["path"]).read_bytes()

    for key in ("image", "bare/pil", "bare/array", "bare/wandb"):
        assert np.array_equal(samples.pixels_of(content(key)), samples.PIXELS), key
    for key in ("bare/figure", "bare/pyplot", "bare/axes"):
        assert np.array_equal(samples.pixels_of(content(key)), samples.pixels_of(content("drawn")))
    for key in ("video", "bare/clips"):
        assert np.array_equal(samples.frames_of(content(key)), samples.FRAMES), key
    for key in ("table", "bare/frame"):
        assert samples.rows_of(content(key)) == [["a", "b"], ["1", "0.5"], ["2", "1.5"]]
    assert samples.sound_of(content("audio")) == (8000, samples.PCM)
    assert b"Plotly.newPlot" in content("bare/plotly")
    assert len(samples.files_of(content("bare/list"))) == 2
    assert run.values("text") == [samples.MARKUP]
    assert run.values("histogram")[0]["counts"] == [1, 2]
    assert run.values("bare/numbers") == [[1, 2]]
    plt.close("all")


def test_keys_that_the_options_name_and_results_lack(sweep, jsonl, warnings_shown):
    from ray import tune

    def train(config):
        for quarter in (1, 2):
            report({"val_loss": 1 / quarter, "epoch": quarter / 4})

    misled = TrackerCallback([jsonl.sink()], goals={"val/loss": "min"}, step_key="epochs")
    right = TrackerCallback([JsonlSink()], step_key="epoch")
    uris = tune.grid_search(["postgresql://me:hunter2@h/a", "postgresql://me:hunter2@h/b"])
    trials = sweep(train, misled, right, config={"db": uris}, **ON_ONE_ACTOR).trials

    step_key, goal, fractions = warnings_shown()
    assert step_key.endswith("'epochs'; using training_iteration. The nearest key is 'epoch'.")
    assert goal.endswith("'val/loss', so none is the best. The nearest key is 'val_loss'.")
    assert "'epoch' has fractions" in fractions
    assert jsonl.read(Path(trials[0].path)).series["val_loss"] == [(0.25, 1), (0.5, 0.5)]
    assert [name for name, data in files_in(jsonl.directory).items() if b"hunter2" in data] == []
