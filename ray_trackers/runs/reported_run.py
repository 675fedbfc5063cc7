"""Turns reports and checkpoints into journal records, be they Tune's or Train's."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Mapping
from typing import Any

from ray_trackers.events import records
from ray_trackers.events.cleaning import free_key
from ray_trackers.events.expectations import Expectations
from ray_trackers.events.routing import ATTEMPT, Routed, Router
from ray_trackers.events.steps import last_step
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.recording.background import Background
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.message_handler import MessageHandler
from ray_trackers.runs.settings import Settings
from ray_trackers.runs.snapshots import Snapshots, Source


class ReportedRun:
    #: Its paths spell out a value that is hidden.
    _names_are_secret = False

    def __init__(
        self,
        recorder: Recorder,
        router: Router,
        settings: Settings,
        expectations: Expectations,
        background: Background,
        budget: SnapshotBudget,
    ) -> None:
        self.recorder = recorder
        self.snapshots = Snapshots(recorder, background, budget)
        self.messages = MessageHandler(recorder, router.selection, budget, expectations)
        self._router, self._settings = router, settings
        self._expectations, self._defer = expectations, background.submit
        self._last_result: records.Result | None = None

    @property
    def last_result(self) -> records.Result | None:
        return self._last_result

    @property
    def last_values(self) -> Mapping[str, records.Scalar]:
        return self._last_result.values if self._last_result else {}

    def report(self, metrics: Mapping[str, Any]) -> None:
        self._record(*self._route(metrics))

    def checkpoint(self, checkpoint: Any) -> None:
        if policy := self._settings.upload_checkpoints:
            hide_uri = self._names_are_secret
            self.snapshots.checkpoint(checkpoint, policy, self._last_result, hide_uri=hide_uri)

    def end_with(self, status: records.Status, directories: list[Source]) -> None:
        self.messages.finish()
        if directories:
            self.snapshots.directory(
                directories,
                skip_checkpoints=self._settings.upload_checkpoints == "all",
                skip_logs=bool(self._settings.excludes),
            )
        self.snapshots.after_pending(functools.partial(self.recorder.end, status, time.time()))

    def _route(self, result: Mapping[str, Any]) -> tuple[Routed, float]:
        """Return the result's parts and its step. With none of its own, reports count from 1."""
        routed = self._router.route(result, self.recorder.drop)
        if (wanted := self._settings.step_key) and routed.axis != wanted:
            self._expectations.miss_step_key(wanted, routed.flat.values, routed.axis)
        self._expectations.see(routed.flat.values)
        if routed.step is not None:
            return routed, routed.step
        return routed, math.floor(last_step(routed.axis, "", self.recorder.history.steps) or 0) + 1

    def _record(self, routed: Routed, step: float) -> None:
        recorder, history = self.recorder, self.recorder.history
        recorder.tags(routed.tags)
        values = routed.flat.values
        if self._settings.log_config:
            numeric = [
                key for key, value in history.config.items() if isinstance(value, int | float)
            ]
            values.update(self._router.charted_config(history.config, numeric))
        if history.changed:
            values.update(self._router.charted_config(history.config, history.changed))
        if not self._router.selection.excluded(ATTEMPT):
            values[free_key(ATTEMPT, values)] = history.attempt
        self._last_result = recorder.result(routed.flat, step, routed.axis, defer=self._defer)
