"""The MLflow sink's options. `writer.py` does the logging, and alone needs the SDK."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_trackers.common.notices import Warnings
from ray_trackers.common.secrets import Secret, explain
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import Output, Record, Status
from ray_trackers.sinks.mlflow.address import Address, configured_uri, default_uri
from ray_trackers.sinks.mlflow.notebook import notebook_login
from ray_trackers.sinks.mlflow.preload import warm_up
from ray_trackers.sinks.shared.contract import Sink, Upload

_TOKEN_VARIABLE = "MLFLOW_TRACKING_TOKEN"


class MLflowSink(Sink):
    """Logs each run to MLflow, in batches.

    Args:
        tracking_uri: Default: `mlflow.set_tracking_uri`, then `MLFLOW_TRACKING_URI`, then a
            SQLite file `mlflow.db` in a `Tracker`'s directory or the working directory.
        registry_uri: The model registry's URI.
        experiment_name: Created if need be. An existing `MLFLOW_EXPERIMENT_ID` comes first, as
            with Ray. Default: `MLFLOW_EXPERIMENT_NAME`, then the name of the Tune experiment.
        tags: Set on every run.
        tracking_token: Never stored. After a restore it comes from `MLFLOW_TRACKING_TOKEN`.
        save_artifact: Upload each trial's directory, checkpoints included, when it ends.
        log_params_on_trial_end: Log the last config as params, instead of the first.
        parent_run: True nests a sweep's trials under one run that records the best trial.
            A run id nests them under that run.
    """

    kind = "mlflow"
    newer_records = (Output,)
    _notebook_login: Mapping[str, Secret | str] = {}

    def __init__(
        self,
        tracking_uri: str | os.PathLike[str] | None = None,
        *,
        registry_uri: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        tracking_token: str | None = None,
        save_artifact: bool = False,
        log_params_on_trial_end: bool = False,
        parent_run: bool | str | None = False,
    ) -> None:
        if not isinstance(parent_run, bool | str | None):
            raise TypeError(f"parent_run must be True, False or a run id, not {parent_run!r}")
        if not isinstance(tags, Mapping | None):
            raise TypeError(f"tags must map names to values, not {tags!r}")
        self.address = Address(tracking_uri) if tracking_uri else None
        self.registry = Address(registry_uri) if registry_uri else None
        self.experiment_name = as_text(experiment_name) if experiment_name else None
        self.experiment_id: str | None = None
        self.artifact_location: str | None = None
        self.tags = dict(tags or {})
        self.token = Secret(tracking_token)
        self.log_params_on_trial_end = log_params_on_trial_end
        self.parent_run = parent_run or False
        self.wants_sweep = parent_run is True
        self.wants_trial_directory = save_artifact
        self._resolved = False

    def options(self) -> dict[str, Any]:
        return {
            "tracking_uri": self.address and self.address.public,
            "experiment_name": self.experiment_name,
            "experiment_id": self.experiment_id,
            "artifact_location": self.artifact_location,
            "tags": self.tags,
            "save_artifact": self.wants_trial_directory,
            "log_params_on_trial_end": self.log_params_on_trial_end,
            "parent_run": self.parent_run,
            **({"registry_uri": self.registry.public} if self.registry else {}),
        }

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sink:
        arguments = dict(options)
        found = arguments.pop("experiment_id", None), arguments.pop("artifact_location", None)
        sink = cls(**arguments)
        sink.experiment_id, sink.artifact_location = found
        sink._resolved = True  # Whoever runs `sync` may have other variables set.
        return sink

    def describe(self) -> str:
        experiment = f"id {self.experiment_id}" if self.experiment_id else self.experiment_name
        return f"mlflow {self.address or '(default)'}" + (f" ({experiment})" if experiment else "")

    def prepare(self, directory: Path | None) -> None:
        self.tags = {as_text(key): as_text(value) for key, value in (self.tags or {}).items()}
        if self.address is None:
            uri = configured_uri()
            self.address = Address(uri or default_uri(directory))
            if directory is not None and uri is None:
                self.artifact_location = (directory / "mlartifacts").as_uri()
        self.address = self.address.restored("MLFLOW_TRACKING_URI")
        if self.registry is not None:
            with contextlib.suppress(ValueError):  # It is missed only if a model is registered.
                self.registry = self.registry.restored("MLFLOW_REGISTRY_URI")
        if self.token.lost and not os.environ.get(_TOKEN_VARIABLE):
            raise ValueError(f"MLflow's tracking_token is never stored. Set {_TOKEN_VARIABLE}.")
        try:
            self._notebook_login = notebook_login(self.address.whole)
        except Exception as error:  # The logging process may find a login of its own.
            Warnings()(f"cannot pass on the notebook's Databricks login: {explain(error)}")
        if not self._resolved:
            self.experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID") or None
            if self.experiment_id and self.experiment_name:  # `mlflow run` sets it, for one.
                Warnings()(
                    f"MLFLOW_EXPERIMENT_ID is set, so if an experiment has the id "
                    f"{self.experiment_id}, runs go there and not to {self.experiment_name!r}"
                )
            self.experiment_name = self.experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")

    def is_exclusive(self) -> bool:
        # MLflow takes a token from the environment alone.
        return self.token.value is not None or str(self.address).startswith("arn:")

    def warm_up(self) -> None:
        warm_up(self.address.public if self.address else None)

    def open(self) -> None:
        from ray_trackers.sinks.mlflow.writer import RunWriter

        if self.token.value:
            os.environ[_TOKEN_VARIABLE] = self.token.value
        for name, value in self._notebook_login.items():
            os.environ[name] = value if isinstance(value, str) else value.value or ""
        self._writer = RunWriter(self)

    def write(self, batch: Sequence[Record]) -> None:
        self._writer.write(batch)

    def uploads(self, record: Record) -> Iterable[Upload]:
        return self._writer.files.uploads(record)

    def close(self, status: Status | None) -> None:
        if status is not None:
            self._writer.end(status)
