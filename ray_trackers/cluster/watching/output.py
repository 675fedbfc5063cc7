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


class OutputCapture:
    """The start is journalled as it comes. What follows is held, and only its end is kept."""

    def __init__(self, recorder: Recorder, warn: Callable[[str], None]) -> None:
        self._recorder, self._warn = recorder, warn
        self._room = max(0, limits.OUTPUT_START_CHARACTERS - recorder.history.output_characters)
        self._end, self._left_out = "", 0
        self._began, self._cost = time.monotonic(), 0

    @property
    def is_full(self) -> bool:
        return not self._room

    @property
    def is_due(self) -> bool:
        allowance = _FREE_CHARACTERS + _CHARACTERS_PER_SECOND * (time.monotonic() - self._began)
        return self.is_full or self._cost <= allowance

    def add(self, text: str, skipped: int = 0) -> None:
        """Take whole lines, before which `skipped` bytes were not read."""
        if self._room:
            text = redact(text)  # Before it is cut, which could halve a secret.
            if len(text) <= self._room:
                self._room -= len(text)
                self._write(text)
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

    def write_end(self) -> None:
        gap = f"[ray_trackers: about {self._left_out:,} characters are left out here]\n"
        self._write(gap * bool(self._left_out) + self._end)
        self._end, self._left_out = "", 0

    def _write(self, text: str) -> None:
        if text:
            self._recorder.write(Output(time=time.time(), text=text))
            self._cost += self._recorder.history.output_characters
            if self._recorder.history.status is not None:
                self._recorder.pause()  # Nothing else would tell the supervisor of an ended run.
