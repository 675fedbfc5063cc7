"""What delivery to one destination tells the user and the supervisor."""

from __future__ import annotations

from collections.abc import Callable

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain, redact
from ray_trackers.pipeline import messages
from ray_trackers.sinks.shared.contract import ThrottledError


class Reporter:
    def __init__(self, description: str, send: Callable[[object], None]) -> None:
        self._description, self._send = description, send
        self._warned: set[str] = set()

    def progress(self) -> None:
        self._send(messages.MadeProgress())

    def warn(self, text: str, topic: str | None = None) -> None:
        text = redact(text)
        topic = f"{self._description} {topic}" if topic else text
        if topic not in self._warned:
            self._warned.add(topic)
            self._send(messages.Warn(text, topic))

    def dropped(self, reason: str) -> None:
        self.warn(f"{self._description}: dropped {reason}")

    def failing(self, cause: str) -> None:
        self.warn(
            f"{self._description} is failing: {cause}. What it lacks is kept in the journal, "
            f"and tried again.",
            topic="failing",
        )

    def uploads_failing(self, cause: str, *, stopped: bool) -> None:
        outlook = "wait for `ray-trackers sync`" if stopped else "are kept and tried again"
        self.warn(
            f"{self._description}: an upload is failing: {cause}. Results go on, and the files "
            f"{outlook}.",
            topic=outlook,
        )

    def stopped(self, error: BaseException) -> None:
        self._send(messages.Warn(f"{self._description} stopped: {explain(error)}", is_stop=True))


def retry_delay(failures: int, error: BaseException) -> float:
    """Return how long to wait after this many failures in a row."""
    doubled: float = limits.FIRST_RETRY_SECONDS * 2 ** min(failures - 1, 10)
    asked = error.seconds if isinstance(error, ThrottledError) else 0.0
    return max(asked, min(doubled, limits.LONGEST_RETRY_SECONDS))
