"""The run that a tracker's own calls are bound to, and what both trackers' setups share."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from ray_trackers.common.notices import Warnings
from ray_trackers.events.structures import fields_of
from ray_trackers.tracker import Tracker

warn = Warnings()


class Current:
    """One run, or one scope of it. `is_trial` says that nobody passed its tracker."""

    def __init__(self, tracker: Tracker, *, is_trial: bool = False, is_class: bool = False) -> None:
        self.tracker, self.handle, self.scope = tracker, tracker._handle, tracker._scope
        self.id, self.drop = self.handle.id, self.handle.drop
        self.is_trial, self._is_class = is_trial, is_class
        run = tracker._run
        #: The run itself, in the process of the original `Tracker`.
        self.local_run = run if run and run.is_in_this_process else None
        self._successor = self
        #: A run that is named inside another has its config under this key.
        self._config_key = ""

    def inside(self, name: object) -> Current:
        """Return a run within this one, whose keys and config start with `<name>/`."""
        inner = Current(self.tracker.scope(label := str(name).strip("/") or "run"))
        inner._config_key = label
        return inner

    def __reduce__(self) -> tuple[Any, ...]:
        return Current, (self.tracker,), {"_config_key": self._config_key}

    def own_config(self, config: object) -> object:
        return {self._config_key: config} if self._config_key and config else config

    def now(self) -> Current:
        """Return itself, unless Tune has handed its `Trainable` class to another trial."""
        if self._is_class and self._successor.handle.notice and (present := of_trial()).handle:
            self._successor = present
        return self._successor

    def scoped(self, key: str) -> str:
        return f"{self.scope}/{key}" if self.scope else key

    def log_config(self, config: object) -> None:
        """Add to the run's config, without what the driver leaves out of a trial's."""
        fields = fields_of(config, self.handle.selection.mentioned_in)
        if fields is not None:
            config = {key: value for key, value in fields.items() if key != "callbacks"}
        if config is not None:
            self.handle.update_config(self.own_config(config))

    def wait_for_reports(self) -> None:
        """Return once the run has all that was reported so far."""
        if self.is_trial:
            importlib.import_module("ray_trackers.tune.context").wait_for_train_reports()

    def flush(self) -> None:
        """Wait for the journal. The original `Tracker` would also wait for its sinks."""
        self.tracker.flush(0) if self.local_run else self.tracker.flush()


def bind(kind: str, tracker: Tracker | None, rank_zero_only: bool) -> Current | None:
    """Return the run for a tracker's calls, or None to leave them to Ray's own setup."""
    if isinstance(tracker, Tracker):
        return Current(tracker)
    if tracker is not None:
        raise TypeError(f"tracker must be a Tracker or a scope of one, not {type(tracker)}")
    if kind not in _trials().attached_kinds():
        return None
    here = _trials().current_context()
    if here and here.rank > 0 and not rank_zero_only:
        warn(f"setup_{kind}: rank_zero_only=False is not served. Only rank 0 logs to the run.")
    return of_trial()


def of_trial() -> Current:
    """Return the run of the trial or Train run that this process works for now."""
    here = _trials().current_context()
    return Current(_trials().trial_tracker(), is_trial=True, is_class=bool(here and here.is_class))


def renewed(current: Current) -> Current:
    """Return the run for a call that starts one. A reused actor may be in its next trial."""
    if current.is_trial and (present := of_trial()).handle and present.handle is not current.handle:
        return present
    return current


def _trials() -> Any:
    return importlib.import_module("ray_trackers.tune.trial_tracker")  # It imports Ray.


def say_unused(call: str, arguments: Mapping[str, Any]) -> None:
    if names := ", ".join(name for name, value in arguments.items() if value is not None):
        warn(f"{call}: the callback or the sink sets up the run, so give it these instead: {names}")


def take_name(name: str, taken: Counter[str]) -> str:
    """Return `name`, or `name-2` and so on if an earlier run has it."""
    free = name
    while taken[free]:
        taken[name] += 1
        free = f"{name}-{taken[name]}"
    taken[free] = 1
    return free


def unserved(call: str, instead: str = "") -> str:
    return f"{call} is not served in a run that logs through ray_trackers. {instead}".strip()


#: Returns the run that a stand-in logs to.
Bound = Callable[[], Current]
