"""Makes one message, and then counts, of many alerts that are alike."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ray_trackers.common import limits
from ray_trackers.events.records import Alert

_LONGEST_QUIET_SECONDS = 3600.0
#: While this many topics of one kind are kept quiet, all further ones count as one.
_MAX_TOPICS = 10
_NAMES_SHOWN = 5


@dataclass
class _Topic:
    quiet_seconds: float
    quiet_until: float
    count: int = 0
    last: Alert | None = None
    names: dict[str, None] = field(default_factory=dict)


class Folding:
    """Passes on the first alert of a topic. Those in the quiet time after it become one count.

    Our own topics stay quiet for twice as long after each message. It is not thread-safe.
    """

    def __init__(
        self, send: Callable[[Alert], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._send, self._clock = send, clock
        self._topics: dict[tuple[str, str | None], _Topic] = {}

    def add(self, alert: Alert, topic: str) -> None:
        now = self._clock()
        key: tuple[str, str | None] = alert.kind, topic
        if key not in self._topics:
            quiet = (k for k, each in self._topics.items() if each.quiet_until > now)
            key = key if sum(k[0] == alert.kind for k in quiet) < _MAX_TOPICS else (key[0], None)
        seconds = alert.wait_seconds if alert.is_users else limits.ALERT_QUIET_SECONDS
        held = self._topics.setdefault(key, _Topic(seconds, now))
        held.count, held.last = held.count + 1, alert
        if len(held.names) <= _NAMES_SHOWN:
            held.names[alert.run_name] = None
        if now >= held.quiet_until:
            self._release(held, is_mixed=key[1] is None)

    def flush(self, *, everything: bool = False) -> None:
        """Send the counts whose quiet time is over."""
        for key, held in list(self._topics.items()):
            if everything or self._clock() >= held.quiet_until:
                if held.count:
                    self._release(held, is_mixed=key[1] is None)
                elif held.last and held.last.is_users:
                    del self._topics[key]

    def _release(self, held: _Topic, *, is_mixed: bool) -> None:
        assert held.last is not None
        alert = replace(held.last, time=time.time())
        if held.count > 1:
            names = ", ".join([*held.names][:_NAMES_SHOWN])
            names += " and others" if len(held.names) > _NAMES_SHOWN else ""
            more = "more alerts, the last of them" if is_mixed else "more like this"
            alert.title = f"{held.count:,} {more}: {alert.title}"
            alert.text = f"From {names}.\n{alert.text}"
        self._send(alert)
        held.count, held.names, held.quiet_until = 0, {}, self._clock() + held.quiet_seconds
        if not alert.is_users:
            held.quiet_seconds = min(2 * held.quiet_seconds, _LONGEST_QUIET_SECONDS)
