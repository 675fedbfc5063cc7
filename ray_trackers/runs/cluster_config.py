"""Cluster-wide callbacks: Ray builds them with no arguments, and adds them to a script's own.

The script has not asked for one. So it must never fail the job, log a run a second time, or log
what the script keeps out of its own trackers.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ray_trackers.alerts.urls import restored
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings, say
from ray_trackers.runs.settings import Settings, takes_options
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks import CometSink, MLflowSink, Sink, WandbSink
from ray_trackers.sinks.destinations import check_sinks, destination_of, prepare_sinks
from ray_trackers.sinks.wandb.sdk_config import HOSTED_URL

VARIABLE = "RAY_TRACKERS_CONFIG"
#: Not named after the sinks, as others are: a restore must find it after the file has changed.
JOURNAL_NAME = "cluster"
NOT_TRACKED = f"the job goes on without the tracking of {VARIABLE}"
#: The options that send more than results, and do nothing without a sink.
FOR_SINKS = ("upload_checkpoints", "register_model", "capture_output", "system_metrics")

#: Where a sink's runs go. None is a part that the sink leaves unnamed.
Place = tuple[str | None, ...]


class Arguments(NamedTuple):
    sinks: list[Sink]
    settings: Settings


class ConfiguredCallback:
    """A callback of Tune's or Train's, whose arguments are its own or the cluster's."""

    _is_cluster_wide = False

    def _configure(self, sinks: Iterable[Sink] | None, options: dict[str, Any]) -> None:
        self._is_cluster_wide = sinks is None and not options
        self._sinks = [] if self._is_cluster_wide else check_sinks(() if sinks is None else sinks)
        self._settings = Settings.from_options(options)

    def _configure_for_job(
        self,
        callbacks: Sequence[object],
        *,
        has_metric: bool,
        others: Iterable[Arguments] = (),
        covered_kinds: Collection[str] = (),
    ) -> None:
        """Read the file, and take the sinks and alerts that the script's `callbacks` leave to it.

        `others` stand for callbacks that are not ours. No sink may be left.
        """
        self._sinks, self._settings, warn = [], Settings(), Warnings()
        ours = [each for each in callbacks if isinstance(each, ConfiguredCallback)]
        if next((each for each in ours if each._is_cluster_wide), self) is not self:
            return
        own = [Arguments(each._sinks, each._settings) for each in ours if not each._is_cluster_wide]
        own += others
        sinks, settings = _read_file(warn)
        for sink in sinks:
            with guarded(f"the job goes on without the {sink.kind} sink of {VARIABLE}", warn):
                if sink.kind not in covered_kinds and not _is_covered(sink, own):
                    self._sinks.append(sink)
        hidden = [pattern for each in own for pattern in each.settings.excludes]
        urls = [url for each in own for url in restored(each.settings.alerts or (), lambda _: None)]
        settings = replace(
            settings,
            excludes=[*dict.fromkeys(settings.excludes + hidden)],
            alerts=[a for a in settings.alerts or () if all(a.value != b.value for b in urls)],
        )
        if not self._sinks:
            off: dict[str, Any] = dict.fromkeys(FOR_SINKS)
            settings = replace(settings, **off)
        elif not (has_metric or settings.goals):
            settings = _without_best(settings, warn)
        self._settings = settings


def _read_file(warn: Warnings) -> Arguments:
    @takes_options()
    def checked(sinks: Iterable[Sink], **options: Any) -> Arguments:
        try:
            return Arguments(check_sinks(sinks), Settings.from_options(options))
        except ImportError as error:  # One file serves all jobs, and each has its own packages.
            if not options.get("alerts"):
                raise
            warn(f"the job goes on without the alerts of {VARIABLE}: {error}")
            return checked(sinks, **options | {"alerts": None})

    if not (path := os.environ.get(VARIABLE, "").strip()):
        raise ValueError(f"a callback with no sinks reads the YAML file in {VARIABLE}: set that")
    # Tune runs a trial in a directory of its own, and notes the job's here.
    start = os.environ.get("TUNE_ORIG_WORKING_DIR", "")
    arguments = read_arguments(os.path.join(start, os.path.expanduser(path)), checked)
    for sink in arguments.sinks:
        if isinstance(sink, MLflowSink) and (sink.address or sink.experiment_name):
            sink.heeds_experiment_id = False  # A script's `set_experiment` may be for any server.
    return arguments


def _is_covered(sink: Sink, own: list[Arguments]) -> bool:
    """Tell whether the script logs there itself. Raise if `sink` cannot be used."""
    [ours] = prepare_sinks([sink])
    rivals = [each for arguments in own for each in arguments.sinks if each.kind == sink.kind]
    for rival in rivals:
        try:
            parts = zip(_place_of(ours), _place_of(*prepare_sinks([rival])), strict=True)
        except ValueError:  # Ray's callbacks take places that we refuse, such as a temporary one.
            continue
        if all(None in (one, other) or one == other for one, other in parts):
            place = destination_of(ours).description
            say(f"{place} is left to the script's own callback, and to that one's options")
            return True
    return False


def _place_of(sink: Sink) -> Place:
    """Say where a prepared sink's runs go."""
    if isinstance(sink, MLflowSink):
        experiment = None if sink.experiment_id else sink.experiment_name
        return str(sink.address).rstrip("/"), sink.workspace or "", experiment
    if isinstance(sink, WandbSink):  # Whatever the mode: offline runs are synced there later.
        server = HOSTED_URL if sink.is_default_server else sink.base_url
        return server, sink.init.get("entity"), sink.project
    if isinstance(sink, CometSink):
        return sink.workspace, sink.project_name or ""
    return (destination_of(sink).description,)


def live_place_of(sink: Sink) -> Place:
    """Like `_place_of`, but an offline or disabled sink is no stand-in for an online one."""
    mode = [sink.options().get(name) for name in ("mode", "online", "disabled")]
    return sink.kind, str(mode), *_place_of(sink)


def _without_best(settings: Settings, warn: Warnings) -> Settings:
    """One file serves all jobs, so a job with no metric is no mistake."""
    if settings.upload_checkpoints == "best":
        warn("no checkpoint is uploaded, as this job has no metric to tell the best one by")
        settings = replace(settings, upload_checkpoints=None)
    if settings.register_model:
        warn("no model is registered, as this job has no metric to tell the best one by")
        settings = replace(settings, register_model=None)
    return settings
