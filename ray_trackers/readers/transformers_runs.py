"""The `trainer_state.json` that the `Trainer` of Transformers saves, and its checkpoints."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ray_trackers.readers.errors import ReadError, Warn
from ray_trackers.readers.json_files import read_json_object
from ray_trackers.readers.runs import Row, TrainingLog, as_step, leaves

STATE = "trainer_state.json"
CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")
# The other arguments are only in `training_args.bin`, a pickle, and loading that runs code.
_SETTINGS = ("train_batch_size", "num_train_epochs", "max_steps", "trial_params")


def state_files(directory: Path) -> list[Path]:
    """Return an output directory's own state and that of its last checkpoint, where they exist."""
    by_step = {
        int(checkpoint[1]): path
        for path in directory.glob(f"checkpoint-*/{STATE}")
        if (checkpoint := CHECKPOINT.fullmatch(path.parent.name))
    }
    own = [directory / STATE] if (directory / STATE).is_file() else []
    return [*own, by_step[max(by_step)]] if by_step else own


def read_transformers_log(path: Path, warn: Warn) -> TrainingLog:
    """Read a state file, or a directory's that got furthest. Each has the whole history."""
    states = {
        file: read_json_object(file) for file in (state_files(path) if path.is_dir() else [path])
    }
    file = max(states, key=lambda file: _count(states[file], "global_step"))
    state = states[file]
    if not isinstance(state.get("log_history"), list):
        raise ReadError(f"{file}: has no list named log_history, as a Trainer's state does")
    config = {name: state[name] for name in _SETTINGS if state.get(name) is not None}
    models = (each.with_name("config.json") for each in (file, *states))
    if model := next(filter(Path.is_file, models), None):
        config["model"] = read_json_object(model)
    rows = partial(_rows, file, state["log_history"], warn)
    return TrainingLog(file, config, rows, finished=_has_finished(state))


def _rows(file: Path, history: list[Any], warn: Warn) -> Iterator[Row]:
    for number, entry in enumerate(history, start=1):
        values = dict(leaves(entry)) if isinstance(entry, dict) else {}
        step = as_step(values.pop("step", None))
        if step is None:
            warn(f"{file}: left out entry {number} of log_history, which has no number for step")
        else:
            yield Row(step, "step", values.items())


def _has_finished(state: dict[str, Any]) -> bool:
    stopped_early = dict(leaves(state)).get(
        "stateful_callbacks/TrainerControl/args/should_training_stop"
    )
    return bool(stopped_early) or _count(state, "global_step") >= _count(state, "max_steps")


def _count(state: dict[str, Any], name: str) -> float:
    return as_step(state.get(name)) or 0
