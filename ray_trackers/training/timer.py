"""A stopwatch for the parts of a training step."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Timer:
    """Add up the seconds spent inside `with timer:` blocks.

    Accelerators work in the background, so pass `synchronize=torch.cuda.synchronize` to time
    their work rather than its launch. It is called on entering and on leaving each block.
    """

    def __init__(
        self,
        *,
        synchronize: Callable[[], object] | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._synchronize = synchronize
        self._clock = clock
        self._seconds = 0.0
        self._started: float | None = None

    def __enter__(self) -> Timer:
        if self._started is not None:
            raise RuntimeError("This Timer is already running. Give a nested block its own.")
        if self._synchronize is not None:
            self._synchronize()
        self._started = self._clock()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._synchronize is not None:
                self._synchronize()
        finally:
            self._seconds, self._started = self.seconds, None

    @property
    def seconds(self) -> float:
        """The time since the last `lap`, including a block that is still running."""
        return self._seconds + (0.0 if self._started is None else self._clock() - self._started)

    def lap(self) -> float:
        """Return `seconds` and count from zero again."""
        seconds, self._seconds = self._seconds, 0.0
        if self._started is not None:
            now = self._clock()
            seconds, self._started = seconds + now - self._started, now
        return seconds

    def iterate(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, timing only the wait for each: a data loader's reading time."""
        with self:
            iterator = iter(items)  # A DataLoader starts its workers here.
        while True:
            with self:
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item
