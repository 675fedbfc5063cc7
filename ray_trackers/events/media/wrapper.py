"""What the public media values have in common."""

from __future__ import annotations

import copy
from collections.abc import Callable

from ray_trackers.common.pickling import Stored
from ray_trackers.events.media.capture import Captured, cause_of


class Wrapper(Stored):
    """A value that was captured where it was built, or the reason why it could not be.

    It holds only bytes and JSON, so the process that unpickles it needs neither torch nor a
    GPU. It has no `__len__`, `__array__` or `__float__`, so Ray's loggers print only its repr.
    """

    def __init__(self, build: Callable[[], Captured]) -> None:
        self._outcome: Captured | str
        try:
            self._outcome = build().rendered()
        except Exception as error:
            self._outcome = cause_of(error)

    def __repr__(self) -> str:
        # Ray's progress table calls `len` on a value that prints as more than 20 characters.
        return f"<{'bad ' if isinstance(self._outcome, str) else ''}{type(self).__name__}>"


def unwrap(wrapper: Wrapper) -> Captured:
    """Return what a wrapper captured, or raise the error that its constructor held back."""
    if isinstance(wrapper._outcome, str):
        raise ValueError(f"bad {type(wrapper).__name__}: {wrapper._outcome}")
    return copy.deepcopy(wrapper._outcome)
