"""What a run prints, on its way into the journal: scrubbed, and within the stated size."""

from __future__ import annotations

import time
from collections.abc import Callable

from ray_trackers.common import limits
from ray_trackers.common.secrets import redact
from ray_trackers.events.records import Output
from ray_trackers.recording.recorder import Recorder

#: MLflow cannot append, so each record costs an upload of all so far. That gets this allowance.
_FREE_CHARACTERS, _CHARACTERS_PER_SECOND = 16_000_000, 16_000
#: A log cannot be drawn over, so a running bar gets a line now and then, and less often with age.
_FIRST_BAR_SECONDS, _BAR_SECONDS, _LONGEST_BAR_SECONDS, _BAR_SHARE = 5.0, 10.0, 600.0, 0.1
_GAP = "[ray_trackers: lines are missing here, which Ray deleted when it rotated its log]\n"


class RunningBar:
    """The progress bars of one stream, before their lines end."""

    def __init__(self) -> None:
        self._began = self._due_at = time.monotonic()
        self._running_since: float | None = None
        self._shown = ""

    def line_due(self, drawing: str) -> str:
        """Take the bar as it is now, or "" if there is none. Return it if it is to be logged."""
        now = time.monotonic()
        if not drawing.strip():
            self._running_since = None
            return ""
        self._running_since = self._running_since or now
        if drawing == self._shown or now < max(
            self._due_at, self._running_since + _FIRST_BAR_SECONDS
        ):
            return ""
        pause = min(max(_BAR_SECONDS, _BAR_SHARE * (now - self._began)), _LONGEST_BAR_SECONDS)
        self._shown, self._due_at = drawing, now + pause
        return drawing


class OutputCapture:
    """The start is journalled as it comes. What follows is held, and only its end is kept."""

    def __init__(self, recorder: Recorder, warn: Callable[[str], None]) -> None:
        self._recorder, self._warn = recorder, warn
        self._room = max(0, limits.OUTPUT_START_CHARACTERS - recorder.history.output_characters)
        #: Lines of the start that wait for the allowance. In Ray's log they might be deleted.
        self._waiting = ""
        self._end, self._left_out = "", 0
        self._began, self._cost = time.monotonic(), 0

    @property
    def is_full(self) -> bool:
        return not self._room

    def add_gap(self) -> None:
        self._warn(
            "Ray rotated a log faster than it was read, so some output is missing. "
            "Raise RAY_ROTATION_MAX_BYTES or RAY_ROTATION_BACKUP_COUNT"
        )
        self.add(_GAP)

    def add(self, text: str, skipped: int = 0) -> None:
        """Take whole lines, before which `skipped` bytes were not read."""
        if self._room:
            text = redact(text)  # Before it is cut, which could halve a secret.
            if len(text) <= self._room:
                self._room -= len(text)
                self._waiting += text
                if self._is_due or not self._room:
                    self.write_waiting()
                return
            cut = text.rfind("\n", 0, self._room) + 1 or self._room
            self._write(text[:cut].removesuffix("\n") + "\n")
            text, self._room = text[cut:], 0
        if text:
            self._warn(
                f"a run has printed over {limits.OUTPUT_START_CHARACTERS:,} characters. Of the "
                f"rest, the last {limits.OUTPUT_END_CHARACTERS:,} are logged when it ends"
            )
        if skipped:
            self._end, self._left_out = "", self._left_out + len(self._end) + skipped
        self._end += text
        if (excess := len(self._end) - limits.OUTPUT_END_CHARACTERS) > 0:
            cut = self._end.find("\n", excess - 1) + 1
            if cut == len(self._end):  # One line is longer than all that is kept.
                self._end = redact(self._end)
                cut = max(0, len(self._end) - limits.OUTPUT_END_CHARACTERS)
            self._end, self._left_out = self._end[cut:], self._left_out + cut

    def write_waiting(self) -> None:
        self._write("")

    def write_end(self) -> None:
        gap = f"[ray_trackers: about {self._left_out:,} characters are left out here]\n"
        self._write(gap * bool(self._left_out) + self._end)
        self._end, self._left_out = "", 0

    @property
    def _is_due(self) -> bool:
        allowance = _FREE_CHARACTERS + _CHARACTERS_PER_SECOND * (time.monotonic() - self._began)
        return self._cost <= allowance

    def _write(self, text: str) -> None:
        text, self._waiting = self._waiting + text, ""
        if text:
            self._recorder.write(Output(time=time.time(), text=text))
            self._cost += self._recorder.history.output_characters
            if self._recorder.history.status is not None:
                self._recorder.pause()  # Nothing else would tell the supervisor of an ended run.
