"""One metric over a run, in memory that does not grow with the run's length."""

from __future__ import annotations

import math
from operator import itemgetter
from typing import NamedTuple

# A curve keeps two points for each of at most this many stretches: about one for each pixel.
_MOST_STRETCHES = 200


class Point(NamedTuple):
    step: float
    value: float


class Restart(NamedTuple):
    """The value at this `position` in the file went back to `step`."""

    position: int
    step: float


class Series:
    """The last, lowest and highest value, and a thinned curve that keeps its spikes.

    A value for a step that was logged before replaces it, and all that followed it. What is
    replaced is only known afterwards, so a series that ends up with `restarts` must be read
    again into a new one that is given them.
    """

    def __init__(self, axis: str, known_restarts: list[Restart] | None = None) -> None:
        self.axis = axis
        #: In rising order of both position and step.
        self.restarts: list[Restart] = []
        self.offered = 0
        self.replaced = 0
        self._ahead = list(reversed(known_restarts or []))
        self._first: Point | None = None
        self._last: Point | None = None
        self._stretches: list[tuple[Point, Point]] = []
        self._stretch_length = 1
        self._room = 0
        self._curve: tuple[Point, ...] = ()

    def add(self, step: float, value: float) -> None:
        position, self._curve = self.offered, ()
        self.offered += 1
        if self._ahead and self._ahead[-1].position <= position:
            self._ahead.pop()
        if self._ahead and step >= self._ahead[-1].step:
            self.replaced += 1
            return
        last, self._last = self._last, Point(step, value)
        if last is None:
            return
        if step > last.step:
            self._settle(last)
        elif step == last.step:
            # Sparse rows say their step and epoch again, which replaces nothing.
            self.replaced += value != last.value
        else:
            while self.restarts and self.restarts[-1].step >= step:
                self.restarts.pop()
            self.restarts.append(Restart(position, step))

    @property
    def last(self) -> Point:
        assert self._last is not None, "a series is made for its first value"
        return self._last

    def best(self, direction: str) -> Point:
        """Return the earliest best point, or the last one if every value is NaN."""
        choose = min if direction == "min" else max
        points = [point for point in self.curve() if not math.isnan(point.value)]
        return choose(points, key=itemgetter(1), default=self.last)

    def curve(self) -> tuple[Point, ...]:
        """Return the first and last point, and the extremes of each stretch between them."""
        if not self._curve:
            points = [self._first or self.last, *(p for pair in self._stretches for p in pair)]
            by_step = {point.step: point for point in [*points, self.last]}
            self._curve = tuple(by_step[step] for step in sorted(by_step))
        return self._curve

    def _settle(self, point: Point) -> None:
        self._first = self._first or point
        if self._room:
            self._room -= 1
            low, high = self._stretches[-1]
            if not low.value <= point.value <= high.value:
                self._stretches[-1] = _joined((low, high), (point, point))
            return
        if len(self._stretches) == _MOST_STRETCHES:
            self._stretches = list(map(_joined, self._stretches[::2], self._stretches[1::2]))
            self._stretch_length *= 2
        self._stretches.append((point, point))
        self._room = self._stretch_length - 1


def _joined(earlier: tuple[Point, Point], later: tuple[Point, Point]) -> tuple[Point, Point]:
    if math.isnan(earlier[0].value):
        return later
    return (
        later[0] if later[0].value < earlier[0].value else earlier[0],
        later[1] if later[1].value > earlier[1].value else earlier[1],
    )
