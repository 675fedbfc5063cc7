"""What each of a trial's messages does to its run."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_trackers.common.secrets import explain
from ray_trackers.events.cleaning import as_scalar
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.flattening import Flat, flatten_config
from ray_trackers.events.options import clean_config
from ray_trackers.events.records import ChartRule
from ray_trackers.events.selection import Selection
from ray_trackers.journal import attachments
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.messages import (
    ArtifactBegun,
    ArtifactPart,
    Charted,
    Chunk,
    Configured,
    Dropped,
    Excluded,
    Logged,
    Message,
    Params,
    Summarised,
    Tagged,
)

_CUT_SHORT = "its trial stopped while it was being sent"
#: A config's tuples are journalled as lists.
_AS_LIST = str.maketrans("()", "[]", ",")


class MessageHandler:
    """Applies one trial's messages to its run."""

    def __init__(
        self,
        recorder: Recorder,
        selection: Selection,
        budget: attachments.SnapshotBudget,
        expectations: Expectations,
    ) -> None:
        self._expectations = expectations
        self._recorder, self._selection, self._budget = recorder, selection, budget
        self._arriving: tuple[ArtifactBegun, Path] | None = None
        self._partial: Logged | None = None

    def read(self, message: Message) -> None:
        recorder, selection = self._recorder, self._selection
        match message:
            case Logged():
                self._log(message)
            case Tagged(values):
                recorder.tags(
                    {k: as_scalar(v) for k, v in values.items() if not selection.excluded(k)}
                )
            case Configured(config):
                recorder.config(clean_config(config, selection.for_config(), recorder.drop))
            case Params(config):
                self._add_params(clean_config(config, selection.for_config(), recorder.drop))
            case Summarised(values):
                recorder.summary(self._selected(values))
            case Charted(name, options):
                if not selection.excluded(name):
                    recorder.write(ChartRule(time=time.time(), name=name, options=options))
            case Excluded(texts):
                recorder.scrubber.add(texts)
            case Dropped(key, cause):
                self._give_up_artifact(None)
                recorder.drop(key, cause)
            case _:
                try:
                    self._receive_artifact(message)
                except (OSError, attachments.AttachmentError) as error:
                    self._give_up_artifact(explain(error))

    def finish(self) -> None:
        self._write_partial()
        self._give_up_artifact(_CUT_SHORT)

    def _log(self, message: Logged) -> None:
        flat = Flat(self._selected(message.flat.values), self._selected(message.flat.media))
        row = replace(message, flat=flat)
        if (begun := self._partial) and _continues(begun, row):
            begun.flat.values.update(flat.values)
            begun.flat.media.update(flat.media)
            row.flat, row.step = begun.flat, begun.step if row.step is None else row.step
        else:
            self._write_partial()
        self._partial = row
        if not row.is_partial:
            self._write_partial()

    def _write_partial(self) -> None:
        row, self._partial = self._partial, None
        if row and (row.flat.values or row.flat.media):
            step = self._recorder.next_step(row.scope) if row.step is None else row.step
            self._expectations.see(row.flat.values)
            self._recorder.result(row.flat, step, scope=row.scope, at=row.time)

    def _add_params(self, config: dict[str, Any]) -> None:
        known, new = self._recorder.history.config, {}
        for key, value in flatten_config(config).items():
            if key not in known:
                new[key] = value
            elif str(value).translate(_AS_LIST) != str(known[key]).translate(_AS_LIST):
                self._recorder.drop(key, "a param keeps its first value")
        self._recorder.config(new)

    def _selected(self, values: dict[str, Any]) -> dict[str, Any]:
        included, excluded = self._selection.included, self._selection.excluded
        return {key: value for key, value in values.items() if included(key) and not excluded(key)}

    def _receive_artifact(self, message: ArtifactPart) -> None:
        if isinstance(message, ArtifactBegun):
            self._give_up_artifact(_CUT_SHORT)
            self._arriving = message, self._recorder.new_snapshot()
            self._budget.reserve(self._arriving[1], message.size_bytes)
        elif self._arriving is not None:
            begun, snapshot = self._arriving
            if isinstance(message, Chunk):
                (snapshot / message.file).parent.mkdir(parents=True, exist_ok=True)
                with (snapshot / message.file).open("ab") as file:
                    file.write(message.data)
            else:
                self._arriving = None
                self._recorder.file_artifact(
                    snapshot,
                    begun.name,
                    message.type,
                    message.aliases,
                    begun.size_bytes,
                    folder=message.folder,
                    metadata=message.metadata,
                )

    def _give_up_artifact(self, cause: str | None) -> None:
        if self._arriving is not None:
            (begun, snapshot), self._arriving = self._arriving, None
            attachments.discard(snapshot)
            if cause:
                self._recorder.drop(begun.name, cause)


def _continues(begun: Logged, row: Logged) -> bool:
    """Tell whether two parts make one row, with no value written over."""
    steps = {begun.step, row.step} - {None}
    keys = [*row.flat.values, *row.flat.media]
    is_repeat = any(key in begun.flat.values or key in begun.flat.media for key in keys)
    return len(steps) < 2 and begun.scope == row.scope and not is_repeat
