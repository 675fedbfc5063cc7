"""Watching a sweep's trials. It is imported only for `capture_output` or `system_metrics`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray_trackers.cluster.watching.process import process_named_in
from ray_trackers.cluster.watching.watch import Watch, Watching
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.host import RunHost


class TrialWatches:
    def __init__(self, host: RunHost) -> None:
        self._watching = Watching.of(host)
        self._watches: dict[str, Watch] = {}

    def start(self, trial: Any, recorder: Recorder) -> None:
        """An actor takes its calls in order, so it answers ours before the trial's first step."""
        if trial.trial_id not in self._watches:
            self._watches[trial.trial_id] = self._watching.watch(recorder)
        watch = self._watches[trial.trial_id]
        watch.pause()  # In case a pause went unnoticed.
        if (actor := trial.temporary_state.ray_actor) is not None:
            watch.follow(actor)

    def pause(self, trial: Any) -> None:
        if watch := self._watches.get(trial.trial_id):
            watch.pause()

    def failure(self, trial: Any) -> None:
        watch = self._watches[trial.trial_id]
        if self._watching.output and not watch.is_following:
            _follow_failed_setup(watch, trial)
        watch.after_last_line()

    def end(self, trial: Any, then: Callable[[], None]) -> None:
        if watch := self._watches.pop(trial.trial_id, None):
            watch.after_last_line(then)
        else:
            then()

    def close(self, timeout: float) -> None:
        self._watching.close(timeout)


def _follow_failed_setup(watch: Watch, trial: Any) -> None:
    """A trial that fails in `setup` never starts, but Ray's error says where it ran."""
    errors = ""
    with contextlib.suppress(OSError):
        errors = Path(trial.local_path, "error.txt").read_text(errors="replace")
    if process := process_named_in(errors.rpartition("Failure # ")[2]):
        watch.follow_pid(process["node"], process["pid"])
