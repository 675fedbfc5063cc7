import gc
import html
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import wandb
from numpy.testing import assert_array_equal

from ray_trackers import Audio, Histogram, Image, Table, Text, Video
from ray_trackers.sinks.shared.contract import BadValueError
from ray_trackers.sinks.wandb.media import to_wandb
from tests.support import media_samples as samples
from tests.support.media_samples import FRAMES, MARKUP, PCM, PIXELS, SIGNAL
from tests.support.wandb_offline import read_offline_run


@pytest.fixture
def log(store, tmp_path, monkeypatch):
    """Log values in a real offline run. Return its row, and a reader for the files it names."""
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")

    def log(values, image_kwargs=None, video_kwargs=None):
        settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, console="off")
        with wandb.init(mode="offline", dir=tmp_path, settings=settings) as run:
            kwargs = image_kwargs or {}, video_kwargs or {}
            run.log({key: to_wandb(store(value), *kwargs) for key, value in values.items()})
            files = Path(run.dir)
        wandb.teardown()  # The core writes the end of the file only now.
        [row] = read_offline_run(files.parent).history
        return row, lambda entry: (files / entry["path"]).read_bytes()

    yield log
    wandb.teardown()


def test_each_kind_lands_as_its_native_type(log, tmp_path):
    (tmp_path / "secret.html").write_text("secret")
    row, read = log(
        {
            "image": Image(PIXELS / 255, "cat"),
            "audio": Audio(SIGNAL, 8000, "hum"),
            "video": Video(FRAMES, 10, "walk"),
            "text": Text(MARKUP),
            "histogram": Histogram([0, 4, 4], bins=2),
            "list": [1, 2, float("nan")],
            "table": Table({"mixed": [1, "a"], "x": [0.5, None]}),
            "plotly": samples.plotly_figure(),
            "figure": samples.red_figure(),
            "html": wandb.Html(io.StringIO(str(tmp_path / "secret.html")), inject=False),
            "points": wandb.Object3D(np.eye(3)),
        }
    )
    assert {key: entry["_type"] for key, entry in row.items() if key[0] != "_"} == {
        "image": "image-file",
        "audio": "audio-file",
        "video": "video-file",
        "text": "html-file",
        "histogram": "histogram",
        "list": "histogram",
        "table": "table-file",
        "plotly": "plotly-file",
        "figure": "image-file",
        "html": "html-file",
        "points": "object3D-file",
    }
    assert [row[key]["caption"] for key in ("image", "audio", "video")] == ["cat", "hum", "walk"]
    assert_array_equal(samples.pixels_of(read(row["image"])), PIXELS)
    assert_array_equal(samples.frames_of(read(row["video"])), FRAMES)
    assert samples.sound_of(read(row["audio"])) == (8000, PCM)
    assert html.escape(MARKUP) in read(row["text"]).decode()
    assert (row["histogram"]["values"], row["histogram"]["bins"]) == ([1, 2], [0, 2, 4])
    assert sum(row["list"]["values"]) == 2
    assert json.loads(read(row["table"]))["data"] == [[1, 0.5], ["a", None]]
    assert json.loads(read(row["plotly"]))["data"][0]["y"] == [3, 1, 2]
    assert samples.pixels_of(read(row["figure"])).shape[:2] == (20, 40)
    assert read(row["html"]).decode() == str(tmp_path / "secret.html")
    assert row["points"]["path"].endswith(".pts.json")
    assert json.loads(read(row["points"])) == np.eye(3).tolist()


def test_overlays_lists_and_charts_stay_native(log):
    row, read = log(
        {
            "street": samples.annotated_image(),
            "many": np.zeros((120, 2, 2, 3), np.uint8),
            "captions": [Image(PIXELS), Image(PIXELS, "second")],
            "mixed": [Image(PIXELS, "cat"), Text("meow"), Histogram([1]), Table([[1]])],
            "cells": wandb.Table(["street"], [[samples.annotated_image()]]),
            "curve": wandb.plot.line(wandb.Table(["x", "y"], [[1, 2]]), "x", "y"),
        }
    )
    street = row["street"]
    assert not samples.pixels_of(read(street)).any()
    assert samples.pixels_of(read(street["masks"]["truth"])).sum() == 30 * 80
    boxes = json.loads(read(street["boxes"]["found"]))
    assert (boxes["class_labels"], boxes["box_data"][0]["scores"]) == ({"2": "car"}, {"p": 0.5})
    assert (row["many"]["_type"], row["many"]["count"]) == ("images/separated", 120)
    assert row["captions"]["captions"] == ["", "second"]
    assert row["mixed"]["nrows"] == 4
    assert (row["cells"]["_type"], row["cells"]["nrows"]) == ("table-file", 1)
    assert json.loads(read(row["curve_table"]))["data"] == [[1, 2]]


def test_every_kind_can_be_listed_and_put_in_a_cell(log, tmp_path):
    (tmp_path / "water.pdb").write_text("HETATM")
    kinds = {
        "image": Image(PIXELS),
        "audio": Audio(SIGNAL, 8000),
        "video": Video(FRAMES),
        "text": Text("a"),
        "histogram": Histogram([1]),
        "table": Table([[1]]),
        "plotly": samples.plotly_figure(),
        "points": wandb.Object3D(np.eye(3)),
        "molecule": wandb.Molecule(str(tmp_path / "water.pdb")),
    }
    lists = {key: [value, value] for key, value in kinds.items()}
    row, _ = log({**lists, "cells": Table([kinds, lists])})
    for key in [*lists, "cells"]:
        assert row[key].get("count", row[key].get("nrows")) == 2, key


def test_the_kwargs_of_rays_callback_fill_in_what_a_value_leaves_open(log):
    bare_video = FRAMES.transpose(0, 3, 1, 2)[None]
    row, read = log(
        {
            "bare": PIXELS,
            "own": Image(PIXELS, "own"),
            "clip": bare_video,
            "fast": Video(FRAMES, 25),
        },
        image_kwargs={"caption": "default", "mode": "L", "file_type": "jpg"},
        video_kwargs={"fps": 2, "format": "mp4"},
    )
    assert (row["bare"]["caption"], row["own"]["caption"]) == ("default", "own")
    picture = PIL.Image.open(io.BytesIO(read(row["bare"])))
    assert (picture.format, picture.mode) == ("JPEG", "L")
    assert [samples.frame_ms(read(row[key])) for key in ("clip", "fast")] == [500, 40]


def test_a_temporary_file_lasts_only_as_long_as_its_value(store, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    value = to_wandb(store(Audio(SIGNAL, 8000)), {}, {})
    assert len(list(tmp_path.rglob("*.wav"))) == 1
    del value
    gc.collect()
    assert not list(tmp_path.rglob("*.wav"))


def test_what_wandb_cannot_show_is_refused(store, tmp_path):
    (tmp_path / "clip.avi").write_bytes(b"clip")
    with pytest.raises(BadValueError, match="plays only gif"):
        to_wandb(store(Video(tmp_path / "clip.avi")), {}, {})
    with pytest.raises(BadValueError, match="at most 200000 rows"):
        to_wandb(store(Table({"x": range(200_001)})), {}, {})
    with pytest.raises(BadValueError, match="colour"):
        to_wandb(store(PIXELS), {"colour": "red"}, {})
