"""Replaying runs into a destination that their journals do not name."""

from __future__ import annotations

import copy
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray_trackers.common.notices import counted, say
from ray_trackers.common.secrets import redact, redact_uri
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.status import RunStatus
from ray_trackers.pipeline.client.finishing import total_for
from ray_trackers.readers.journal_runs import IMPORTED
from ray_trackers.runs.host import RunHost
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks.destinations import destination_of, prepare_sinks
from ray_trackers.sinks.mlflow.sink import MLflowSink
from ray_trackers.sinks.registry import sink_class
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sync.importing import find_importable, import_run
from ray_trackers.sync.model_files import restore_models
from ray_trackers.sync.opening import opened_for_sync
from ray_trackers.sync.watching import take_stock, watch


def replay(location: str | os.PathLike[str], targets: Sequence[str]) -> bool:
    """Tell whether all arrived. Raise `ValueError` for a bad target, or if there are no runs."""
    sinks = [prepare_sinks([_sink_named(target)])[0] for target in targets]
    with opened_for_sync(location, replaying=True) as checkout:
        return _replay_all(checkout, sinks)


def _replay_all(checkout: Checkout, sinks: list[Sink]) -> bool:
    runs, complete = take_stock(checkout)
    logged: dict[Path, list[RunStatus]] = defaultdict(list)
    for run in runs:
        if run.info.kind != "sweep" and run.journal.directory.name != IMPORTED:
            logged[run.journal.run_directory].append(run)
    plain = find_importable(checkout.root)
    if not logged and not plain:
        if checkout.live:
            return False
        raise ValueError(
            f"{checkout.name}: there are neither journals nor Tune results in it, "
            "nor logs of Lightning, Transformers or TensorBoard"
        )
    count = len(logged) + len(plain)
    for sink in sinks:
        say(f"sending {counted(count, 'run')} to {destination_of(sink).description}")
    # Only a sweep that had a parent run gets one.
    parents = {run.info.key: run for run in runs if run.info.kind == "sweep" and run.deliveries}
    for sink in sinks:
        destination = destination_of(sink)
        chosen = [_fullest(choices, destination) for choices in logged.values()]
        nested = [run for run in chosen if run.info.sweep in parents]
        if nested and isinstance(sink, MLflowSink):
            sweeps = [parents[key] for key in dict.fromkeys(run.info.sweep or "" for run in nested)]
            complete &= _send(checkout, _with_parent_run(sink), [*sweeps, *nested], [])
            chosen = [run for run in chosen if run.info.sweep not in parents]
        if chosen or plain:
            complete &= _send(checkout, sink, chosen, plain)
    return complete


def _send(checkout: Checkout, sink: Sink, runs: list[RunStatus], plain: Sequence[Any]) -> bool:
    host, complete = RunHost([sink], Settings()), True
    session = host.session
    [destination] = session.destinations
    journals = [run.journal for run in runs]
    for run in runs:
        restore_models(run.journal, checkout, destination.id)
        session.announce(run.journal, run.info, live=False, ended=True)
    for trial in plain:
        complete &= import_run(trial, host)
        journals.append(Journal.of(trial.path, IMPORTED))
    watch(session, len(journals))
    total = total_for(journals, destination, session)
    say(f"{destination.description}: {total}")
    total.announce_models(destination)
    return complete and not total.pending_runs and not session.unrecorded


def _with_parent_run(sink: MLflowSink) -> MLflowSink:
    nesting = copy.copy(sink)
    nesting.parent_run = nesting.wants_sweep = True
    return nesting


def _sink_named(target: str) -> Sink:
    kind, _, place = target.partition(":")
    try:
        return sink_class(kind.strip()).from_target(place)
    except (ValueError, TypeError) as error:
        raise ValueError(f"--to {redact(redact_uri(target))}: {error}") from None


def _fullest(choices: list[RunStatus], destination: Destination) -> RunStatus:
    """Choose among the journals of several callbacks, so that a trial becomes one run."""

    def merit(run: RunStatus) -> tuple[bool, int]:
        return CursorFile(run.journal, destination.id).path.exists(), run.journal.size()

    return max(choices, key=merit)
