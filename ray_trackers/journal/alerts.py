"""Reading the alerts of a sweep, a Train run or a `Tracker`."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ray_trackers.events.records import Alert
from ray_trackers.journal.lines import Journal

#: Two callbacks notice one thing within this time.
SAME_SECONDS = 5.0


def read_alerts(journals: Iterable[Journal]) -> list[Alert]:
    """Return the alerts in `journals`. Trials' are passed over: their sweep's has them all."""
    alerts: list[Alert] = []
    for journal in journals:
        if (info := journal.info()) and info.kind != "trial":
            alerts += (each for each, _ in journal.read(only=Alert) if isinstance(each, Alert))
    return distinct(alerts)


def distinct(alerts: Iterable[Alert]) -> list[Alert]:
    """Return each alert once, oldest first. Every callback of a sweep journals its own copy."""
    kept: list[Alert] = []
    last_seen: dict[tuple[str, ...], float] = {}
    for alert in sorted(alerts, key=lambda each: each.time):
        key = alert.kind, alert.run_id, alert.title, alert.text if alert.is_users else ""
        if alert.time - last_seen.get(key, -math.inf) > SAME_SECONDS:
            kept.append(alert)
            last_seen[key] = alert.time
    return kept
