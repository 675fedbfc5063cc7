"""What `setup_wandb` returns. It has the face of a `wandb.Run`, and logs through a handle."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import wandb

from ray_trackers.events.cleaning import as_number, as_text
from ray_trackers.events.steps import as_step
from ray_trackers.own_calls import wandb_files
from ray_trackers.own_calls.current import Bound, unserved, warn
from ray_trackers.own_calls.wandb_fields import WandbConfig, WandbSummary
from ray_trackers.own_calls.wandb_watch import ModelWatcher

_READS = ("use_artifact", "use_model", "restore", "status")
_WRITES = (
    *("alert", "link_artifact", "link_model", "log_code", "mark_preempting", "upsert_artifact"),
    *("finish_artifact", "pin_config_keys", "write_logs", "display"),
)
#: The callback knows these, and a trial does not.
_UNKNOWN = ("entity", "project", "group", "job_type", "notes", "url", "project_url", "sweep_id")


class WandbRun:
    disabled = offline = resumed = False
    tags = ()

    def __init__(self, bound: Bound) -> None:
        self._bound = bound
        self.config, self.summary = WandbConfig(bound), WandbSummary(bound)
        #: The next row's step, as far as this process knows. The journal has the last word.
        self.step: float = 0
        watcher = ModelWatcher(functools.partial(self.log, commit=False))
        self.watch, self.unwatch = watcher.watch, watcher.unwatch
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    @property
    def id(self) -> str:
        return self._bound().id

    name = id

    @property
    def dir(self) -> str:
        warn("files in wandb's run.dir are uploaded by run.save and run.finish, and not otherwise")
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="ray_trackers-")
        return self._scratch.name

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
        flat = current.handle.log(data, checked, current.scope, is_partial=commit is False)
        self.summary._note_row(flat, current.scoped(""))
        self.step = self.step if checked is None else checked
        self.step += bool(step is None if commit is None else commit)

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
        return SimpleNamespace(name=name, **given)

    def log_artifact(
        self,
        artifact_or_path: Any,
        name: str | None = None,
        type: str | None = None,
        aliases: Iterable[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> Any:
        if tags:
            warn(unserved("The argument `tags` of wandb's log_artifact"))
        return wandb_files.log_artifact(self._bound(), artifact_or_path, name, type, aliases)

    def log_model(self, path: Any, name: str | None = None, aliases: Any = None) -> None:
        self.log_artifact(path, name, "model", aliases)

    def save(
        self, glob_str: Any, base_path: Any = None, policy: str = "live", glob: bool = True
    ) -> list[str]:
        pattern = os.fsdecode(glob_str)
        if base_path is None and self._scratch and pattern.startswith(self._scratch.name):
            base_path = self._scratch.name
        return wandb_files.save(self._bound(), pattern, base_path, is_glob=glob)

    def finish(self, exit_code: int | None = None, quiet: object = None) -> None:
        """Ray or the `Tracker` ends the run. What is logged after this still lands."""
        current = self._bound()
        if self._scratch and any(Path(self._scratch.name).iterdir()):
            wandb_files.save(current, self._scratch.name, self._scratch.name, is_glob=False)
        current.flush()

    def __enter__(self) -> WandbRun:
        return self

    def __exit__(self, *details: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Any:
        if name in _READS or name in _WRITES:
            return _refusal(name)
        if name in _UNKNOWN:
            return None
        if name in ("_label", "_telemetry_callback"):  # W&B and its integrations count their use.
            return lambda *arguments, **options: None
        raise AttributeError(unserved(f"wandb's run.{name}"))

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("name", "notes", "tags"):
            warn(unserved(f"Setting wandb's run.{name}", "Give it to the callback or the sink."))
        else:
            super().__setattr__(name, value)


def _refusal(name: str) -> Callable[..., None]:
    """A write is skipped with a warning. A read has no answer to go on with, so it raises."""

    def refuse(*arguments: object, **options: object) -> None:
        if name in _READS:
            raise wandb.Error(unserved(f"wandb's {name}", "To read from W&B, use wandb.Api()."))
        warn(unserved(f"wandb's {name}"))

    return refuse
