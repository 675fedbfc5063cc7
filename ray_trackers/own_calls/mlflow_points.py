"""The last points that this process logged, for `get_run` and `get_metric_history`."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from mlflow.entities import Metric

#: A point takes about 250 bytes, and a key as much as several.
_MAX_POINTS, _MAX_OF_ONE_KEY, _MAX_KEYS = 100_000, 10_000, 10_000
#: What MLflow 3 may link a point to.
_LINKS = ("model_id", "dataset_name", "dataset_digest")

#: Each point's step, time and value, with its links. The value is text, so that NaN equals NaN.
_Series = OrderedDict[tuple[int, int, str], dict[str, str] | None]


class Points:
    """Of all runs together. The longest series make way first, so a rare key keeps its history."""

    def __init__(self, max_points: int = _MAX_POINTS, max_keys: int = _MAX_KEYS) -> None:
        self._max_points, self._max_keys = max_points, max_keys
        #: By run id and key, the one that was logged to last at the end.
        self._series: OrderedDict[tuple[str, str], _Series] = OrderedDict()
        #: Each series' last point at its highest step, which MLflow calls the latest.
        self._latest: dict[tuple[str, str], tuple[tuple[int, int, str], dict[str, str] | None]] = {}
        self._count = 0

    def add(self, run_id: str, metric: Any) -> bool:
        """Tell whether the point is new."""
        name, mark = (
            (run_id, metric.key),
            (metric.step, metric.timestamp, repr(float(metric.value))),
        )
        series = self._series.setdefault(name, OrderedDict())
        self._series.move_to_end(name)
        is_new = mark not in series
        series[mark] = {k: link for k in _LINKS if (link := getattr(metric, k, None))} or None
        if name not in self._latest or metric.step >= self._latest[name][0][0]:
            self._latest[name] = mark, series[mark]
        self._count += is_new
        self._trim(series, _MAX_OF_ONE_KEY)
        if len(self._series) > self._max_keys:
            oldest, points = self._series.popitem(last=False)
            self._count -= len(points)
            del self._latest[oldest]
        if self._count > self._max_points:
            self._make_room()
        return is_new

    def history(self, run_id: str, key: str) -> list[Any]:
        return [_metric(key, *point) for point in self._series.get((run_id, key), {}).items()]

    def latest(self, run_id: str) -> list[Any]:
        keys = (key for run, key in self._series if run == run_id)
        return [_metric(key, *self._latest[run_id, key]) for key in keys]

    def _make_room(self) -> None:
        length = max(map(len, self._series.values()))
        while self._count > 0.9 * self._max_points and length > 1:
            length = length * 9 // 10
            for series in self._series.values():
                self._trim(series, length)

    def _trim(self, series: _Series, length: int) -> None:
        while len(series) > length:
            series.popitem(last=False)
            self._count -= 1


def _metric(key: str, mark: tuple[int, int, str], links: dict[str, str] | None) -> Any:
    step, timestamp, value = mark
    return Metric(key, float(value), timestamp, step, **(links or {}))
