"""A media value as bytes and JSON, ready for the journal. Importing this loads no numpy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ray_trackers.common.pickling import Stored
from ray_trackers.events.media.record import MediaKind


@dataclass
class Captured(Stored):
    """A private copy of one media value. `docs/media.md` gives the layout of each kind."""

    kind: MediaKind
    #: The payload's file extension; "" if `meta` holds the whole value.
    format: str = ""
    #: A callable stands for slow work that only this process can do. Any thread may call it.
    payload: bytes | Callable[[], bytes] | None = field(default=None, repr=False)
    #: Plain JSON. `meta["notes"]` lists what had to be left out, for the user to be told.
    meta: dict[str, Any] = field(default_factory=dict)
    optional: bool = False

    def rendered(self) -> Captured:
        """Return this value with its slow work done, fit to pickle. Raise `ValueError` if bad."""
        if not callable(self.payload):
            return self
        with as_value_error():
            return replace(self, payload=self.payload())


def cause_of(error: Exception) -> str:
    """Word an error for a warning."""
    return str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"


@contextmanager
def as_value_error() -> Iterator[None]:
    """Users' objects may raise anything, and callers should need to catch one thing."""
    try:
        yield
    except Exception as error:
        raise ValueError(cause_of(error)) from error
