"""Timestamps for MLflow, which tells two values of one step apart by their millisecond alone."""

from __future__ import annotations

from typing import Any

#: A timestamp is moved on to the next free millisecond, but never this far from the truth.
_MAX_LEAD_MS = 900


class Clock:
    """`state` is JSON. From the same state, a replay gets the same timestamps."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = {"ms": 0, **state, "steps": dict(state.get("steps", {}))}

    def stamp(self, series: str, step: int, time: float) -> tuple[int, bool]:
        """Return a timestamp, and whether it may be that of an earlier value of this step."""
        true_ms, last_ms = int(time * 1000), self.state["ms"]
        repeats = step <= self.state["steps"].get(series, step - 1)
        self.state["ms"] = max(true_ms, min(last_ms + repeats, true_ms + _MAX_LEAD_MS))
        self.state["steps"][series] = step
        return self.state["ms"], repeats and self.state["ms"] == last_ms
