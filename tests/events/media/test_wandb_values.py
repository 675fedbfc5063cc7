"""W&B's own types, read through their private attributes. A failure here names what moved."""

import inspect
import io
import json
import pickle

import numpy as np
import PIL.Image
import pytest
import wandb
from numpy.testing import assert_array_equal

from ray_trackers.events.media.recognition import capture
from ray_trackers.sinks.shared.encoding import inline, to_file
from tests.support.media_samples import PIXELS, annotated_image, pixels_of, plotly_figure, rows_of


def test_an_image_keeps_its_pixels_caption_and_grouping(store):
    media = store(pickle.loads(pickle.dumps(wandb.Image(PIXELS, caption="cat", grouping=2))))
    assert media.meta == {"caption": "cat", "grouping": 2}
    assert_array_equal(pixels_of(to_file(media)[1]), PIXELS)


def test_masks_and_boxes_are_drawn_for_viewers_without_overlays(store):
    media = store(annotated_image())
    lit = pixels_of(to_file(media)[1])[..., :3].any(axis=2)
    assert media.meta["caption"] == "street"
    assert lit[:30].all()
    assert not lit[30:36].any()
    assert lit[54, 20:61].all()
    assert not lit[55:].any()


def test_a_box_may_be_given_by_its_middle_in_pixels(store):
    position = {"middle": [20, 30], "width": 10, "height": 20}
    box = {"position": position, "domain": "pixel", "class_id": 1, "box_caption": " "}
    image = wandb.Image(np.zeros((60, 80, 3), np.uint8), boxes={"found": {"box_data": [box]}})
    rows, columns = pixels_of(to_file(store(image))[1])[..., :3].any(axis=2).nonzero()
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (15, 25, 20, 40)


@pytest.mark.parametrize(
    ("build", "name", "kind"),
    [
        (wandb.Audio, "a.wav", "audio"),
        (wandb.Video, "a.mp4", "video"),
        (wandb.Molecule, "a.pdb", "file"),
        (wandb.Object3D, "a.obj", "file"),
    ],
)
def test_a_file_keeps_its_bytes(store, tmp_path, build, name, kind):
    (tmp_path / name).write_bytes(b"content")
    media = store(build(str(tmp_path / name), caption="c"))
    assert (media.kind, to_file(media)) == (kind, (name[2:], b"content"))
    takes_caption = "caption" in inspect.signature(build).parameters  # Not an older Object3D.
    assert media.meta.get("caption") == ("c" if takes_caption else None)


def test_a_histogram_keeps_its_bins(store):
    bins = inline(store(wandb.Histogram(np_histogram=([1, 3], [0, 2, 6]))))
    assert (bins["counts"], bins["edges"], bins["sum"]) == ([1, 3], [0, 2, 6], 13)


def test_a_table_and_a_chart_keep_their_rows(store):
    table = wandb.Table(columns=["x", "y"], data=[[1, 2]])
    for value in (table, wandb.plot.line(table, "x", "y")):
        assert rows_of(to_file(store(value))[1]) == [["x", "y"], ["1", "2"]]


def test_a_page_keeps_its_markup(store):
    page = wandb.Html(io.StringIO("<b>é</b>"), inject=False)
    assert to_file(store(page)) == ("html", "<b>é</b>".encode())


def test_a_plotly_figure_keeps_its_data():
    captured = capture(wandb.Plotly(plotly_figure()))
    assert (captured.kind, json.loads(captured.payload)["data"][0]["y"]) == ("plotly", [3, 1, 2])


def test_a_file_left_on_another_node_is_explained(tmp_path):
    PIL.Image.fromarray(PIXELS).save(tmp_path / "cat.png")
    image = wandb.Image(str(tmp_path / "cat.png"))
    (tmp_path / "cat.png").unlink()
    with pytest.raises(ValueError, match="another node"):
        capture(image)


def test_what_cannot_be_copied_is_named():
    with pytest.raises(ValueError, match="JoinedTable cannot be copied"):
        capture(wandb.JoinedTable(wandb.Table(["id"]), wandb.Table(["id"]), "id"))
    with pytest.raises(ValueError, match="no local file"):
        capture(wandb.Audio("s3://bucket/a.wav"))
