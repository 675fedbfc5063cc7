"""The MLflow sink's options. `writer.py` does the logging, and alone needs the SDK."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_trackers.common.notices import Warnings
from ray_trackers.events.cleaning import as_text
from ray_trackers.sinks.api import (
    Links,
    Output,
    Record,
    RunInfo,
    Secret,
    Sink,
    Status,
    Upload,
    explain,
)
from ray_trackers.sinks.mlflow import defaults, own_store
from ray_trackers.sinks.mlflow.address import SQL_SCHEMES, Address, default_uri
from ray_trackers.sinks.mlflow.fields import MLflowSinkFields
from ray_trackers.sinks.mlflow.links import mlflow_links
from ray_trackers.sinks.mlflow.notebook import notebook_login
from ray_trackers.sinks.mlflow.preload import warm_up

_TOKEN_VARIABLE = "MLFLOW_TRACKING_TOKEN"
#: The options that `prepare` finds, and that are no arguments.
_FOUND = ("experiment_id", "artifact_location", "workspace", "artifact_root", "routing")


class MLflowSink(MLflowSinkFields):
    """Logs each run to MLflow, in batches.

    The workspace is that of `mlflow.set_workspace` or `MLFLOW_WORKSPACE`.

    Args:
        tracking_uri: Default: `mlflow.set_tracking_uri`, then `MLFLOW_TRACKING_URI`, then a
            SQLite file `mlflow.db` in a `Tracker`'s directory or the working directory.
        registry_uri: Default: `mlflow.set_registry_uri`, then `MLFLOW_REGISTRY_URI`.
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
    #: Whether `MLFLOW_EXPERIMENT_ID` counts. For a cluster-wide callback it may not.
    heeds_experiment_id = True
    #: What `describe` calls a store inside the run's directory. Only that has `artifact_location`.
    _store_name: str | None = None
    #: The defaults of the process that pickled the sink, or that made the journal.
    _defaults: Mapping[str, Any] | None = None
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
        self.experiment_id = None
        self.artifact_location = None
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
            "workspace": self.workspace,
            "artifact_root": self.artifact_root,
            "routing": self.routing,
            "store_name": self._store_name,
            **({"registry_uri": self.registry.public} if self.registry else {}),
        }

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sink:
        sink = cls(**{k: v for k, v in options.items() if k not in (*_FOUND, "store_name")})
        vars(sink).update({name: options.get(name) for name in _FOUND})
        sink._resolved = True  # Whoever runs `sync` may have other variables set.
        if sink.artifact_location:
            sink._store_name = options.get("store_name") or str(sink.address)
        if "workspace" in options:
            sink._defaults = {}
        elif sink.address:  # An older journal, which leaves the rest to the environment.
            sink.artifact_root = defaults.beside_store(sink.address.public)
        return sink

    def describe(self) -> str:
        experiment = f"id {self.experiment_id}" if self.experiment_id else self.experiment_name
        store = self._store_name or self.address or "(default)"
        return f"mlflow {store}" + (f" ({experiment})" if experiment else "")

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        return mlflow_links(self.options(), state, place)

    def prepare(self, directory: Path | None) -> None:
        self.tags = {as_text(key): as_text(value) for key, value in (self.tags or {}).items()}
        found = self._defaults = self._choose_defaults()
        self.address = self.address or found.get(defaults.TRACKING)
        if self.address is None and directory is not None:
            self._store_name = own_store.store_name(directory)
            self._keep_store_in(directory)
        self.address = (self.address or Address(default_uri(None))).restored(defaults.TRACKING)
        self.workspace = self.workspace or found.get(defaults.WORKSPACE)
        self.registry = self.registry or found.get(defaults.REGISTRY)
        if self.registry is not None:
            with contextlib.suppress(ValueError):  # It is missed only if a model is registered.
                self.registry = self.registry.restored(defaults.REGISTRY)
        if self.token.lost and not os.environ.get(_TOKEN_VARIABLE):
            raise ValueError(f"MLflow's tracking_token is never stored. Set {_TOKEN_VARIABLE}.")
        try:
            self._notebook_login = notebook_login(self.address.whole)
        except Exception as error:  # The logging process may find a login of its own.
            Warnings()(f"cannot pass on the notebook's Databricks login: {explain(error)}")
        if self.artifact_root is None and self.address.public.startswith(SQL_SCHEMES):
            self.artifact_root = defaults.default_artifact_root(self.address.public)
        if not self._resolved:
            here = defaults.routing_variables(os.environ | self._login_variables())
            self.routing = {**here, **(self.routing or {})}
            if self.heeds_experiment_id:
                self.experiment_id = found.get(defaults.EXPERIMENT_ID)
            if self.experiment_id and self.experiment_name:  # `mlflow run` sets it, for one.
                Warnings()(
                    f"MLFLOW_EXPERIMENT_ID is set, so if an experiment has the id "
                    f"{self.experiment_id}, runs go there and not to {self.experiment_name!r}"
                )
            self.experiment_name = self.experiment_name or found.get(defaults.EXPERIMENT_NAME)

    def __getstate__(self) -> dict[str, Any]:
        """Take the defaults along: `Tuner.restore` unpickles a sink that is not yet prepared."""
        if self._defaults is not None or self._resolved:
            return vars(self)
        found = defaults.current_defaults(with_tracking_uri=self.address is None)
        return vars(self) | {"_defaults": found, "routing": defaults.routing_variables(os.environ)}

    def _choose_defaults(self) -> Mapping[str, Any]:
        """Return those that the sink came with, unless the user now names another store."""
        if self._resolved and self._defaults is not None:
            return self._defaults
        stored, now = self._defaults, defaults.current_defaults(with_tracking_uri=not self.address)
        changed = {name for name in now if str(now[name]) != str((stored or {}).get(name))}
        if stored is None or defaults.TRACKING in changed:
            self.routing = None
            return now
        for name in sorted(changed):
            Warnings()(f"{name} is ignored: runs go where they did when the sweep was set up")
        return stored

    def _keep_store_in(self, directory: Path) -> None:
        self.address = Address(default_uri(directory))
        self.artifact_root = self.artifact_location = (directory / own_store.ARTIFACTS).as_uri()

    def _login_variables(self) -> dict[str, str]:
        return {
            k: v if isinstance(v, str) else v.value or "" for k, v in self._notebook_login.items()
        }

    def is_exclusive(self) -> bool:
        # MLflow takes a token from the environment alone.
        return self.token.value is not None or str(self.address).startswith("arn:")

    def keeps_files(self) -> bool:
        return True

    def warm_up(self) -> None:
        warm_up(self.address.public if self.address else None)

    def open(self) -> None:
        from ray_trackers.sinks.mlflow.writer import RunWriter

        if self.token.value:
            os.environ[_TOKEN_VARIABLE] = self.token.value
        os.environ.update(self._login_variables())
        if self.artifact_location:
            self._keep_store_in(self.run.directory)
        defaults.check_routing(str(self.address), self.routing)
        self._writer = RunWriter(self)

    def write_lock(self) -> contextlib.AbstractContextManager[object]:
        return self._writer.queue.turn()

    def write(self, batch: Sequence[Record]) -> None:
        self._writer.write(batch)

    def uploads(self, record: Record) -> Iterable[Upload]:
        return self._writer.uploads(record)

    def close(self, status: Status | None) -> None:
        if status is not None:
            self._writer.end(status)
