"""One run on its host: turns configs, reports and checkpoints into journal records."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ray_trackers.common.errors import guarded
from ray_trackers.events import records
from ray_trackers.events.cleaning import free_key
from ray_trackers.events.routing import ATTEMPT, Routed
from ray_trackers.events.scrubbing import excluded_texts
from ray_trackers.events.steps import last_step
from ray_trackers.ranking.rule import BEST, can_win
from ray_trackers.recording.recorder import Recorder
from ray_trackers.recording.series_names import REPORTED
from ray_trackers.runs.checkpoints import Checkpoints
from ray_trackers.runs.file_copying import Source, source_of
from ray_trackers.runs.host import RunHost
from ray_trackers.runs.logged_models import ModelPairing
from ray_trackers.runs.message_handler import MessageHandler
from ray_trackers.runs.run_directory import snapshot_directories


class HostedRun:
    """`home` is the run's directory in storage, where its checkpoints are."""

    #: Its paths spell out a value that `excludes` hides.
    names_are_secret = False
    last_result: records.Result | None = None
    _models: ModelPairing | None = None

    def __init__(self, host: RunHost, recorder: Recorder, home: Source | None = None) -> None:
        self.host, self.recorder = host, recorder
        self.home = home or Source(None, str(recorder.journal.run_directory))
        self.checkpoints = Checkpoints(recorder, self.home, host.background, host.budget, host.lead)
        self.tasks = self.checkpoints.tasks
        self.messages = MessageHandler(recorder, host, self.refresh_config)

    def refresh_config(self) -> None:
        """Journal the host's own changes of the config, so that none passes for the run's."""

    def rank_logged_models(self, objective: tuple[str, str] | None) -> None:
        """Let the models of MLflow's `log_model` compete with checkpoints for `register_model`."""
        if self.host.settings.register_model and objective:
            self._models = ModelPairing(self.checkpoints, objective, self.host.warn)
            self.messages.on_model = self._models.hold

    def settle_logged_model(self, *, finished: bool) -> None:
        """Deal with a model that no report has followed, when an attempt is over."""
        if self._models:
            self._models.finished(self.last_result) if finished else self._models.discard()

    def hide_excluded(self, config: object) -> None:
        """From now on, scrub what `excludes` hides in `config` from all of the run's text."""
        selection = self.host.router.config_selection
        self.recorder.scrubber.add(excluded_texts(config, selection, self.recorder.drop))

    def route(self, result: Mapping[str, Any]) -> tuple[Routed, float]:
        """Return a report's parts and its step. With none of its own, reports count from 1."""
        host = self.host
        routed = host.router.route(result, self.recorder.drop)
        if (wanted := host.settings.step_key) and routed.axis != wanted:
            host.expectations.miss_step_key(wanted, routed.flat.values, routed.axis)
        host.expectations.see(routed.flat.values)
        if routed.step is not None:
            return routed, routed.step
        return routed, math.floor(last_step(routed.axis, "", self.recorder.history.steps) or 0) + 1

    def record(self, routed: Routed, step: float, at: float | None = None) -> None:
        """Journal a report, with the attempt and the config values that are charted."""
        recorder, history, router = self.recorder, self.recorder.history, self.host.router
        if "date" in history.tags:  # It differs in each result, whose time is kept anyway.
            routed.tags.pop("date", None)
        recorder.tags(routed.tags)
        self._claim_goals(routed)
        routed.flat = self.host.series_names.named(routed.flat, routed.axis)
        self.messages.config_chart.reported()
        values = routed.flat.values
        if self.host.settings.log_config:
            numeric = [key for key, v in history.config.items() if isinstance(v, int | float)]
            values.update(router.charted_config(history.config, numeric))
        if history.changed:
            values.update(router.charted_config(history.config, history.changed))
        if not router.selection.excluded(ATTEMPT):
            values[free_key(ATTEMPT, values)] = history.attempt
        defer = self.host.background.submit
        self.last_result = recorder.result(routed.flat, step, routed.axis, at=at, defer=defer)
        if self._models:
            self._models.reported(self.last_result)

    def checkpoint(self, checkpoint: Any, objective: tuple[str, str] | None) -> None:
        """Take Ray's `Checkpoint` of the last report. `objective` says which is the best model."""
        source = source_of(checkpoint)
        self.upload(source, self.last_result)
        self.judge(source, self.last_result, objective)

    def judge(
        self,
        checkpoint: Source,
        result: records.Result | None,
        objective: tuple[str, str] | None,
        files: Source | None = None,
    ) -> None:
        if objective and self.host.settings.register_model:
            self.checkpoints.keep_if_best(checkpoint, result, objective, files)
        elif objective:
            self.checkpoints.note_if_best(checkpoint, result, objective)

    def upload(
        self, checkpoint: Source, result: records.Result | None, files: Source | None = None
    ) -> None:
        if policy := self.host.settings.upload_checkpoints:
            with guarded("a checkpoint is not uploaded", self.host.warn):
                hide_uri = self.names_are_secret
                self.checkpoints.upload(checkpoint, policy, result, hide_uri=hide_uri, files=files)

    def fail(self, traceback: str) -> None:
        """Note that an attempt has failed."""
        self.recorder.failure(traceback)
        self.host.monitor.failure(self.recorder, traceback)

    def end(
        self, status: records.Status, directories: Sequence[Source] = (), at: float | None = None
    ) -> None:
        """End the run, after its snapshots. `directories` go to the sinks that want them."""
        self.messages.finish()
        self.host.monitor.look_at(self.recorder)
        self.settle_logged_model(finished=status == "finished")
        if directories and self.host.wants_directories and status != "interrupted":
            self.tasks.submit(
                functools.partial(snapshot_directories, [*directories], self.recorder, self.host)
            )
        self.tasks.after_pending(functools.partial(self.recorder.end, status, at or time.time()))

    def summing_up(self) -> list[str]:
        """Return lines with each goal's best value, and with where the run is shown."""
        history = self.recorder.history
        values = ((goal, history.summary.get(BEST + goal)) for goal in history.info.goals)
        best = [f"Best {goal}: {value:.6g}" for goal, value in values if can_win(value)]
        return [*best, *self.host.links.of_run(self.recorder.journal)]

    def _claim_goals(self, routed: Routed) -> None:
        """A goal's first report takes its name, and replaces a best value that was only logged."""
        history, names = self.recorder.history, self.host.series_names
        reported = [keys for a, keys in history.keys.items() if names.source_of(a) == REPORTED]
        for goal in history.info.goals.keys() & routed.flat.values.keys():
            if not any(goal in keys for keys in reported):
                names.claim(goal)
                history.keys[routed.axis].add(goal)
                history.summary.pop(BEST + goal, None)
