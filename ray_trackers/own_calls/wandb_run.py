"""What `setup_wandb` returns. It has the face of a `wandb.Run`, and logs through a handle."""

from __future__ import annotations

import copy
import functools
import os
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import wandb

from ray_trackers.channel.messages import Committed
from ray_trackers.events.cleaning import as_number, as_text
from ray_trackers.events.steps import as_step
from ray_trackers.own_calls.current import Bound, Current, unserved, warn
from ray_trackers.own_calls.wandb_artifacts import Artifacts
from ray_trackers.own_calls.wandb_fields import WandbConfig, say_if_text
from ray_trackers.own_calls.wandb_files import WatchedFiles
from ray_trackers.own_calls.wandb_summary import WandbSummary
from ray_trackers.own_calls.wandb_tensorboard import TensorBoardSync
from ray_trackers.own_calls.wandb_watch import ModelWatcher

_ALERT_LEVELS = {"INFO": "info", "WARN": "warning", "ERROR": "error"}
_READS = ("use_model", "restore", "status")
_WRITES = (
    *("link_artifact", "link_model", "log_code", "mark_preempting", "upsert_artifact"),
    *("finish_artifact", "pin_config_keys", "write_logs", "display"),
)
#: The callback knows these, and a trial does not.
_UNKNOWN = (
    *("entity", "project", "group", "job_type", "notes", "url", "project_url", "sweep_id"),
    "sweep_url",
)
#: Older releases ask for those with these. With the last two, W&B's integrations count their use.
_ANSWER_NONE = (
    *("get_url", "get_project_url", "get_sweep_url", "project_name"),
    *("_label", "_telemetry_callback"),
)


class WandbRun:
    disabled = offline = resumed = _is_finished = False
    tags, starting_step = (), 0

    def __init__(self, bound: Bound) -> None:
        self._bound = bound
        self.config, self.summary = WandbConfig(bound), WandbSummary(bound)
        #: The next row's step, as far as this process knows. The journal has the last word.
        self.step: float = 0
        if (local_run := (current := bound()).local_run) and not current.scope:
            recorder = local_run.recorder
            self.config._items.update(copy.deepcopy(recorder.history.info.config))
            self.resumed, self.step = recorder.continued, recorder.next_step("")
        #: The step that the last call gave and did not commit, with its run.
        self._open_step: tuple[Current, float] | None = None
        #: Whether a row that was given no step waits for more values.
        self._is_row_unplaced = False
        self.start_time = time.time()
        self._files = WatchedFiles(bound)
        artifacts = Artifacts(bound, self._files.note_sent)
        self.log_artifact, self.use_artifact = artifacts.log, artifacts.use
        self._tensorboard_callback = TensorBoardSync(bound).follow  # W&B's patches call it.
        watcher = ModelWatcher(functools.partial(self.log, commit=False))
        self.watch, self.unwatch = watcher.watch, watcher.unwatch

    @property
    def id(self) -> str:
        return self._bound().id

    name = path = id

    @property
    def dir(self) -> str:
        return str(self._files.directory())

    @functools.cached_property
    def settings(self) -> Any:
        return wandb.Settings()

    def log(
        self,
        data: Mapping[str, Any],
        step: int | None = None,
        commit: bool | None = None,
        sync: object = None,
    ) -> None:
        if not isinstance(data, Mapping):
            raise TypeError(f"wandb.log takes a dictionary, not {type(data).__name__}")
        checked = None if step is None else as_step(as_number(step))
        if step is not None and checked is None:
            raise ValueError(f"step must be a number, not {as_text(step)}")
        current = self._bound()
        if checked is None and (left_open := self._open_step) and left_open[0] is current:
            checked = left_open[1]
        if self._is_row_unplaced and checked is not None:  # It stays at the step that it began at.
            current.handle.send(Committed())
        self._is_row_unplaced = commit is False and checked is None
        flat = current.handle.log(data, checked, current.scope, is_partial=commit is False)
        self.summary._note_row(flat, current.scoped(""))
        if str in map(type, flat.values.values()):
            say_if_text(data, flat.values, current.scoped(""))
        is_committed = bool(step is None if commit is None else commit)
        self._open_step = None if is_committed or checked is None else (current, checked)
        self.step = (self.step if checked is None else checked) + is_committed

    _log = log  # `wandb.tensorboard.log` calls it.

    def define_metric(
        self,
        name: str,
        step_metric: Any = None,
        step_sync: bool | None = None,
        hidden: bool | None = None,
        summary: str | None = None,
        **more: object,
    ) -> Any:
        axis = getattr(step_metric, "name", step_metric)
        given = {"step_metric": axis, "step_sync": step_sync, "hidden": hidden, "summary": summary}
        options = {key: value for key, value in (given | more).items() if value is not None}
        if not all(isinstance(value, str | bool) for value in [name, *options.values()]):
            raise wandb.Error(f"define_metric takes strings and booleans, not {name!r}, {options}")
        current = self._bound()
        if axis:
            options["step_metric"] = current.scoped(axis)
        current.handle.define_chart(current.scoped(name), options)
        self.summary._define(name, options)
        return SimpleNamespace(name=name, **given)

    def alert(self, title: str, text: str, level: Any = None, wait_duration: Any = None) -> None:
        if (name := getattr(level, "value", level) or "INFO") not in _ALERT_LEVELS:
            raise ValueError("level must be one of 'INFO', 'WARN', or 'ERROR'")
        wait = wait_duration or timedelta(minutes=1)
        seconds = (wait if isinstance(wait, timedelta) else timedelta(seconds=wait)).total_seconds()
        self._bound().handle.alert(
            "wandb", title, text, level=_ALERT_LEVELS[name], wait_seconds=seconds
        )

    def log_model(self, path: Any, name: str | None = None, aliases: Any = None) -> None:
        self.log_artifact(path, name, "model", aliases)

    def save(
        self, glob_str: Any, base_path: Any = None, policy: str = "live", glob: bool = True
    ) -> list[str]:
        return self._files.save(os.fsdecode(glob_str), base_path, policy, is_glob=glob)

    def finish(self, exit_code: int | None = None, quiet: object = None) -> None:
        """Ray or the `Tracker` ends the run. What is logged after this still lands."""
        if exit_code:
            warn(unserved("The argument `exit_code` of wandb's finish", "To fail the run, raise."))
        self._files.send_the_rest()
        self._bound().flush()

    def __reduce__(self) -> tuple[Any, ...]:
        """As with W&B's run, a copy in another process logs to the same run."""
        return _copy, (self._bound(), dict(self.config))

    def __enter__(self) -> WandbRun:
        return self

    def __exit__(self, *details: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Any:
        if name in _READS or name in _WRITES:
            return _refusal(name)
        if name in _UNKNOWN:
            return None
        if name in _ANSWER_NONE:
            return lambda *arguments, **options: None
        raise AttributeError(unserved(f"wandb's run.{name}"))

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("name", "notes", "tags"):
            warn(unserved(f"Setting wandb's run.{name}", "Give it to the callback or the sink."))
        else:
            super().__setattr__(name, value)


def _copy(current: Current, config: dict[str, Any]) -> WandbRun:
    run = WandbRun(current.now)
    run.config._items.update(config)
    return run


def _refusal(name: str) -> Callable[..., None]:
    """A write is skipped with a warning. A read has no answer to go on with, so it raises."""

    def refuse(*arguments: object, **options: object) -> None:
        if name in _READS:
            raise wandb.Error(unserved(f"wandb's {name}", "To read from W&B, use wandb.Api()."))
        warn(unserved(f"wandb's {name}"))

    return refuse
