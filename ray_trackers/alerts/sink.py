"""Sends alerts to one receiver through Apprise, from a logging process."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence

from ray_trackers.alerts.urls import scheme_of, service_for
from ray_trackers.common import limits
from ray_trackers.common.notices import printable
from ray_trackers.sinks.api import Alert, End, Record, Secret, Sink, ThrottledError

_TYPES = {"info": "info", "warning": "warning", "error": "failure"}
#: Discord takes 2,000 characters in all.
_TITLE_CHARACTERS, _TEXT_CHARACTERS = 200, 1_500
#: After Apprise's own 4 s, a slow receiver would show a message and still be sent it again.
_ANSWER_SECONDS = 30.0
_LONGEST_RETRY_SECONDS = 60.0
#: What begins a mention or a tag, as in `@channel`, `<!here>` and `<at>`; and a Markdown link.
_ACTIVE = re.compile(r"[@<](?=\S)|\](?=\()")


class AlertSink(Sink):
    """`number` is the URL's place in `alerts`, and `writer` names the process that may die."""

    kind = "alerts"
    wants_sweep = True
    newer_records = (Alert,)

    def __init__(self, url: Secret, number: int, writer: str, last_words: str) -> None:
        self._url, self._number = url, number
        self._death = f"{writer} died", last_words

    def describe(self) -> str:
        return f"alerts[{self._number}] ({scheme_of(self._url.value or '')})"

    def write(self, records: Sequence[Record]) -> None:
        for record in self.run.unsent(records):
            if isinstance(record, Alert):
                self._send(record)
            elif isinstance(record, End) and record.status == "interrupted":
                # Only the supervisor ends this journal so, once it finds the writer gone.
                (title, text), at = self._death, self.run.state.setdefault("died", time.time())
                self.run.save_state()
                self._send(Alert(time=at, kind="end", title=title, text=text, level="error"))
            self.run.mark_sent(record.line)

    def _send(self, alert: Alert) -> None:
        import apprise

        service = service_for(url := self._url.value or "")
        if "rto=" not in url:
            service.socket_read_timeout = _ANSWER_SECONDS
        if apprise.Apprise(service).notify(
            title=inert(" ".join(alert.title.split()), _TITLE_CHARACTERS),
            body=inert(alert.text or alert.title, _TEXT_CHARACTERS),
            notify_type=_TYPES[alert.level],
            body_format="text",
        ):
            return
        # Apprise does not tell an outage from a refusal, which must not hold up the rest for ever.
        if (age := time.time() - alert.time) < limits.ALERT_RETRY_SECONDS:
            raise ThrottledError("its receiver takes no alert", min(age, _LONGEST_RETRY_SECONDS))
        self.run.drop(f"the alert {alert.title!r}, which its receiver did not take")


def inert(text: str, most: int) -> str:
    """Shorten a text, and break up its mentions and markup with spaces of no width.

    Apprise escapes markup for most services, but passes mentions on, and a webhook gets all as is.
    """
    text = "\n".join(map(printable, text.expandtabs().splitlines()))
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-most // 2 :]}"
    return _ACTIVE.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)
