"""Decide which kind of media a reported value is, and capture it as that kind."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from ray_trackers.common import limits
from ray_trackers.events.media.bundles import capture_list
from ray_trackers.events.media.capture import Captured, as_value_error
from ray_trackers.events.media.figures import capture_figure
from ray_trackers.events.media.histograms import capture_numbers
from ray_trackers.events.media.images import capture_image, capture_video, is_pil_image
from ray_trackers.events.media.inputs import REAL_KINDS, as_numpy, is_array, is_tensor
from ray_trackers.events.media.tables import capture_table, is_data_frame
from ray_trackers.events.media.wandb_values import capture_wandb_value, is_wandb_value
from ray_trackers.events.media.wrapper import Wrapper, unwrap


def capture(value: object) -> Captured | None:
    """Copy a media value, return None for any other, and raise `ValueError` for bad media."""
    with as_value_error():
        return _recognise(value)


def _recognise(value: object) -> Captured | None:
    if isinstance(value, list | tuple | deque):
        return _from_sequence(list(value))
    if isinstance(value, Wrapper):
        return unwrap(value)
    if is_pil_image(value):
        return capture_image(value)
    if is_data_frame(value):
        return capture_table(value, None, capture)
    if is_array(value):
        return _from_array(value)
    if is_wandb_value(value):
        return capture_wandb_value(value, capture)
    return capture_figure(value, {})


def _from_array(value: object) -> Captured | None:
    """Give each number of axes the meaning that it has in Ray's own callbacks."""
    array = as_numpy(value)
    if array.dtype.kind == "O" and array.ndim == 1:
        return _from_sequence(list(array))
    if array.dtype.kind not in REAL_KINDS or not array.size or not array.ndim:
        return None
    if array.ndim in (3, 4):
        return capture_image(value if is_tensor(value) else array)
    return capture_video(array) if array.ndim == 5 else capture_numbers(array)


def _from_sequence(items: Sequence[Any]) -> Captured | None:
    if not items:
        return None
    if set(map(type, items)) <= {int, float} or all(map(_is_number, items)):
        array = as_numpy(items)
        # numpy holds integers beyond 64 bits as objects.
        return capture_numbers(array.astype(float) if array.dtype.kind == "O" else array)
    if _is_too_many(items):
        return None  # Cleaning refuses it, and says why.

    parts, problems, others = [], [], []
    for item in items:
        try:
            if _hides_media(item):
                problems.append("media in a list of lists or of dicts needs a Table")
            elif not _is_data(item) and (part := capture(item)):
                parts.append(part)
            else:
                others.append(f"{type(item).__name__} is not media")
        except ValueError as error:
            problems.append(str(error))
    if parts:
        return capture_list(parts, (f"an item was left out: {why}" for why in problems + others))
    if problems:
        raise ValueError(problems[0])
    return None


def _is_too_many(items: Sequence[Any]) -> bool:
    nested = (len(item) for item in items if isinstance(item, list | tuple | dict))
    return len(items) > limits.MAX_VALUES or sum(nested) > limits.MAX_VALUES


def _is_number(item: Any) -> bool:
    if isinstance(item, int | float | np.integer | np.floating):
        return not isinstance(item, bool | np.timedelta64)
    return is_array(item) and not item.shape and as_numpy(item).dtype.kind in "iuf"


def _hides_media(item: Any) -> bool:
    """Find media one level further down, where it would be reduced to its name."""
    if not isinstance(item, list | tuple | dict):
        return False
    members = item.values() if isinstance(item, dict) else item
    one_of_each_type = dict(zip(map(type, members), members, strict=True)).values()
    return any(
        isinstance(member, Wrapper) or is_pil_image(member) or is_wandb_value(member)
        for member in one_of_each_type
    )


def _is_data(item: Any) -> bool:
    """Tell nested lists and rows of numbers, which would make poor histograms, from media."""
    if isinstance(item, str | list | tuple | deque | dict):
        return True
    return is_array(item) and len(item.shape) < 3 and not is_data_frame(item)
