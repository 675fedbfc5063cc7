import json
import re

import mlflow
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ray_trackers import Audio, Histogram, Image, Table, Text, Tracker, Video
from ray_trackers.sinks.mlflow.media import stage
from ray_trackers.sinks.shared.contract import BadValueError
from tests.support import media_samples as samples
from tests.support.media_samples import FRAMES, MARKUP, PCM, PIXELS, SIGNAL

SINCE_3_11 = str.maketrans("%#", "+~")


@pytest.fixture
def staged(store, tmp_path):
    """Stage a value at step 7, and return the tags and every file staged so far."""
    root = tmp_path / "artifacts"

    def staged(value, key="eval/x"):
        tags = stage(store(value), key, 7, 1700000000.25, root)
        paths = sorted(path for path in root.rglob("*") if path.is_file())
        return tags, {str(path.relative_to(root)): path.read_bytes() for path in paths}

    return staged


def test_an_image_is_named_as_mlflow_names_its_own(staged, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    run = client.create_run(client.create_experiment("e", str(tmp_path / "own"))).info.run_id
    client.log_image(run, PIXELS, key="eval/x", step=7, timestamp=1700000000250, synchronous=True)
    own = {
        re.sub(r"\w{8}(-\w{4}){3}-\w{12}", "n0000", file.path).translate(SINCE_3_11)
        for file in client.list_artifacts(run, "images")
    }

    tags, files = staged(Image(PIXELS))
    assert set(files) == own
    assert tags == {"mlflow.loggedImages": client.get_run(run).data.tags["mlflow.loggedImages"]}
    assert [samples.pixels_of(content).shape for content in files.values()] == [PIXELS.shape] * 2


def test_images_come_back_from_an_artifact_server(mlflow_http, tmp_path):
    with Tracker(tmp_path / "run", [mlflow_http.sink()]) as tracker:
        for step in (7, 10, 23):  # After a "%", the last two would read as a line end and "#".
            tracker.log({"eval/x": Image(PIXELS)}, step)

    files = mlflow_http.files(mlflow_http.only_run())
    pattern = re.compile(r"images/eval~x\+step\+(\d+)\+timestamp\+\d{13}\+n0000\.png")
    pictures = {int(found[1]): files[name] for name in files if (found := pattern.fullmatch(name))}
    assert sorted(pictures) == [7, 10, 23]
    assert_array_equal([samples.pixels_of(each) for each in pictures.values()], [PIXELS] * 3)


def test_a_replay_adds_nothing(staged):
    value = [Image(FRAMES), samples.plotly_figure(), Table([[Image(PIXELS)]])]
    assert staged(value) == staged(value)


def test_a_batch_is_several_images_at_one_step(staged):
    _, files = staged([Image(frame, f"frame {number}") for number, frame in enumerate(FRAMES)])
    pictures = [samples.pixels_of(files[name]) for name in files if name.endswith(".png")]
    assert_array_equal(pictures, FRAMES)
    assert files["eval/x/7.4.caption.txt"] == b"frame 4"


def test_other_values_are_files_named_by_key_and_step(staged):
    for value in [
        Audio(SIGNAL, 8000),
        Video(FRAMES),
        Text(MARKUP),
        Table({"a": [1]}),
        [1, 2],
        samples.plotly_figure("</script><script>alert(1)"),
    ]:
        tags, files = staged(value)
        assert tags == {}
    assert len(files) == 6
    assert samples.sound_of(files["eval/x/7.wav"]) == (8000, PCM)
    assert_array_equal(samples.frames_of(files["eval/x/7.gif"]), FRAMES)
    assert files["eval/x/7.txt"].decode() == MARKUP
    assert samples.rows_of(files["eval/x/7.csv"]) == [["a"], ["1"]]
    assert json.loads(files["eval/x/7.json"]) == {"values": [1, 2]}
    assert b"[3,1,2]" in files["eval/x/7.html"]
    assert b"<script>alert" not in files["eval/x/7.html"]


def test_a_histogram_is_drawn_unless_it_is_optional(staged):
    assert staged(Histogram([0, 4, 4], bins=2, optional=True)) == ({}, {})
    _, files = staged(Histogram([0, 4, 4], bins=2))
    assert json.loads(files["eval/x/7.json"])["counts"] == [1, 2]
    [chart] = [samples.pixels_of(files[name]) for name in files if name.endswith(".png")]
    heights = (chart == (70, 130, 180)).all(axis=2).sum(axis=0)
    assert heights[192] == 2 * heights[64] > 0


def test_no_other_file_lands_among_the_stepped_images(staged):
    assert list(staged(Text("a"), key="images")[1]) == ["images~/7.txt"]


def test_the_longest_keys_fit_in_file_names_and_stay_apart(staged):
    staged(Image(PIXELS, "caption"), key="é" * 249 + "a")
    assert len(staged(Image(PIXELS, "caption"), key="é" * 249 + "b")[1]) == 6


def test_a_sliver_of_an_image_still_gets_a_thumbnail(staged):
    _, files = staged(Image(np.zeros((1, 20_000))))
    assert [samples.pixels_of(file).shape[:2] for file in files.values()] in (
        [(1, 256), (1, 20_000)],
        [(1, 20_000), (1, 256)],
    )


@pytest.mark.parametrize("key", ["../x", "/x", "a/../../x"])
def test_no_key_leads_out_of_the_directory(staged, key):
    with pytest.raises(BadValueError, match="key"):
        staged(Text("a"), key)
