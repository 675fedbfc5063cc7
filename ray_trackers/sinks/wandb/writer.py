"""What the online and the offline writer share: which call of the SDK each record becomes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ray_trackers.events import records
from ray_trackers.sinks.api import Record, Status, Upload
from ray_trackers.sinks.shared.growing_tables import due_tables
from ray_trackers.sinks.wandb.client import Client
from ray_trackers.sinks.wandb.core import kill_core
from ray_trackers.sinks.wandb.fields import WandbSinkFields
from ray_trackers.sinks.wandb.labels import run_id_of

# W&B has no state for a run that goes on later. Resuming sets it running again.
EXIT_CODES = {None: 0, "finished": 0, "failed": 1, "interrupted": 255}
#: For `confirmed`: no result is known to be held.
NOTHING = -1
_ALERT_LEVELS = {"info": "INFO", "warning": "WARN", "error": "ERROR"}


class Writer(ABC):
    _client: Client

    def __init__(self, sink: WandbSinkFields) -> None:
        self._sink, self._run, self._state = sink, sink.run, sink.run.state
        self._run_id = run_id_of(sink.init, sink.run.info)

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def confirmed(self) -> int | None: ...

    @abstractmethod
    def close(self, status: Status | None) -> None: ...

    def uploads(self, record: Record) -> Iterable[Upload]:
        return ()

    def write(self, batch: Sequence[Record]) -> None:
        self._client.core.check_alive()
        config: dict[str, Any] = {}
        summary: dict[str, Any] = {}
        for record in batch:
            match record:
                case records.Result():
                    self._log(record)
                case records.Artifact():
                    self._upload(record)
                case records.Config():
                    config |= self._in_place(record.added, config)
                case records.Tags():
                    config |= record.values
                case records.Summary():
                    summary |= record.values
                case records.ChartRule():
                    self._client.charts.add(record)
                case records.Alert(kind="wandb") if record.time >= self._sink.prepared_at:
                    self._alert(record)
                case records.Failure():
                    summary["error"] = record.traceback[-4000:]
                    name = (
                        "error.txt" if record.attempt == 1 else f"error-{int(record.attempt)}.txt"
                    )
                    self._client.attach_text(name, record.traceback)
        self._client.update(config, summary)
        due = due_tables(self._run, batch)
        if not any(isinstance(record, records.End) for record in batch):  # Else `close` follows.
            self._client.show_tables(due)
        if any(isinstance(record, records.Output) for record in batch):
            self._show_output()
        # The cursor follows rows alone, so these are kept, and sent again on each open.
        self._state.setdefault("config", {}).update(config)
        self._state.setdefault("summary", {}).update(summary)

    def abort(self) -> None:
        kill_core()

    def _start(self, resume: object, settings: Mapping[str, Any]) -> None:
        self._client = Client(self._sink, resume, settings)
        self._client.update(self._state.get("config", {}), self._state.get("summary", {}))
        if "output_lines" in self._state:  # The last core may have died with some of them.
            self._show_output()

    def _complete_tables(self) -> list[str]:
        """Send each table once more at the run's end: a core may have died with the last one."""
        tables = self._state.get("tables", {})
        return self._client.show_tables({key: table["rows"] for key, table in tables.items()})

    def _in_place(self, values: dict[str, Any], unsent: dict[str, Any]) -> dict[str, Any]:
        """Put each flat key where the first config has it, since W&B shows that one nested."""
        first = self._run.info.config
        known = first | self._state.get("config", {}) | unsent
        placed: dict[str, Any] = {}
        for key, value in values.items():
            top, _, rest = key.partition("/")
            is_nested = key not in first and isinstance(first.get(top), dict)
            inner = _replaced(known[top], rest, value) if is_nested else None
            placed |= {key: value} if inner is None else {top: inner}
            known |= placed
        return placed

    def _alert(self, alert: records.Alert) -> None:
        level = _ALERT_LEVELS[alert.level]
        self._client.wandb_run.alert(alert.title, alert.text, level, alert.wait_seconds)

    def _show_output(self) -> None:
        held = self._state.get("output_lines", 0)
        self._state["output_lines"] = self._client.show_output(self._run.output(), held)

    @abstractmethod
    def _log(self, result: records.Result) -> None: ...

    @abstractmethod
    def _upload(self, artifact: records.Artifact) -> None: ...


def _replaced(tree: object, key: str, value: object) -> dict[str, Any] | None:
    """Return a copy of `tree` with `value` at the flat `key`, or None if it has no such key."""
    if not isinstance(tree, dict):
        return None
    if key in tree:
        return tree | {key: value}
    top, _, rest = key.partition("/")
    inner = _replaced(tree.get(top), rest, value)
    return None if inner is None else tree | {top: inner}
