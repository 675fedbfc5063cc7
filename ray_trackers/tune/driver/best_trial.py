"""Keeps the sweep's own run pointing at its best trial so far."""

from __future__ import annotations

import inspect
from typing import Any

from ray_trackers.events.cleaning import as_scalar
from ray_trackers.recording.recorder import BEST, Recorder, is_better
from ray_trackers.tune.driver.trial_run import TrialRun


def tune_objective() -> tuple[str, str] | None:
    """Return the `metric` and `mode` of the `tune.run` that is calling. Callbacks are not told."""
    frame = inspect.currentframe()
    while frame is not None:
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("ray.tune.tune", "run"):
            metric, mode = frame.f_locals.get("metric"), frame.f_locals.get("mode")
            return (metric, mode) if isinstance(metric, str) and mode in ("min", "max") else None
        frame = frame.f_back
    return None


def note_if_best(sweep: Recorder, run: TrialRun, metric: str, mode: str) -> None:
    """Judge a trial by its best value if `metric` is a goal, else by its last, as Tune does."""
    history = run.recorder.history
    value = history.summary.get(BEST + metric, run.last_values.get(metric))
    if not is_better(value, sweep.history.summary.get(BEST + metric), mode):
        return
    tags: dict[str, Any] = {"best_trial": history.info.name, "best_trial_id": history.info.id}
    searched = [f"{name}/" for name in run.trial.evaluated_params or {}]
    for key, setting in history.config.items():
        if f"{key}/".startswith(tuple(searched)):
            tags[f"best_config/{key}"] = as_scalar(setting)
    sweep.summary({BEST + metric: value})
    sweep.tags(tags)
