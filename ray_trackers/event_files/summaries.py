"""TensorBoard's summaries as values that can be logged."""

from __future__ import annotations

import io
import math
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.data_compat import migrate_value
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.util.tensor_util import make_ndarray

from ray_trackers.events.media.bundles import capture_batch
from ray_trackers.events.media.capture import Captured, as_value_error
from ray_trackers.events.media.histograms import MAX_BINS, capture_bins, from_counts
from ray_trackers.events.media.inputs import REAL_KINDS, Array
from ray_trackers.events.media.tables import capture_table
from ray_trackers.events.media.text import capture_text
from ray_trackers.events.media.wrapper import Wrapper

HPARAMS = "hparams"


def to_value(summary: Any, plugin: str) -> float | Wrapper:
    """Return a number or media, or raise `ValueError`. `plugin` says what a tensor stands for."""
    if summary.WhichOneof("value") == "simple_value":
        return float(summary.simple_value)
    with as_value_error():
        summary = migrate_value(summary)  # Images and the like become tensors, as in TensorFlow 2.
        plugin = summary.metadata.plugin_data.plugin_name or plugin
        if plugin not in (*_MEDIA, "scalars", ""):
            raise ValueError(f"TensorBoard's {plugin} summaries are not read")
        array = make_ndarray(summary.tensor)
        if plugin in _MEDIA:
            captured = _MEDIA[plugin](array)
            return Wrapper(lambda: captured)
        if array.size != 1 or array.dtype.kind == "O":
            raise ValueError("a tensor that is not one number is not read")
        number: float = (array if array.dtype.kind in REAL_KINDS else array.astype(float)).item()
        return number


def session_start(summary: Any) -> tuple[dict[str, Any], float]:
    """Return the hyperparameters in a summary of that plugin, and the start time beside them."""
    with as_value_error():
        start = HParamsPluginData.FromString(
            summary.metadata.plugin_data.content
        ).session_start_info
    hparams = {}
    for name, held in sorted(start.hparams.items()):
        kind = held.WhichOneof("kind")
        value = (
            getattr(held, kind) if kind in ("number_value", "string_value", "bool_value") else None
        )
        # The format has only floats.
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        hparams[name] = int(value or 0) if is_whole else value
    return hparams, start.start_time_secs


def _images(array: Array) -> Captured:
    if len(array) < 3:  # The width and the height come first.
        raise ValueError("it holds no image")
    return capture_batch([_image(content) for content in array[2:]])


def _image(content: bytes) -> Captured:
    try:
        extension = str(Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF")).format)
    except OSError:
        raise ValueError("its image is no PNG, JPEG or GIF") from None
    # `add_video` writes a GIF.
    return Captured("video" if extension == "GIF" else "image", extension.lower(), content)


def _audio(array: Array) -> Captured:
    return capture_batch([Captured("audio", "wav", content) for content, _label in array])


def _histogram(array: Array) -> Captured:
    """Each row is a bin's left edge, right edge and count."""
    if not array.size:
        raise ValueError("the histogram is empty")
    lefts, rights, counts = array.astype(np.float64).T
    # torch's default has more bins than W&B takes, so neighbours are joined.
    starts = np.arange(0, len(counts), math.ceil(len(counts) / MAX_BINS))
    edges = np.append(lefts[starts], rights[-1])
    return capture_bins(from_counts(np.add.reduceat(counts, starts), edges))


def _text(array: Array) -> Captured:
    decode = partial(bytes.decode, errors="replace")
    if array.ndim == 2 and array.size > 1:
        return capture_table([list(map(decode, row)) for row in array], None, lambda cell: None)
    return capture_text("\n".join(map(decode, array.flat)))


_MEDIA = {"images": _images, "audio": _audio, "histograms": _histogram, "text": _text}
