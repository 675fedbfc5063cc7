"""Capture sounds. Samples are stored as (N, C), in the type they came in."""

from __future__ import annotations

import os

from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.inputs import (
    captioned,
    capture_array,
    capture_file,
    positive_number,
    real_array,
)

AUDIO_FORMATS = ("wav", "mp3", "flac", "ogg", "opus", "m4a", "aac")
_MAX_CHANNELS = 8


def capture_audio(samples: object, sample_rate: object, caption: object = None) -> Captured:
    meta = captioned(caption)
    if isinstance(samples, str | os.PathLike):
        return capture_file("audio", samples, AUDIO_FORMATS, meta)
    meta["sample_rate"] = max(1, round(positive_number(sample_rate, "sample_rate")))
    array = real_array(samples)
    shape, array = array.shape, array.squeeze()
    if array.ndim < 2:
        array = array.reshape(-1, 1)
    elif array.shape[0] < array.shape[1]:
        array = array.T
    if array.ndim > 2 or array.shape[1] > _MAX_CHANNELS:
        raise ValueError(
            f"audio must be (N,), (N, C) or (C, N) with at most {_MAX_CHANNELS} channels, "
            f"not shape {shape}"
        )
    return capture_array("audio", array, meta)
