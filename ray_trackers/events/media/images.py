"""Capture images and videos. Pixels are stored in the type and order they came in."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ray_trackers.common.imports import is_a
from ray_trackers.events.media.bundles import capture_batch
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.figures import capture_figure
from ray_trackers.events.media.inputs import (
    Array,
    captioned,
    capture_array,
    capture_file,
    check_size,
    is_array,
    is_tensor,
    positive_number,
    real_array,
)

IMAGE_FORMATS = ("png", "jpg", "jpeg", "gif", "bmp", "webp", "tif", "tiff")
VIDEO_FORMATS = ("gif", "mp4", "webm", "ogg", "mov", "mkv", "avi")
#: W&B's default, which Ray's callback gives to bare arrays.
DEFAULT_FPS = 4
CHANNELS = (1, 3, 4)

_PIL_MODES_WITH_PLAIN_PIXELS = ("1", "L", "RGB", "RGBA", "I", "I;16", "F")


def is_pil_image(value: object) -> bool:
    return is_a(value, "PIL.Image", "Image")


def capture_image(data: object, caption: object = None) -> Captured:
    meta = captioned(caption)
    if isinstance(data, str | os.PathLike):
        return capture_file("image", data, IMAGE_FORMATS, meta)
    if figure := capture_figure(data, meta):
        return figure
    pixels = _pixels(data)
    if pixels.ndim == 2:
        return capture_array("image", pixels[..., None], meta)
    if pixels.ndim not in (3, 4):
        raise ValueError(f"an image needs 2 or 3 axes, or 4 for a batch, not shape {pixels.shape}")
    meta |= _layout(pixels, prefer_first=is_tensor(data))
    batch = pixels if pixels.ndim == 4 else [pixels]
    return capture_batch([capture_array("image", image, meta) for image in batch])


def capture_video(frames: object, fps: object = None, caption: object = None) -> Captured:
    """Capture frames or a file. With no `fps`, the sink chooses the rate."""
    meta = captioned(caption)
    if isinstance(frames, str | os.PathLike):
        return capture_file("video", frames, VIDEO_FORMATS, meta)
    if fps is not None:
        meta["fps"] = positive_number(fps, "fps")
    pixels = _pixels(frames)
    if pixels.ndim == 3:
        return capture_array("video", pixels[..., None], meta)
    if pixels.ndim not in (4, 5):
        raise ValueError(f"a video needs 3 or 4 axes, or 5 for a batch, not shape {pixels.shape}")
    meta |= _layout(pixels, prefer_first=not isinstance(frames, list | tuple))
    batch = pixels if pixels.ndim == 5 else [pixels]
    return capture_batch([capture_array("video", video, meta) for video in batch])


def _pixels(data: Any) -> Array:
    if is_pil_image(data):
        if data.mode not in _PIL_MODES_WITH_PLAIN_PIXELS:
            data = data.convert("RGBA" if data.has_transparency_data else "RGB")
        return np.atleast_3d(real_array(data))
    if isinstance(data, list | tuple) and data and (is_pil_image(data[0]) or is_array(data[0])):
        frames = [_pixels(frame) for frame in data]
        check_size(sum(frame.nbytes for frame in frames))
        if len(shapes := {frame.shape for frame in frames}) > 1:
            raise ValueError(f"the frames differ in shape: {sorted(shapes)}")
        # Three grey images are not the three channels of one.
        return np.stack(frames)[..., None] if frames[0].ndim == 2 else np.stack(frames)
    pixels = real_array(data)
    check_size(pixels.nbytes)
    return pixels


def _layout(pixels: Array, prefer_first: bool) -> dict[str, bool]:
    """Find the channels among the last three axes. `prefer_first` settles (3, H, 4) and such."""
    first, last = pixels.shape[-3] in CHANNELS, pixels.shape[-1] in CHANNELS
    if not (first or last):
        raise ValueError(f"shape {pixels.shape} has no axis of 1, 3 or 4 channels, first or last")
    return {"channel_first": True} if first and (prefer_first or not last) else {}
