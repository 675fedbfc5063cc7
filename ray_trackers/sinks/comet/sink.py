"""The Comet sink's options. The other modules do the logging, and alone need the SDK."""

from __future__ import annotations

import importlib.util
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_trackers.sinks.api import (
    Alert,
    ChartRule,
    Links,
    Output,
    Record,
    RunInfo,
    Secret,
    Sink,
    Status,
    check_directory,
    check_names,
    public_url,
)

#: What Comet gathers by itself is off unless asked for. It includes cloud metadata.
_GATHERED = (
    *("auto_log_co2", "log_env_cpu", "log_env_details", "log_env_disk", "log_env_gpu"),
    *("log_env_host", "log_env_network", "log_git_metadata"),
)
#: These would describe the logging process and not the user's script, so they stay off.
_OF_THE_PROCESS = ("auto_output_logging", "log_code", "log_git_patch", "parse_args")
_PASSED_ON = (*_GATHERED, "disabled", "distributed_node_identifier")
#: These steer Comet's hooks in a framework or its optimizer, and a logging process has neither.
_IDLE = (
    *("auto_metric_logging", "auto_metric_step_rate", "auto_param_logging", "auto_weight_logging"),
    *("auto_histogram_activation_logging", "auto_histogram_epoch_rate", "log_graph"),
    *("auto_histogram_gradient_logging", "auto_histogram_tensorboard_logging", "optimizer_data"),
    *("auto_histogram_weight_logging", "display_summary", "display_summary_level"),
)
#: The others can make Comet upload files, so a journal, which may come from anyone, has only these.
_JOURNALLED = ("online", "tags", "project_name", "workspace", "offline_directory", "experiment_key")
ARGUMENTS = (*_JOURNALLED, "api_key", *_PASSED_ON, *_OF_THE_PROCESS, *_IDLE)
#: Where the SDK looks for a key, after the environment.
_KEY_FILES = (".env", ".comet.config", "/content/drive/MyDrive/.comet.config", "~/.comet.config")
_VARIABLES = {
    "COMET_DISABLE_AUTO_LOGGING": "1",  # Or it would also log what the MLflow sink does.
    "COMET_ERROR_TRACKING_ENABLE": "false",  # These two report to Comet's makers.
    "COMET_INTERNAL_REPORTING": "false",
    # The journal sends again what was lost. So the SDK must not, nor keep a copy to upload.
    "COMET_FALLBACK_STREAMER_CONNECTION_CHECK_INTERVAL": str(10**9),
    "COMET_FALLBACK_STREAMER_FALLBACK_TO_OFFLINE_MIN_BACKEND_VERSION": "9999.0.0",
    # Points go in requests of their own, when the writer says so.
    "COMET_MESSAGE_BATCH_METRIC_INTERVAL": str(10**9),
    "COMET_LOGGING_PARAMETERS_IGNORE": "comet:curr_step",
}


class CometSink(Sink):
    """Logs each run to Comet as one experiment, online or offline.

    Args:
        online: False writes archives for `comet upload`.
        tags: Set on every experiment.
        api_key: Never stored. Default: `COMET_API_KEY`, then what `comet login` has saved.
        project_name: Default: `COMET_PROJECT_NAME`.
        workspace: Default: `COMET_WORKSPACE`.
        offline_directory: Default: `COMET_OFFLINE_DIRECTORY`, then `.cometml-runs`.
        experiment_key: For a run that is no trial: continue this experiment.
            Default: each run's own key.
        **experiment_kwargs: Any other argument of `comet_ml.Experiment`.
    """

    kind = "comet"
    newer_records = (Alert, ChartRule, Output)
    #: A journal has said where the runs belong, so this process's environment has no say.
    _is_from_journal = False

    def __init__(
        self,
        online: bool = True,
        tags: Iterable[str] | None = None,
        *,
        api_key: str | None = None,
        project_name: str | None = None,
        workspace: str | None = None,
        offline_directory: str | os.PathLike[str] | None = None,
        experiment_key: str | None = None,
        **experiment_kwargs: Any,
    ) -> None:
        check_names(experiment_kwargs, ARGUMENTS)
        if online not in (True, False):
            raise TypeError(f"online must be True or False, not {online!r}")
        self.online, self.key = online, Secret(api_key)
        self.tags = [tags] if isinstance(tags, str) else list(tags or ())
        self.project_name, self.workspace = project_name, workspace
        self.offline_directory = _absolute(offline_directory) if offline_directory else None
        self.experiment_key, self.experiment_kwargs = experiment_key, experiment_kwargs

    def options(self) -> dict[str, Any]:
        disabled = {"disabled": True} if self.experiment_kwargs.get("disabled") else {}
        return {name: getattr(self, name) for name in _JOURNALLED} | disabled

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sink:
        sink = cls(**{k: v for k, v in options.items() if k in (*_JOURNALLED, "disabled")})
        sink._is_from_journal = True
        return sink

    @classmethod
    def from_target(cls, target: str) -> Sink:
        place, offline, directory = target.partition(":")
        workspace, _, project = place.rpartition("/")
        return cls(
            not offline,
            project_name=project or None,
            workspace=workspace or None,
            offline_directory=directory,
        )

    def describe(self) -> str:
        name = "/".join(filter(None, [self.workspace, self.project_name])) or "(default project)"
        return f"comet {name}" + ("" if self.online else f" (offline in {self.offline_directory})")

    def _key_of(self, info: RunInfo) -> str:
        """A sweep's trials stay apart."""
        return self.experiment_key if self.experiment_key and info.kind != "trial" else info.key

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        key = self._key_of(info)
        if not self.online:
            command = f"comet upload {shlex.quote(str(self.offline_directory))}/*.zip"
            return Links(key, command=command, only_afterwards=True)
        if not state.get("url"):
            return Links(key, is_pending=True)
        page = public_url(state["url"])
        return Links(key, page, page.rpartition("/")[0])

    def prepare(self, directory: Path | None) -> None:
        if importlib.util.find_spec("comet_ml") is None:
            raise ValueError(
                "for Comet, install the extra ray_trackers[comet]: `pip install comet_ml`"
            )
        self.tags = [str(tag) for tag in self.tags or ()]
        if not self._is_from_journal:
            self.project_name = self.project_name or os.environ.get("COMET_PROJECT_NAME")
            self.workspace = self.workspace or os.environ.get("COMET_WORKSPACE")
        if (key := self.experiment_key) and not (key.isalnum() and 32 <= len(key) <= 50):
            raise ValueError(f"experiment_key must be 32 to 50 letters or digits, not {key!r}")
        if not self.online:
            default = os.environ.get("COMET_OFFLINE_DIRECTORY") or ".cometml-runs"
            self.offline_directory = self.offline_directory or _absolute(default)
            check_directory(self.offline_directory)
            return
        self.offline_directory = None
        self.key = Secret(self.key.value or os.environ.get("COMET_API_KEY"))
        files = [os.environ.get("COMET_CONFIG"), *_KEY_FILES]
        has_file = any(os.path.exists(_absolute(file)) for file in files if file)
        if not (self.key.value or has_file or self.experiment_kwargs.get("disabled")):
            raise ValueError(
                "Comet needs a key, and one passed as api_key is never stored: set COMET_API_KEY, "
                "run `comet login`, or pass online=False"
            )

    def is_exclusive(self) -> bool:
        return True  # A key names its server for the whole process.

    def keeps_files(self) -> bool:
        return not self.experiment_kwargs.get("disabled")

    def warm_up(self) -> None:
        os.environ.update(_VARIABLES)
        importlib.import_module("ray_trackers.sinks.comet.writer")

    def open(self) -> None:
        self.warm_up()  # A logging process gets the user's environment anew.
        from ray_trackers.sinks.comet.writer import OfflineCometWriter, OnlineCometWriter

        for name in filter(self.experiment_kwargs.get, _OF_THE_PROCESS):
            self.run.warn(f"Comet's {name} is ignored, as it would describe a logging process")
        asked = {name: v for name, v in self.experiment_kwargs.items() if name in _PASSED_ON and v}
        settings = dict.fromkeys((*_GATHERED, *_OF_THE_PROCESS), False) | asked
        settings["display_summary_level"] = 0
        arguments = {
            "experiment_key": self._key_of(self.run.info),
            "project_name": self.project_name,
            "workspace": self.workspace,
        }
        self._writer = (
            OnlineCometWriter(
                self.run, arguments | {"api_key": self.key.value}, settings, self.tags
            )
            if self.online
            else OfflineCometWriter(
                self.run, arguments, settings, self.tags, directory=str(self.offline_directory)
            )
        )

    def write(self, records: Sequence[Record]) -> None:
        self._writer.write(records)

    def confirmed(self) -> int | None:
        return self._writer.confirmed()

    def close(self, status: Status | None) -> None:
        self._writer.close(status)

    def abort(self) -> None:
        self._writer.abort()


def _absolute(path: str | os.PathLike[str]) -> str:
    return os.path.abspath(os.path.expanduser(path))
