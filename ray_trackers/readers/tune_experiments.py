"""What Tune writes of a sweep as a whole. Its pickles are scanned as data, and never loaded."""

from __future__ import annotations

import contextlib
import functools
import json
import pickletools
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from ray_trackers.readers.errors import ReadError, Warn, read_lines
from ray_trackers.readers.reruns import Roster
from ray_trackers.readers.runs import Direction, as_number

_DIRECTIONS: dict[object, Direction] = {"min": "min", "max": "max"}
#: These stop a trial while it is paused or at work, so its last result does not say `done`.
_PAUSING_SCHEDULERS = {"HyperBandScheduler", "HyperBandForBOHB"}
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
_SWEEP_STOPPERS = ("TimeoutStopper", "ExperimentPlateauStopper")


@dataclass(frozen=True)
class TrialState:
    id: str
    name: str
    directory: str
    #: Tune's `experiment_tag`, by which PBT's log names the trial.
    tag: str
    #: PENDING, RUNNING, PAUSED, TERMINATED or ERROR.
    status: str
    config: dict[str, Any]
    stop_at: dict[str, Any]
    started: float | None
    updated: float | None
    #: Unlike `result.json`, this is true of a function that returned, unless Tune saved its state
    #: between the last result and the return.
    done: bool


@dataclass(frozen=True)
class LoggedExploit:
    """PBT gave the trial tagged `target` the checkpoint of `source`, and this config."""

    target: str
    source: str
    #: The source's, from which the target goes on.
    iteration: float
    config: dict[str, Any]


@dataclass
class Experiment:
    """What Tune saved of a sweep. All is empty for a directory that is not a sweep's."""

    trials: list[TrialState] = field(default_factory=list)
    #: When Tune last saved its state, which it does every few seconds or minutes.
    saved: float | None = None
    #: When the sweep began, or was last restored.
    started: float = 0.0
    metric: str | None = None
    mode: Direction | None = None
    #: Its scheduler or a stopper may have ended trials between their results.
    stops_between_results: bool = False
    exploits: list[LoggedExploit] = field(default_factory=list)


def read_experiment(directory: Path, warn: Warn) -> Experiment:
    experiment = Experiment(exploits=list(_exploits(directory / "pbt_global.txt", warn)))
    # Each restore starts a new file, whose name holds its date.
    if path := max(directory.glob("experiment_state*.json"), default=None):
        try:
            state = _read_state(path)
            experiment.trials = list(_trials(state))
            experiment.started = as_number(state["runner_data"].get("_start_time")) or 0.0
            experiment.metric = state["runner_data"].get("_metric")
            stopper = str(state["runner_data"].get("_stopper"))  # A pickle, in hexadecimal.
            experiment.stops_between_results = any(
                name.encode().hex() in stopper for name in _SWEEP_STOPPERS
            )
            experiment.saved = path.stat().st_mtime
        except _UNREADABLE:
            warn(f"{path}: cannot be read as Tune's state, so statuses come from the trials' files")
    tune_config = _tune_config_strings(directory / "tuner.pkl")
    experiment.stops_between_results |= not _PAUSING_SCHEDULERS.isdisjoint(tune_config)
    metric, mode = _objective(tune_config)
    if experiment.metric in (None, metric):
        experiment.metric, experiment.mode = metric, mode
    return experiment


def earlier_rosters(directory: Path) -> Iterator[Roster]:
    """Yield the trials of each state file but the newest: of earlier sweeps, or of this one."""
    for path in sorted(directory.glob("experiment_state*.json"))[:-1]:
        with contextlib.suppress(*_UNREADABLE):
            yield Roster(-1, _ids_in(path, path.stat().st_mtime_ns))


@functools.lru_cache(maxsize=64)
def _ids_in(path: Path, modified: int) -> frozenset[str]:
    """`watch` asks again at each refresh."""
    return frozenset(trial.id for trial in _trials(_read_state(path)))


def _read_state(path: Path) -> Any:
    """It is one line of many megabytes, which nobody edits."""
    return json.loads(path.read_bytes())


def _trials(experiment: dict[str, Any]) -> Iterator[TrialState]:
    if "trial_data" in experiment:
        for pair in experiment["trial_data"]:
            yield _trial(*map(json.loads, pair))
        return
    # Up to Ray 2.6 a trial is one document, with other names for some fields.
    for saved in experiment["checkpoints"]:
        state = json.loads(saved) if isinstance(saved, str) else saved
        directory = state.get("relative_logdir") or PurePath(state.get("logdir") or "").name
        run = {
            "start_time": state.get("start_time"),
            "last_result_time": state.get("last_update_time"),
            "last_result": state.get("_last_result") or state.get("last_result") or {},
        }
        yield _trial(state | {"relative_logdir": directory}, run)


def _trial(state: dict[str, Any], run: dict[str, Any]) -> TrialState:
    trial_id, config = str(state["trial_id"]), state.get("config")
    stop_at, started = state.get("stopping_criterion"), as_number(run.get("start_time"))
    return TrialState(
        id=trial_id,
        name=str(state.get("custom_trial_name") or f"{state['trainable_name']}_{trial_id}"),
        directory=str(state.get("relative_logdir") or trial_id),
        tag=str(state.get("experiment_tag")).partition("@perturbed")[0],
        status=str(state["status"]),
        config=_without_pickles(config) if isinstance(config, dict) else {},
        stop_at=stop_at if isinstance(stop_at, dict) else {},
        started=started,
        updated=as_number(run.get("last_result_time")),
        done=run.get("last_result", {}).get("done") is True,
    )


def _without_pickles(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_pickles(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not (isinstance(value, dict) and value.get("_type") == "CLOUDPICKLE_FALLBACK")
    }


def _exploits(path: Path, warn: Warn) -> Iterator[LoggedExploit]:
    if not path.is_file():
        return
    try:
        for number, line in enumerate(read_lines(path), start=1):
            try:
                target, source, _, iteration, _, config = json.loads(line)
                yield LoggedExploit(str(target), str(source), float(iteration), dict(config))
            except (ValueError, TypeError):
                if line.strip():
                    warn(f"{path}, line {number}: is not a step of PBT's; left it out")
    except ReadError as error:
        warn(f"{error}; left out PBT's lineage")


def _objective(tune_config: list[str | None]) -> tuple[str | None, Direction | None]:
    """Return the metric and mode of the `TuneConfig`, else of its searcher or scheduler."""
    found: dict[str | None, str] = {}
    for key, value in pairwise(tune_config):
        if key in ("metric", "mode", "_metric", "_mode") and value is not None:
            found.setdefault(key, value)
    metric, mode = (found.get(key) or found.get(f"_{key}") for key in ("metric", "mode"))
    return metric, _DIRECTIONS.get(mode)


def _tune_config_strings(path: Path) -> list[str | None]:
    """Return what the pickled `TuneConfig` holds, in order, with None for all but strings.

    What follows it is left out: a stopper or a reporter has a `_metric` too, which is no goal.
    """
    strings: list[str | None] = []
    depth = 0
    with contextlib.suppress(OSError, ValueError):
        for operation, text in _pickle_operations(path):
            if strings or text == "TuneConfig":
                strings.append(text)
                # A mark opens each group of fields, and the operation that takes them closes it.
                depth += operation.name == "MARK"
                depth -= pickletools.markobject in operation.stack_before
                if operation.name == "BUILD" and depth == 0:
                    break
    return strings


def _pickle_operations(path: Path) -> Iterator[tuple[pickletools.OpcodeInfo, str | None]]:
    """Yield each operation of a pickle, with the string that it pushes, if any."""
    memo: list[str | None] = []
    top: str | None = None
    with path.open("rb") as file:
        for operation, argument, _ in pickletools.genops(file):
            if operation.name == "MEMOIZE":
                memo.append(top)
            elif operation.name != "FRAME":
                if operation.name.endswith("BINGET") and isinstance(argument, int):
                    argument = memo[argument] if argument < len(memo) else None
                top = argument if isinstance(argument, str) else None
                yield operation, top
