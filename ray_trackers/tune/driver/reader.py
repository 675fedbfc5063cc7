"""What each of a trial's letters does to its run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ray_trackers.common.secrets import explain
from ray_trackers.events.cleaning import as_scalar
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.flattening import Flat
from ray_trackers.events.options import clean_config
from ray_trackers.events.selection import Selection
from ray_trackers.journal import attachments
from ray_trackers.recording.recorder import Recorder
from ray_trackers.tune.driver.letters import (
    ArtifactBegun,
    ArtifactEnded,
    Chunk,
    Configured,
    Dropped,
    Letter,
    Logged,
    Tagged,
)


class Reader:
    """Applies one trial's letters to its run."""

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

    def read(self, letter: Letter) -> None:
        recorder, selection = self._recorder, self._selection
        match letter:
            case Logged(flat, step, scope, time):
                kept = Flat(self._selected(flat.values), self._selected(flat.media))
                if kept.values or kept.media:
                    step = recorder.next_step(scope) if step is None else step
                    self._expectations.see(kept.values)
                    recorder.result(kept, step, scope=scope, at=time)
            case Tagged(values):
                recorder.tags(
                    {k: as_scalar(v) for k, v in values.items() if not selection.excluded(k)}
                )
            case Configured(config):
                recorder.config(clean_config(config, selection.for_config(), recorder.drop))
            case Dropped(key, cause):
                self._give_up_artifact(None)
                recorder.drop(key, cause)
            case _:
                try:
                    self._receive_artifact(letter)
                except (OSError, attachments.AttachmentError) as error:
                    self._give_up_artifact(explain(error))

    def finish(self) -> None:
        self._give_up_artifact("its trial stopped while it was being sent")

    def _selected(self, values: dict[str, Any]) -> dict[str, Any]:
        included, excluded = self._selection.included, self._selection.excluded
        return {key: value for key, value in values.items() if included(key) and not excluded(key)}

    def _receive_artifact(self, letter: ArtifactBegun | Chunk | ArtifactEnded) -> None:
        if isinstance(letter, ArtifactBegun):
            self.finish()
            self._arriving = letter, self._recorder.new_snapshot()
            self._budget.reserve(self._arriving[1], letter.size_bytes)
        elif self._arriving is not None:
            begun, snapshot = self._arriving
            if isinstance(letter, Chunk):
                (snapshot / letter.file).parent.mkdir(parents=True, exist_ok=True)
                with (snapshot / letter.file).open("ab") as file:
                    file.write(letter.data)
            else:
                self._arriving = None
                self._recorder.file_artifact(
                    snapshot, begun.name, letter.type, letter.aliases, begun.size_bytes
                )

    def _give_up_artifact(self, cause: str | None) -> None:
        if self._arriving is not None:
            (begun, snapshot), self._arriving = self._arriving, None
            attachments.discard(snapshot)
            if cause:
                self._recorder.drop(begun.name, cause)
