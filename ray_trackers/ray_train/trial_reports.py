"""Inside a Tune trial, Train logs to the trial's run where it would else make a second one."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import ray.train

from ray_trackers.cluster.endpoints import Endpoint, find_endpoints
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import say
from ray_trackers.common.secrets import Scrubber
from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import Status
from ray_trackers.events.scrubbing import scrubbed_media
from ray_trackers.ray_train.hooks import Hooks, warn
from ray_trackers.runs.cluster_config import FOR_SINKS, Place, live_place_of
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks.destinations import destination_of, prepare_sinks
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.tracker import Tracker
from ray_trackers.tune.context import worker_context
from ray_trackers.tune.trial_tracker import trial_tracker

_SCOPE = "train"


class TrialReports(Hooks):
    """Stands in for a cluster-wide callback that has nothing else to do."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def reported(self, metrics: Mapping[str, Any], checkpoint: Any, *, validated: bool) -> None:
        self._tracker.log(metrics)

    def ended(self, status: Status) -> None:
        self._tracker.flush()

    def __reduce__(self) -> Any:
        return ray.train.UserCallback, ()  # Train sends its callbacks on to every worker.


class TrialShare:
    """Passes on to the trial's run what a callback has journalled, and so nothing that it hides."""

    def __init__(self, other_callbacks: Sequence[object]) -> None:
        self._tracker = trial_tracker().scope(_SCOPE)
        self._has_reports = _reports_to_tune(other_callbacks)

    def configured(self, config: Mapping[str, Any]) -> None:
        if config:
            self._tracker.update_config({_SCOPE: config})

    def reported(self, flat: Flat, step: float, scrubber: Scrubber) -> None:
        if not self._has_reports:
            self._tracker.log(_scrubbed(flat, scrubber), step)

    def validated(self, flat: Flat, step: float, scrubber: Scrubber) -> None:
        self._tracker.scope("validation").log(_scrubbed(flat, scrubber), step)

    def flush(self) -> None:
        self._tracker.flush()


def beside_trials_run(sinks: list[Sink], settings: Settings) -> list[Sink]:
    """Leave out the sinks where the cluster's callback has made this trial a run already.

    One stays if the script asks for what only a run of the training's own can hold.
    """
    taken = [place for endpoint in _endpoints() for place in endpoint.destinations]
    left = []
    for sink in sinks:
        if description := _description_if_among(sink, taken):
            needs = [name for name in FOR_SINKS if getattr(settings, name)]
            needs += ["save_artifact"] if sink.wants_trial_directory else []
            if not needs:
                say(f"{description}: this training is logged to its trial's run")
                continue
            say(f"{description}: for {needs[0]}, this training has a run beside its trial's")
        left.append(sink)
    return left


def trial_lacks_reports(callbacks: Sequence[object]) -> bool:
    """Tell whether this is a trial that has a run, and none of `callbacks` logs the reports."""
    has_ours = any(isinstance(each, Hooks) for each in callbacks)
    return not has_ours and bool(_endpoints()) and not _reports_to_tune(callbacks)


def pickled_stand_in(callbacks: Sequence[object]) -> tuple[Any, ...]:
    """Return what a controller gets in place of a callback that has no run of its own."""
    with guarded("Train's reports are missing from the trial's run", warn):
        if trial_lacks_reports(callbacks):
            return TrialReports, (trial_tracker().scope(_SCOPE),)
    return ray.train.UserCallback, ()


def _description_if_among(sink: Sink, places: list[Place]) -> str | None:
    """What the script leaves unnamed matches any. What it names, the cluster must name too."""
    if not (places := [place for place in places if place[0] == sink.kind]):
        return None
    with contextlib.suppress(ValueError):  # The sink stays, and `fit` raises.
        [prepared] = prepare_sinks([sink])
        own = live_place_of(prepared)
        if any(all(a in (None, b) for a, b in zip(own, each, strict=True)) for each in places):
            return destination_of(prepared).description
    return None


def _scrubbed(flat: Flat, scrubber: Scrubber) -> dict[str, Any]:
    media = {key: scrubbed_media(value, scrubber) for key, value in flat.media.items()}
    return {**scrubber(flat.values), **media}


def _endpoints() -> list[Endpoint]:
    runs = context.runs if (context := worker_context()) else []
    return [endpoint for run in runs for endpoint in find_endpoints(run.place)]


def _reports_to_tune(callbacks: Sequence[object]) -> bool:
    from ray.tune.integration.ray_train import TuneReportCallback

    return any(isinstance(each, TuneReportCallback) for each in callbacks)
