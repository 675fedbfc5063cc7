import pickle

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from ray_trackers import Image, Video
from ray_trackers.events.media.recognition import capture
from ray_trackers.sinks.shared.encoding import to_file
from tests.support.media_samples import (
    FRAMES,
    PIXELS,
    files_of,
    frame_ms,
    frames_of,
    pixels_of,
    red_figure,
)

SAME_PICTURE = {
    "channel-last": PIXELS,
    "channel-first": PIXELS.transpose(2, 0, 1),
    "float64": PIXELS / 255,
    "float16": (PIXELS / 255).astype(np.float16),
    "big-endian": (PIXELS / 255).astype(">f4"),
    "floats to 255": PIXELS.astype(np.float32),
    "int64": PIXELS.astype(np.int64),
    "batch of one": PIXELS[None],
    "PIL": PIL.Image.fromarray(PIXELS),
    "PIL palette": PIL.Image.fromarray(PIXELS).quantize(),
}


@pytest.mark.parametrize("wrap", [Image, lambda data: data], ids=["wrapped", "bare"])
@pytest.mark.parametrize("form", SAME_PICTURE)
def test_every_form_of_a_picture_gives_the_same_pixels(store, wrap, form):
    extension, content = to_file(store(wrap(SAME_PICTURE[form])))
    assert extension == "png"
    assert_array_equal(pixels_of(content), PIXELS)


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ([1.0, 1.0], [255, 255]),
        ([0, 1], [0, 1]),
        ([False, True], [0, 255]),
        ([-0.01, 0.2, 1.01], [0, 51, 255]),
        ([-1.0, -0.6, 1.0], [0, 51, 255]),
        ([-80.0, -64.0, 0.0], [0, 51, 255]),
        ([0.0, 0.5, 2.5], [0, 51, 255]),
        ([0, 200, 1000], [0, 51, 255]),
        ([-1e308, 1e308], [0, 255]),
        ([np.nan, 0.2, np.inf, -np.inf], [0, 51, 255, 0]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_pixels_are_scaled_by_their_type_and_range(store, row, shown):
    assert pixels_of(to_file(store(Image([row])))[1]).tolist() == [shown]


def test_pixels_that_cannot_be_shown_are_noted():
    [note] = capture(Image([[np.nan, 1.0]])).meta["notes"]
    assert "NaN" in note
    assert "notes" not in capture(Image(PIXELS / 255)).meta


@pytest.mark.parametrize("size", [(1, 7), (7, 1), (3, 7), (7, 3)])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "CMYK", "1", "F", "I;16"])
def test_a_narrow_pil_image_keeps_its_size(store, mode, size):
    content = to_file(store(PIL.Image.new(mode, size)))[1]
    assert pixels_of(content).shape[:2] == size[::-1]


def test_a_file_is_read_when_the_image_is_built(store, tmp_path):
    path = tmp_path / "cat.PNG"
    PIL.Image.fromarray(PIXELS).save(path)
    image = Image(path)
    path.unlink()
    assert_array_equal(pixels_of(to_file(store(image))[1]), PIXELS)


def test_a_photograph_is_turned_as_its_camera_says(store, tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # Orientation: a quarter turn.
    PIL.Image.fromarray(PIXELS).save(tmp_path / "photo.jpg", exif=exif)
    assert pixels_of(to_file(store(Image(tmp_path / "photo.jpg")))[1]).shape == (8, 6, 3)


def test_a_bare_figure_is_drawn_only_when_asked(store):
    figure = red_figure()
    draws = []
    figure.canvas.mpl_connect("draw_event", draws.append)
    captured = capture(figure)
    assert not draws
    pixels = pixels_of(captured.rendered().payload)
    assert draws
    assert pixels.shape[:2] == (20, 40)
    assert pixels[0, 0, :3].tolist() == [255, 0, 0]


def test_a_wrapped_figure_is_drawn_at_once():
    figure = red_figure()
    image = Image(figure.subfigures(1, 2)[0].add_subplot(frameon=False, xticks=[], yticks=[]))
    figure.set_facecolor("blue")
    assert pixels_of(capture(image).payload)[0, 0, :3].tolist() == [255, 0, 0]


def test_a_figure_that_cannot_be_drawn_raises_value_error_when_rendered():
    figure = red_figure()
    figure.text(0, 0, "x", transform=None).draw = lambda renderer: 1 / 0
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        capture(figure).rendered()


@pytest.mark.parametrize(
    "batch", [FRAMES, Image(FRAMES), list(FRAMES), [Image(FRAMES[:2]), FRAMES[2:]]]
)
def test_a_batch_keeps_each_image_in_order(store, batch):
    extension, content = to_file(store(batch))
    assert extension == "zip"
    assert_array_equal([pixels_of(file) for file in files_of(content).values()], FRAMES)


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES,
        FRAMES.transpose(0, 3, 1, 2) / 255,
        list(FRAMES),
        list(map(PIL.Image.fromarray, FRAMES)),
    ],
)
def test_every_form_of_a_video_gives_the_same_gif(store, frames):
    extension, content = to_file(store(Video(frames, fps=10)))
    assert (extension, frame_ms(content)) == ("gif", 100)
    assert_array_equal(frames_of(content), FRAMES)


@pytest.mark.parametrize(("fps", "milliseconds"), [(0.5, 2000), (15, 70), (240, 20)])
def test_a_gif_plays_as_near_its_rate_as_browsers_allow(store, fps, milliseconds):
    assert frame_ms(to_file(store(Video(FRAMES, fps)))[1]) == milliseconds


def test_a_list_of_three_grey_images_is_not_one_in_colour(store):
    greys = list(PIXELS.transpose(2, 0, 1))
    files = files_of(to_file(store(Image(greys)))[1])
    assert_array_equal([pixels_of(file) for file in files.values()], greys)


def test_five_axes_are_a_batch_of_videos(store):
    batch = np.stack([FRAMES, FRAMES[::-1]]).transpose(0, 1, 4, 2, 3)
    first, second = files_of(to_file(store(batch))[1]).values()
    assert_array_equal(frames_of(first), FRAMES)
    assert_array_equal(frames_of(second), FRAMES[::-1])


@pytest.mark.torch
def test_tensors_need_no_detaching_and_leave_no_torch_behind(store):
    import torch

    tensor = torch.tensor(FRAMES / 255, dtype=torch.bfloat16).permute(0, 3, 1, 2).requires_grad_()
    for value in (tensor[0], Image(tensor[0]), Image(tensor[0].detach().to_sparse())):
        assert_array_equal(pixels_of(to_file(store(value))[1]), FRAMES[0])
    for video in (Video(tensor), Video(list(tensor))):
        assert_array_equal(frames_of(to_file(store(video))[1]), FRAMES)
        assert b"torch" not in pickle.dumps(video)


@pytest.mark.torch
def test_a_shape_that_reads_both_ways_follows_its_library(store):
    import torch

    assert pixels_of(to_file(store(torch.zeros(3, 5, 4)))[1]).shape == (5, 4, 3)
    assert pixels_of(to_file(store(np.zeros((3, 5, 4))))[1]).shape == (3, 5, 4)


def test_a_read_only_figure_is_drawn_without_opening_another_in_pyplot():
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(2, 1), dpi=20)
    axes.plot([1, 3, 2])
    buffers = []
    pickled = pickle.dumps(figure, protocol=5, buffer_callback=buffers.append)
    arrived = pickle.loads(pickled, buffers=[bytes(buffer.raw()) for buffer in buffers])
    opened = plt.get_fignums()
    try:
        assert capture(arrived).rendered().payload == capture(figure).rendered().payload
        assert plt.get_fignums() == opened
    finally:
        plt.close("all")
