"""One `wandb.Run`, and the wandb-core process behind it."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import wandb

from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.sinks.shared.contract import BadValueError, FatalError, TransientError
from ray_trackers.sinks.shared.names import Renamer, repair_path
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
    "x_file_stream_retry_wait_max_seconds": limits.LONGEST_RETRY_SECONDS,
    "x_graphql_retry_wait_max_seconds": limits.LONGEST_RETRY_SECONDS,
    "init_timeout": 30.0,
    # In a SageMaker job the SDK would take the job's id, and add its hyperparameters.
    "sagemaker_disable": True,
}
#: What the driver's own run, a W&B agent or W&B Launch set. The first would lend us its core,
#: which keeps a killed process's run "in use". The others would replace the id or the config.
_LAUNCHERS_VARIABLE = re.compile(
    r"WANDB_(SERVICE|SWEEP_\w+|LAUNCH\w*|RESUME\w*|FORK_FROM|RUN_ID|CONFIG(_\d+)?|ARTIFACTS)"
)
#: The core retries a conflict until `init_timeout`, and reports other refusals as they came.
_REFUSED_RUN = re.compile(
    r"previously created and deleted|permission|forbidden|not found|not authorized|is required",
    re.IGNORECASE,
)
_REFUSED_ARTIFACT = re.compile(
    r"returned error (400|409|413)|already exists with type|cannot be changed"
)


class Client:
    def __init__(self, sink: WandbSink, resume: object, settings: Mapping[str, Any]) -> None:
        self._sink, self._run = sink, sink.run
        self._name = Renamer("W&B", _repair_key, 1000, sink.run.warn)
        self._media_name = Renamer("W&B", _repair_media_key, 200, sink.run.warn, _MEDIA_BYTES)
        # A table is also an artifact, whose name of 128 characters at most is made of its key.
        room = max(20, 128 - len(f"run-{sink.init.get('id', sink.run.info.id)}-_table"))
        self._table_name = Renamer("W&B", _repair_media_key, room, sink.run.warn, _MEDIA_BYTES)
        self._artifact_name = Renamer("W&B", _repair_artifact_name, 128, sink.run.warn)
        self._axis: str | None = None
        self._defined: set[str] = set()
        self.wandb_run = self._init(resume, {**_SETTINGS, **settings, **sink.settings})
        self._cores = _cores()
        if not self._run.state.get("hook_called"):
            login.call_hook(login.RUN_HOOK, self._run.warn, self.wandb_run)
            self._run.state["hook_called"] = True

    def _init(self, resume: object, settings: dict[str, Any]) -> Any:
        sink, info = self._sink, self._run.info
        for variable in filter(_LAUNCHERS_VARIABLE.fullmatch, list(os.environ)):
            del os.environ[variable]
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
            run = wandb.init(**arguments, settings=wandb.Settings(**settings))
        except (ValueError, TypeError, wandb.errors.UsageError) as error:
            raise FatalError(f"wandb.init refuses its arguments: {error}") from error
        except wandb.errors.CommError as error:
            # An outage can give an AuthenticationError too, so only the server's own words count.
            if _REFUSED_RUN.search(str(error)) and "HTTP 5" not in str(error):
                raise FatalError(f"the server refuses the run: {error}") from error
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

    def log(self, result: records.Result, step: int) -> list[str]:
        """Log a result as row `step`, and return the names of its files.

        W&B drops a row whose own step goes back.
        """
        axis, position, values = result.as_reported()
        row: dict[str, Any] = {
            self._name(key): float(value) if isinstance(value, int) and value >> 63 > 0 else value
            for key, value in values.items()
            if value is not None
        }
        media = self._media(result, self._run.drop) if result.media else {}
        row |= media
        axis = self._name(axis)
        row.setdefault(axis, position)
        self._chart_against(axis, row)
        row |= {
            "_timestamp": result.time,
            "_runtime": max(0.0, result.time - self._run.info.started),
        }
        if media:  # The SDK names files after the step that it has reached, not the row's.
            self.wandb_run.log({}, step=step, commit=False)
        try:
            self.wandb_run.log(row, step=step, commit=True)
        except (ValueError, TypeError) as error:  # The SDK binds media only now.
            if not media:
                raise
            for key in result.media:
                self._run.drop(f"{key!r}: {explain(error)}")
            return self.log(replace(result, media={}), step)
        return self._file_names(media.values())

    def send_media(self, result: records.Result) -> list[str]:
        """Send the files of the row `result.step` again, and return their names."""
        media = self._media(result, lambda reason: None)  # That was counted with the row.
        for key, value in media.items():
            for item in _file_values(value):
                is_chart = item is getattr(value, "table", None)
                item.bind_to_run(self.wandb_run, f"{key}_table" if is_chart else key, result.step)
        return self._file_names(media.values())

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
            self._while_alive(artifact.wait)
        except ValueError as error:
            kind = BadValueError if _REFUSED_ARTIFACT.search(str(error)) else TransientError
            raise kind(str(error)) from error
        except Exception as error:
            # These come from reading the artifact back
            # afterwards, which we have no use for.
            if type(error).__name__ not in ("WandbApiFailedError", "CommError", "HTTPError"):
                raise

    def finish(self, exit_code: int, meanwhile: Callable[[], None] = lambda: None) -> None:
        self._while_alive(lambda: self.wandb_run.finish(exit_code=exit_code), meanwhile)
        try:
            wandb.teardown()  # The core writes the end of an offline file only now.
        except SystemExit as error:
            raise TransientError(f"wandb-core ended with exit code {error.code}") from None

    def _while_alive(
        self, call: Callable[[], object], meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Make a call that has no time limit, and that a dead core would never answer."""
        self.check_alive()
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        while not wait([outcome], timeout=1.0).done:
            try:
                self.check_alive()
            except TransientError:
                if not wait([outcome], timeout=1.0).done:  # Some SDKs end the core themselves.
                    raise
            meanwhile()
        outcome.result()

    def _file_names(self, values: Iterable[Any]) -> list[str]:
        described = [item.to_json(self.wandb_run) for v in values for item in _file_values(v)]
        layers = [
            *(x for d in described for k in ("masks", "boxes") for x in d.get(k, {}).values())
        ]
        return [each["path"] for each in described + layers if each.get("size") and "path" in each]

    def _media(self, result: records.Result, drop: Callable[[str], None]) -> dict[str, Any]:
        from ray_trackers.sinks.wandb.media import to_wandb

        row = {}
        for key, media in result.media.items():
            try:
                value = to_wandb(media, self._sink.image_kwargs, self._sink.video_kwargs)
                row[(self._table_name if media.kind == "table" else self._media_name)(key)] = value
            except BadValueError as error:
                drop(f"{key!r}: {error}")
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


def _file_values(value: Any) -> list[Any]:
    """Return the parts of a row's value that are files: a gallery's items, or a chart's table."""
    items = value if isinstance(value, list) else [getattr(value, "table", value)]
    return [item for item in items if hasattr(item, "bind_to_run")]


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
