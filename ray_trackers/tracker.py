"""`Tracker`: one run of a plain training loop. It needs no Ray."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

from ray_trackers.channel.handle import Handle
from ray_trackers.channel.messages import ArtifactInfo
from ray_trackers.common import limits
from ray_trackers.common.files import check_directory
from ray_trackers.common.locations import is_uri, normalized, without_credentials
from ray_trackers.common.rank import current_rank
from ray_trackers.events.cleaning import as_number, as_text
from ray_trackers.events.records import Status
from ray_trackers.events.routing import is_trainables_result, split_result
from ray_trackers.events.selection import as_patterns
from ray_trackers.events.steps import as_step
from ray_trackers.runs.local_run import LocalRun, describe_failure
from ray_trackers.runs.settings import TRACKER_OPTIONS, Settings, takes_options
from ray_trackers.sinks import JsonlSink, Sink, TensorBoardSink
from ray_trackers.sinks.destinations import check_sinks

_Self = TypeVar("_Self", bound="Tracker")


class Tracker:
    """Logs one run to several trackers, without waiting for any of them.

    Opening the same directory again continues the run. On ranks above 0 it does nothing.
    A copy, in any Ray task, actor or child process, logs to the same run.
    A bad value loses only itself, with a warning; only a mistake in the call itself raises.

    Args:
        directory: The run's own directory, which holds its journal.
        sinks: Default: `JsonlSink()` and `TensorBoardSink()`.
        name: Default: the directory's name.
        config: A mapping, a dataclass, a namespace, a pydantic or attrs model, or the like.
        **options: `includes`, `excludes`, `goals`, `upload_timeout` and `alerts`, as for the
            callbacks.
    """

    #: Only the original has this, and so can end the run.
    _run: LocalRun | None = None
    _handle = Handle()
    _directory: Path | None = None
    _scope = ""

    @takes_options(TRACKER_OPTIONS)
    def __init__(
        self,
        directory: str | os.PathLike[str],
        sinks: Iterable[Sink] | None = None,
        name: str | None = None,
        config: object = None,
        **options: Any,
    ) -> None:
        chosen = check_sinks([JsonlSink(), TensorBoardSink()] if sinks is None else sinks)
        settings = Settings.from_options(options, TRACKER_OPTIONS)
        if is_uri(directory := normalized(directory)):
            raise ValueError(
                f"a Tracker keeps its journal in a local directory, not in "
                f"{without_credentials(directory)}. Pass that URI to JsonlSink or TensorBoardSink."
            )
        path = self._directory = Path(os.path.abspath(os.path.expanduser(directory)))
        if current_rank() > 0:
            return
        check_directory(path)
        given = {} if config is None else config
        self._run = LocalRun(path, chosen, as_text(name) if name else None, given, settings)
        self._handle = self._run.handle

    def log(self, values: Mapping[str, Any], step: float | None = None) -> None:
        """Log scalars and media. Nested keys become `a/b/c`.

        A `step` may have a fraction. The default is the scope's next whole number, from 0.
        The result of RLlib's `algo.train()` brings its own step, and its `config` is not charted.
        """
        if not isinstance(values, Mapping):
            raise TypeError(f"log takes a mapping such as {{'loss': 0.3}}, not {type(values)}")
        checked = None if step is None else as_step(as_number(step))
        if step is not None and checked is None:
            raise ValueError(
                f"step must be a number that fits a 64-bit integer, not {as_text(step)}"
            )
        if is_trainables_result(values):
            values, config, own_step = split_result(values)
            self.update_config({self._scope: config} if self._scope and config else config)
            checked = own_step if checked is None else checked
        self._handle.log(values, checked, self._scope)

    def log_rows(self, name: str, rows: object) -> None:
        """Append rows to the table `name`: a list of dicts, or anything else that `Table` takes.

        Rows may differ in their columns, and cells may hold media. It takes no step.
        """
        if not isinstance(name, str) or not name.strip("/"):
            raise ValueError(f"a table needs a name such as 'generations', not {name!r}")
        if self._handle:
            from ray_trackers.events.values import Table

            table = rows if isinstance(rows, Table) else Table(rows)
            self._handle.log_rows(name, table, self._scope)

    def scope(self: _Self, name: str) -> _Self:
        """Return a tracker for the same run whose keys start with `<name>/`."""
        if not isinstance(name, str) or not name.strip("/"):
            raise ValueError(f"a scope needs a name such as 'train', not {name!r}")
        scoped = object.__new__(type(self))
        vars(scoped).update(vars(self))
        scoped._scope = f"{self._scope}/{as_text(name).strip('/')}".lstrip("/")
        return scoped

    def log_artifact(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        type: str = "artifact",
        aliases: Iterable[str] | None = (),
    ) -> None:
        """Upload a file or a directory as it is now. Each call with one name is a new version."""
        names = list(map(as_text, as_patterns("aliases", aliases)))
        source = Path(os.path.abspath(os.path.expanduser(path)))
        artifact = ArtifactInfo(as_text(name or source.name), as_text(type), names)
        self._handle.log_files(source, artifact)

    def log_weights(self, model: Any, step: float | None = None) -> None:
        """Log statistics and histograms of a torch module's parameters and gradients."""
        if self._handle:
            from ray_trackers.events.weights import weight_values

            self.log(weight_values(model), step)

    def follow_tensorboard(self, directory: str | os.PathLike[str]) -> None:
        """Log what TensorBoard's event files under `directory` hold, now and while they grow.

        A key is the tag, after its file's sub-folder. The directory need not exist yet. `flush`
        and the run's end read the last events, and no event is logged twice.
        """
        if is_uri(directory := normalized(directory)):
            raise ValueError(
                f"follow_tensorboard reads a local directory, not {without_credentials(directory)}"
            )
        path = Path(os.path.abspath(os.path.expanduser(directory)))
        if os.path.isfile(path):
            raise ValueError(f"follow_tensorboard takes a directory, and {path} is a file")
        self._handle.follow(path, self._scope)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Set facts that are not charted: tags in MLflow, config in W&B."""
        self._handle.set_tags(tags)

    def update_config(self, config: object) -> None:
        """Add to the config. A value that changes is charted as `config/<key>`."""
        self._handle.update_config(config)

    def alert(self, title: str, text: str = "") -> None:
        """Tell a person: on the console, and at each URL of `alerts`.

        Further alerts with the same title are folded into one a minute.
        """
        self._handle.alert("user", title, text)

    def flush(self, timeout: float | None = limits.STALL_SECONDS) -> bool:
        """Wait up to `timeout` seconds until every sink was given all so far, and tell if so.

        Nothing depends on it: what was logged is in the journal already. In a copy, it waits
        until that is so.
        """
        return self._handle.flush(timeout)

    def close(self, status: Status | None = None) -> None:
        """End the run, and wait for delivery while it makes progress. A copy only flushes.

        The default is "finished", unless a framework's adapter saw its training end otherwise.
        """
        if status not in (None, "finished", "failed", "interrupted"):
            raise ValueError(f"status must be finished, failed or interrupted, not {status!r}")
        self._close(status)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(*describe_failure(error))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_run": None}

    def _close(self, status: Status | None, traceback: str | None = None) -> None:
        if self._run is None or not self._run.is_in_this_process:
            self._handle.flush()
        elif not self._scope:
            self._run.close(status, traceback)


def tracker_on(handle: Handle) -> Tracker:
    """Return a tracker for a run that is hosted elsewhere."""
    tracker = Tracker.__new__(Tracker)
    tracker._handle = handle
    return tracker
