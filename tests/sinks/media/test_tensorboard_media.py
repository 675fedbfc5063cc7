import html
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.text.text_plugin import text_array_to_html
from tensorboard.util.tensor_util import make_ndarray
from tensorboardX import FileWriter
from tensorboardX.proto.summary_pb2 import Summary

from ray_trackers import Audio, Histogram, Image, Table, Text, Video
from ray_trackers.sinks.shared.contract import BadValueError
from ray_trackers.sinks.tensorboard.media import text_value, to_summary_values
from tests.support import media_samples as samples
from tests.support.media_samples import FRAMES, MARKUP, PCM, PIXELS, SIGNAL


@pytest.fixture
def log(store, tmp_path):
    """Write a value under the tag "x", and return what TensorBoard reads from the file."""

    def log(value):
        writer = FileWriter(str(tmp_path / "events"))
        writer.add_summary(Summary(value=to_summary_values(store(value), "x")), 1)
        writer.close()
        return EventAccumulator(str(tmp_path / "events")).Reload()

    return log


def page(events, tag):
    """Return the HTML that TensorBoard's text plugin serves for a tag."""
    return text_array_to_html(make_ndarray(events.Tensors(tag)[0].tensor_proto), True)


def visible(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup)).strip("\n")


def test_images_and_their_captions(log):
    events = log([Image(PIXELS, "*cat*"), FRAMES[0]])
    [image] = events.Images("x/0")
    assert (image.height, image.width) == (6, 8)
    assert_array_equal(samples.pixels_of(image.encoded_image_string), PIXELS)
    assert_array_equal(samples.pixels_of(events.Images("x/1")[0].encoded_image_string), FRAMES[0])
    assert visible(page(events, "x/0/caption")) == "*cat*"


def test_a_video_is_an_animated_image(log):
    [image] = log(Video(FRAMES)).Images("x")
    assert_array_equal(samples.frames_of(image.encoded_image_string), FRAMES)


def test_audio(log):
    [audio] = log(Audio(SIGNAL, 8000)).Audio("x")
    assert (audio.content_type, audio.sample_rate, audio.length_frames) == ("audio/wav", 8000, 5)
    assert samples.sound_of(audio.encoded_audio_string) == (8000, PCM)


def test_a_histogram(log):
    bins = log(Histogram([0, 4, 4], bins=2)).Histograms("x")[0].histogram_value
    assert (bins.min, bins.max, bins.num, bins.sum, bins.sum_squares) == (0, 4, 3, 8, 32)
    assert (bins.bucket_limit, bins.bucket) == ([2, 4], [1, 2])


def test_long_text_is_shown_whole(log):
    assert visible(page(log(Text(MARKUP * 200)), "x")) == MARKUP * 200


@pytest.mark.parametrize(
    "text",
    [
        MARKUP,
        "It's plain (100%), é.",
        "1. one",
        "- a",
        "a\n===",
        "---",
        "__a__",
        "a  b",
        "-1e-3",
        "",
    ],
)
def test_text_is_not_read_as_markdown(text):
    markup = text_array_to_html(make_ndarray(text_value("x", text).tensor), True)
    assert visible(markup) == text
    assert set(re.findall(r"<(\w+)", markup)) <= {"p", "pre", "code"}


def test_a_table_is_a_grid_whose_media_get_their_own_tags(log):
    rows = [["<b>", Image(PIXELS)], [None, samples.plotly_figure()]]
    events = log(Table(rows, ["*a*", "b"]))
    cells = re.findall("<td>(.*?)</td>", page(events, "x"), re.DOTALL)
    refusal = "<TensorBoard has no viewer for plotly values>"
    assert list(map(visible, cells)) == ["*a*", "b", "<b>", "x/b/0", "", refusal]
    assert_array_equal(samples.pixels_of(events.Images("x/b/0")[0].encoded_image_string), PIXELS)


def test_what_tensorboard_cannot_show_is_refused(store, tmp_path):
    (tmp_path / "a.ogg").write_bytes(b"media")
    for value, reason in [
        (samples.plotly_figure(), "no viewer for plotly"),
        (Video(tmp_path / "a.ogg"), "only GIF"),
        (Audio(tmp_path / "a.ogg"), "only WAV"),
        (Table(np.zeros((201, 100))), "over 20000 cells"),
        ([np.nan, np.nan], "every value is NaN"),
    ]:
        with pytest.raises(BadValueError, match=reason):
            to_summary_values(store(value), "x")
