"""Two curves of one metric, overlaid in inline SVG."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from html import escape

from ray_trackers.compare.model.findings import Curve, MetricDiff
from ray_trackers.compare.model.units import digits_to_tell_apart, format_value
from ray_trackers.compare.render.tables import printable

_WIDTH, _HEIGHT = 360, 210
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 340, 10, 170
# Beyond this, the distance between two values can overflow.
_LARGEST = 1e300


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    start: int
    end: int

    @classmethod
    def around(cls, values: list[float], start: int, end: int) -> _Scale:
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=1e-12, abs_tol=1 / _LARGEST):
            margin = abs(low) / 10 if abs(low) > 1 / _LARGEST else 1
            low, high = low - margin, high + margin
        return cls(low, high, start, end)

    def pixel(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low)
        return f"{self.start + share * (self.end - self.start):.1f}"

    def ticks(self, *, whole: bool = False) -> list[float]:
        """Return two to five round values within the range."""
        rough = (self.high - self.low) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        gap = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor > rough)
        gap = max(gap, 1) if whole else gap
        return [n * gap for n in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]


def chart(metric: MetricDiff) -> str | None:
    """Return a figure, or None if the metric has no course to show."""
    curves = {"base": metric.base_curve, "experimental": metric.experimental_curve}
    points = [point for curve in curves.values() for point in curve if _drawable(point)]
    if not points or max(map(len, curves.values())) < 2 or metric.name == metric.axis:
        return None
    steps = [step for step, _ in points]
    x = _Scale.around(steps, _LEFT, _RIGHT)
    y = _Scale.around([value for _, value in points], _BOTTOM, _TOP)
    title = escape(printable(metric.name))
    marks = [_value_axis(y, metric), _step_axis(x, metric, all(step % 1 == 0 for step in steps))]
    marks += [_line(side, curve, x, y) for side, curve in curves.items()]
    for side, step, value in (
        ("base", metric.base_step, metric.base),
        ("experimental", metric.experimental_step, metric.experimental),
    ):
        if step is not None and value is not None and _drawable((step, value)):
            marks.append(
                f'<circle class="{side}" cx="{x.pixel(step)}" cy="{y.pixel(value)}" r="3.5">'
                f"<title>{side}: {format_value(value, metric.unit)} at {step:,}</title></circle>"
            )
    has_gaps = len(points) < sum(map(len, curves.values()))
    remark = " <small>NaN and infinite values are not drawn</small>" if has_gaps else ""
    return (
        f"<figure><figcaption>{title}{remark}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">'
        f"{''.join(marks)}</svg></figure>"
    )


def _drawable(point: tuple[float, float]) -> bool:
    return abs(point[0]) < _LARGEST and abs(point[1]) < _LARGEST


def _line(side: str, curve: Curve, x: _Scale, y: _Scale) -> str:
    # "h0" gives a stretch of one point a length, so that its round cap shows as a dot.
    path = "".join(
        "M" + "L".join(f"{x.pixel(step)} {y.pixel(value)}" for step, value in stretch) + "h0"
        for drawn, stretch in itertools.groupby(curve, _drawable)
        if drawn
    )
    return f'<path class="{side}" d="{path}"/>' if path else ""


def _value_axis(y: _Scale, metric: MetricDiff) -> str:
    ticks = y.ticks()
    digits = digits_to_tell_apart(ticks, metric.unit)
    return "".join(
        f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y.pixel(tick)}" y2="{y.pixel(tick)}"/>'
        f'<text x="{_LEFT - 6}" y="{y.pixel(tick)}" dy="3" text-anchor="end">'
        f"{_label(tick, format_value(tick, metric.unit, digits), digits)}</text>"
        for tick in ticks
    )


def _step_axis(x: _Scale, metric: MetricDiff, whole: bool) -> str:
    ticks = x.ticks(whole=whole)
    digits = digits_to_tell_apart(ticks, None)
    labels = [
        (x.pixel(t), _BOTTOM + 16, _label(t, format_value(t, None, digits), digits)) for t in ticks
    ]
    labels.append((str((_LEFT + _RIGHT) / 2), _HEIGHT - 6, escape(printable(metric.axis))))
    return "".join(
        f'<text x="{left}" y="{top}" text-anchor="middle">{text}</text>'
        for left, top, text in labels
    )


def _label(tick: float, text: str, digits: int) -> str:
    """Fall back on an exponent where the digits would not fit beside the chart."""
    return f"{tick:.{digits}g}" if len(text) > 10 and text[-1].isdigit() else text
