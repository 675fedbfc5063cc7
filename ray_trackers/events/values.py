"""The media values that `tune.report` and `Tracker.log` take.

Each copies its data when it is built, so the original may then change or be deleted. None
raises on bad data: the cause travels in its place, and becomes a warning when it is logged.
"""

from __future__ import annotations

from collections.abc import Sequence

from ray_trackers.events.media import audio, histograms, images, tables
from ray_trackers.events.media.recognition import capture
from ray_trackers.events.media.text import capture_text
from ray_trackers.events.media.wrapper import Wrapper

__all__ = ["Audio", "Histogram", "Image", "Table", "Text", "Video"]


class Image(Wrapper):
    """A picture: an array or tensor, a PIL image, a figure, or the path of an image file.

    Arrays are (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels; one more leading axis
    makes a batch. Pixels are whole numbers in [0, 255] or floats in [0, 1]. Any other range
    is stretched from black to white.
    """

    def __init__(self, data: object, caption: str | None = None) -> None:
        super().__init__(lambda: images.capture_image(data, caption))


class Audio(Wrapper):
    """A sound: samples at `sample_rate` hertz, or the path of an audio file.

    Samples are (N,), (N, C) or (C, N), as floats in [-1, 1] or as PCM integers.
    """

    def __init__(
        self, samples: object, sample_rate: int | None = None, caption: str | None = None
    ) -> None:
        super().__init__(lambda: audio.capture_audio(samples, sample_rate, caption))


class Video(Wrapper):
    """A clip: frames to be shown as a GIF, or the path of a video file, which keeps its rate.

    Frames are a list of images, or an array that is (T, H, W), (T, C, H, W) or (T, H, W, C);
    a fifth, leading axis makes a batch. Pixels are as for `Image`.
    """

    def __init__(
        self, frames: object, fps: float = images.DEFAULT_FPS, caption: str | None = None
    ) -> None:
        super().__init__(lambda: images.capture_video(frames, fps, caption))


class Text(Wrapper):
    """Text to read at each step, such as a model's sample. It is never treated as markup."""

    def __init__(self, text: str) -> None:
        super().__init__(lambda: capture_text(text))


class Histogram(Wrapper):
    """The distribution of an array or tensor of any shape, in up to 512 equal bins.

    Only the bins are kept. NaN and infinite values are counted apart from them. If `optional`
    is true, a tracker that has no histograms of its own passes over this one.
    """

    def __init__(
        self, values: object, bins: int = histograms.DEFAULT_BINS, *, optional: bool = False
    ) -> None:
        super().__init__(lambda: histograms.capture_histogram(values, bins, optional))


class Table(Wrapper):
    """Rows and columns: a DataFrame, a dict of columns, a list of dicts or rows, or a 2-D array.

    `columns` names the columns of bare rows, and picks among named ones. Cells may hold media.
    """

    def __init__(self, data: object, columns: Sequence[str] | None = None) -> None:
        super().__init__(lambda: tables.capture_table(data, columns, capture))
