"""Getting each row into W&B exactly once, although nothing is durable when `log` returns."""

from __future__ import annotations

import os
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_trackers.events import records
from ray_trackers.events.records import Record, Status
from ray_trackers.sinks.base import FatalError, TransientError
from ray_trackers.sinks.wandb.client import Client, kill_core
from ray_trackers.sinks.wandb.server import LastRow, Server

if TYPE_CHECKING:
    from ray_trackers.sinks.wandb.sink import WandbSink

# W&B has no state for a run that goes on later. Resuming sets it running again.
_EXIT_CODES = {None: 0, "finished": 0, "failed": 1, "interrupted": 255}
_NOTHING = -1

_ASK_SECONDS = 3.0
#: Rows that a reachable server has not got after this long are taken as lost, and sent again.
_OVERDUE_SECONDS = 60.0
_SETTLE_SECONDS = 8.0
#: An offline folder is finished after this much, so that the snapshots in it can go.
_FOLDER_BYTES = 256 << 20


class _Writer(ABC):
    _client: Client

    def __init__(self, sink: WandbSink) -> None:
        self._sink, self._run, self._state = sink, sink.run, sink.run.state
        self._run_id = str(sink.init.get("id", sink.run.info.id))
        self._last_result = 0

    def write(self, batch: Sequence[Record]) -> None:
        self._client.check_alive()
        config: dict[str, Any] = {}
        summary: dict[str, Any] = {}
        for record in batch:
            match record:
                case records.Result():
                    self._log(record)
                    self._last_result = record.number
                case records.Artifact():
                    self._upload(record)
                case records.Config():
                    config |= record.added
                case records.Tags():
                    config |= record.values
                case records.Summary():
                    summary |= record.values
                case records.Failure():
                    summary["error"] = record.traceback[-4000:]
                    name = (
                        "error.txt" if record.attempt == 1 else f"error-{int(record.attempt)}.txt"
                    )
                    self._client.attach_text(name, record.traceback)
        self._client.update(config, summary)
        # The cursor follows rows alone, so these are kept, and sent again on each open.
        self._state.setdefault("config", {}).update(config)
        self._state.setdefault("summary", {}).update(summary)

    def abort(self) -> None:
        kill_core()

    def _start(self, resume: object) -> None:
        self._client = Client(self._sink, resume)
        self._client.update(self._state.get("config", {}), self._state.get("summary", {}))

    @abstractmethod
    def _log(self, result: records.Result) -> None: ...

    @abstractmethod
    def _upload(self, artifact: records.Artifact) -> None: ...


class OnlineWriter(_Writer):
    """Asks the server for its last row: a replay skips up to there, and the cursor follows it."""

    def open(self) -> None:
        sink = self._sink
        insecure = sink.settings.get("insecure_disable_ssl") or (
            os.environ.get("WANDB_INSECURE_DISABLE_SSL", "").lower() in ("1", "true")
        )
        # A login by identity token has no key to ask with, so `finish` has to be believed.
        key = sink.key.value
        self._server = Server(sink.base_url, key, not insecure) if key else None
        self._held = self._at_open = self._ask()
        self._asked_at = self._moved_at = time.monotonic()
        self._last_step = 0
        self._start("allow" if self._run.resumed else self._sink.init.get("resume") or "allow")
        self._state["entity"] = self._client.wandb_run.entity
        self._run.save_state()

    def confirmed(self) -> int | None:
        self._client.check_alive()
        if self._server is None:
            return _NOTHING
        now = time.monotonic()
        if self._held.step >= self._last_step:
            self._moved_at = now
            return None
        if now - self._asked_at >= _ASK_SECONDS:
            before, self._held, self._asked_at = self._held, self._ask(), now
            if self._held.step > before.step:
                self._moved_at = now
            elif now - self._moved_at > _OVERDUE_SECONDS:
                raise TransientError("the server has stopped taking rows")
        return self._held.step - int(self._state.get("shift", 0))

    def close(self, status: Status | None) -> None:
        # Asked first, because with the server down `finish` would wait without limit.
        arrived = self._rows_arrive()
        self._client.finish(_EXIT_CODES[status])
        if self._server:
            self._server.check_key()
        if not (arrived or self._rows_arrive()):
            raise TransientError("the run was finished, but the server lacks its last rows")

    def _rows_arrive(self) -> bool:
        deadline = time.monotonic() + _SETTLE_SECONDS
        while self._server and self._ask().step < self._last_step:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.3)
        return True

    def _log(self, result: records.Result) -> None:
        step = result.number + self._state.get("shift", 0)
        if step <= self._at_open.step:
            if result.time <= self._at_open.time + 1e-4 or not self._at_open.time:
                return
            # Newer than the server's last row, so no replay: the run has rows that this
            # journal never had, or lost. Carry on after them.
            step = self._at_open.step + 1
            self._state["shift"] = step - result.number
            self._run.save_state()
        if self._held.step >= self._last_step:
            self._moved_at = time.monotonic()
        self._client.log(result, step)
        self._last_step = step

    def _upload(self, artifact: records.Artifact) -> None:
        if artifact.number > self._state.get("artifact", 0):
            self._ask()
            self._client.upload(artifact)
            self._state["artifact"] = artifact.number
            self._run.save_state()

    def _ask(self) -> LastRow:
        if self._server is None:
            return LastRow()
        entity = self._state.get("entity") or self._sink.init.get("entity")
        row = self._server.last_row(entity, str(self._sink.project), self._run_id)
        if row is None and "entity" in self._state:
            raise FatalError(f"the run {self._run.info.name!r} was deleted")
        return row or LastRow()


class OfflineWriter(_Writer):
    """Counts a folder as held once it is finished. An unfinished one is deleted and redone."""

    def open(self) -> None:
        self._discard_unfinished()
        # Older SDKs name the folder by the second, and would write over the previous one.
        time.sleep(max(0.0, min(1.0, self._state.get("opened", 0) + 1 - time.time())))
        self._state["finished_folders"] = sorted(folder.name for folder in self._folders())
        self._run.save_state()
        self._start(None)
        self._state["opened"] = int(time.time())
        self._artifact_bytes = 0
        self._between_folders = False

    def write(self, batch: Sequence[Record]) -> None:
        if self._between_folders:
            self.open()
        super().write(batch)

    def confirmed(self) -> int | None:
        if not self._between_folders:
            self._client.check_alive()
            if self._artifact_bytes < _FOLDER_BYTES:
                return _NOTHING
            self.close(None)
        return None

    def close(self, status: Status | None) -> None:
        if self._between_folders:
            if status is None:
                return
            self.open()
        self._client.finish(_EXIT_CODES[status])
        del self._state["finished_folders"]  # Saved together with the cursor that passes it.
        self._between_folders = True

    def _log(self, result: records.Result) -> None:
        self._client.log(result, result.number)

    def _upload(self, artifact: records.Artifact) -> None:
        self._client.log_artifact(artifact, copy=True)
        self._artifact_bytes += artifact.size_bytes

    def _folders(self) -> list[Path]:
        root = Path(self._sink.init.get("dir") or self._run.directory)
        name = re.compile(rf"offline-run-\d+_\d+-{re.escape(self._run_id)}(-\d)?")
        return [path for path in root.glob("*wandb/offline-run-*") if name.fullmatch(path.name)]

    def _discard_unfinished(self) -> None:
        finished = self._state.get("finished_folders")
        if finished is None:
            return
        for folder in self._folders():
            if folder.name not in finished:
                shutil.rmtree(folder)
