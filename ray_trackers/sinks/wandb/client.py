"""One `wandb.Run`, and the wandb-core process behind it."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import wandb

from ray_trackers.events import records
from ray_trackers.sinks.base import BadValueError, FatalError, TransientError
from ray_trackers.sinks.names import Renamer, repair_path
from ray_trackers.sinks.wandb import login
from ray_trackers.sinks.wandb.labels import repair_labels

if TYPE_CHECKING:
    from ray_trackers.sinks.wandb.sink import WandbSink

_RESERVED = ("_step", "_timestamp", "_runtime", "_wandb")
#: A media file is named after its key, its step and a hash.
_MEDIA_BYTES = 210
_SETTINGS = {
    # These would describe the logging process, not the trial.
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "silent": True,
    # The default of 15 s would keep results from view for that long.
    "x_file_stream_transmit_interval": 1.0,
    "init_timeout": 30.0,
}


class Client:
    def __init__(self, sink: WandbSink, resume: object) -> None:
        self._sink, self._run = sink, sink.run
        self._name = Renamer("W&B", _repair_key, 1000, sink.run.warn)
        self._media_name = Renamer("W&B", _repair_media_key, 200, sink.run.warn, _MEDIA_BYTES)
        # A table is also an artifact, whose name of 128 characters at most is made of its key.
        room = max(20, 128 - len(f"run-{sink.init.get('id', sink.run.info.id)}-_table"))
        self._table_name = Renamer("W&B", _repair_media_key, room, sink.run.warn, _MEDIA_BYTES)
        self._artifact_name = Renamer("W&B", _repair_artifact_name, 128, sink.run.warn)
        self._axis: str | None = None
        self._defined: set[str] = set()
        self.wandb_run = self._init(resume)
        self._cores = _cores()
        if not self._run.state.get("hook_called"):
            login.call_hook(login.RUN_HOOK, self._run.warn, self.wandb_run)
            self._run.state["hook_called"] = True

    def _init(self, resume: object) -> Any:
        sink, info = self._sink, self._run.info
        # The driver's own run would lend us its core, which keeps a killed process's run
        # "in use". A W&B agent's sweep id would replace the run's id.
        for variable in ("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_RESUME"):
            os.environ.pop(variable, None)
        os.environ |= {"WANDB_BASE_URL": sink.base_url, "WANDB_MODE": sink.mode}
        # The SDK runs git before it reads our settings.
        os.environ["WANDB_DISABLE_GIT"] = str(sink.settings.get("disable_git", True)).lower()
        if sink.key.value:
            os.environ[login.KEY_VARIABLE] = sink.key.value  # Older SDKs save any other to .netrc.
        arguments = {
            "id": info.id,
            "name": info.name,
            "group": sink.group or info.group,
            "project": sink.project,
            "allow_val_change": True,
            "dir": str(self._run.directory),
            **sink.init,
            "resume": resume,
        }
        arguments = repair_labels(arguments, self._run.warn)
        extra_config = arguments.get("config")
        if isinstance(extra_config, dict | None):
            arguments["config"] = {**(extra_config or {}), **info.config}
        os.makedirs(arguments["dir"], exist_ok=True)
        try:
            run = wandb.init(**arguments, settings=wandb.Settings(**_SETTINGS | sink.settings))
        except (ValueError, TypeError, wandb.errors.UsageError) as error:
            raise FatalError(f"wandb.init refuses its arguments: {error}") from error
        except wandb.errors.AuthenticationError as error:
            # An outage gives this error too, so only the server's own 401 counts as fatal.
            raise TransientError(str(error)) from error
        if not isinstance(extra_config, dict | None):
            run.config.update(info.config, allow_val_change=True)
        return run

    def check_alive(self) -> None:
        """The SDK goes on accepting rows for a dead core, and then waits for it for ever."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if all(core.status() != psutil.STATUS_ZOMBIE for core in self._cores):
                return
        raise TransientError("wandb-core died")

    def log(self, result: records.Result, step: int) -> None:
        """Log a result as row `step`. W&B drops a row whose own step goes back."""
        axis, position, values = result.as_reported()
        row: dict[str, Any] = {
            self._name(key): float(value) if isinstance(value, int) and value >> 63 > 0 else value
            for key, value in values.items()
            if value is not None
        }
        if result.media:
            row |= self._media(result)
        axis = self._name(axis)
        row.setdefault(axis, position)
        self._chart_against(axis, row)
        row |= {
            "_timestamp": result.time,
            "_runtime": max(0.0, result.time - self._run.info.started),
        }
        self.wandb_run.log(row, step=step, commit=True)

    def update(self, config: dict[str, Any], summary: dict[str, Any]) -> None:
        if config:
            renamed = {self._name(key): value for key, value in config.items()}
            self.wandb_run.config.update(renamed, allow_val_change=True)
        if summary:
            self.wandb_run.summary.update({self._name(key): v for key, v in summary.items()})

    def attach_text(self, name: str, text: str) -> None:
        path = Path(self.wandb_run.dir, name)
        path.write_text(text, encoding="utf-8")
        self.wandb_run.save(str(path), base_path=self.wandb_run.dir, policy="now")

    def log_artifact(self, record: records.Artifact, *, copy: bool) -> Any:
        """Hand over an artifact. Without `copy`, its files must stay until it is committed."""
        metadata = {"step": record.step, "uri": record.uri}
        try:
            artifact = wandb.Artifact(
                self._artifact_name(record.name), record.type, metadata=metadata
            )
            if record.path is not None:
                policy = "mutable" if copy else "immutable"
                artifact.add_dir(record.path, skip_cache=True, policy=policy)
            else:
                # Not `add_reference`, which wants the store's SDK, and reads what a URI names.
                with artifact.new_file("reference.txt", encoding="utf-8") as file:
                    file.write(f"{record.uri}\n")
            aliases = [re.sub("[/:]", "_", alias) for alias in record.aliases]
            return self.wandb_run.log_artifact(artifact, aliases=aliases)
        except ValueError as error:
            raise BadValueError(str(error)) from error

    def upload(self, record: records.Artifact) -> None:
        """Return once the server has committed the artifact."""
        artifact = self.log_artifact(record, copy=False)
        try:
            artifact.wait()
        except Exception as error:
            # A failed upload is a ValueError. These come from reading the artifact back
            # afterwards, which we have no use for.
            if type(error).__name__ not in ("WandbApiFailedError", "CommError", "HTTPError"):
                raise

    def finish(self, exit_code: int) -> None:
        self.check_alive()
        self.wandb_run.finish(exit_code=exit_code)
        try:
            wandb.teardown()  # The core writes the end of an offline file only now.
        except SystemExit as error:
            raise TransientError(f"wandb-core ended with exit code {error.code}") from None

    def _media(self, result: records.Result) -> dict[str, Any]:
        from ray_trackers.sinks.wandb.media import to_wandb

        row = {}
        for key, media in result.media.items():
            try:
                value = to_wandb(media, self._sink.image_kwargs, self._sink.video_kwargs)
                row[(self._table_name if media.kind == "table" else self._media_name)(key)] = value
            except BadValueError as error:
                self._run.drop(f"{key!r}: {error}")
        return row

    def _chart_against(self, axis: str, row: dict[str, Any]) -> None:
        if self._axis is None:
            self._axis = axis
            self.wandb_run.define_metric("*", step_metric=axis, step_sync=False)
        elif axis != self._axis:
            for key in row.keys() - self._defined - {axis}:
                self._defined.add(key)
                if "*" not in key:
                    self.wandb_run.define_metric(key, step_metric=axis, step_sync=False)


def kill_core() -> None:
    """Drop the open run without ending it, so that the next `wandb.init` starts afresh."""
    for core in _cores():
        with contextlib.suppress(psutil.Error):
            core.kill()
    with contextlib.suppress(Exception, SystemExit):
        wandb.teardown()
    wandb.run = None  # Older SDKs would hand the dead run back.


def _cores() -> list[psutil.Process]:
    cores = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.name().startswith("wandb") and child.status() != psutil.STATUS_ZOMBIE:
                cores.append(child)
    return cores


def _repair_key(key: str) -> str:
    return key.lstrip("_") if key in _RESERVED else key


def _repair_media_key(key: str) -> str:
    # It names a file, and the SDK takes "a:" at the start for a drive.
    path = re.sub(r"^(.):", r"\1_", _repair_key(key))
    return repair_path(path, forbidden=r"[\x00-\x1f\\*?\[\]]")


def _repair_artifact_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)
