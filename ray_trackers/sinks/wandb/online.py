"""Getting each row and file to a W&B server once. The SDK's `log` only queues them."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ray_trackers.common.secrets import redact_uri
from ray_trackers.events import records
from ray_trackers.sinks.api import FatalError, Receipt, Record, Status, TransientError, Upload
from ray_trackers.sinks.wandb.client import Client
from ray_trackers.sinks.wandb.models import settle_aliases
from ray_trackers.sinks.wandb.rows import Rows
from ray_trackers.sinks.wandb.run_files import RunFiles
from ray_trackers.sinks.wandb.server import ArtifactVersion, LastRow, Server, UnknownQueryError
from ray_trackers.sinks.wandb.stop_button import stop_settings
from ray_trackers.sinks.wandb.writer import EXIT_CODES, NOTHING, Writer

#: Opening an ended run shows it as running, so a failed upload reopens it this seldom.
_REOPEN_SECONDS = 60.0
#: We retry uploads ourselves, and report why. The core would retry in silence for 15 minutes.
_FEW_FILE_RETRIES = {
    "x_file_transfer_retry_max": 2,
    "x_file_transfer_retry_wait_min_seconds": 0.3,
    "x_file_transfer_retry_wait_max_seconds": 1.0,
}


class OnlineWriter(Writer):
    """Asks the server for its last row: a replay skips up to there, and the cursor follows it."""

    #: When and why an upload of this process last failed.
    _upload_failed_at, _upload_error = float("-inf"), ""

    def open(self) -> None:
        """Set up, but leave `wandb.init` until there is something to send."""
        sink = self._sink
        self._starting = threading.Lock()
        self._at_open = LastRow()
        self._is_started = self._is_aborted = False
        # A login by identity token has no key to ask with, so the SDK has to be believed.
        self._can_ask = bool(sink.key.value)
        self._server = server = Server(
            sink.base_url, sink.key.value or "", sink.settings, self._run.warn
        )
        self._rows = Rows(server, self._run, self._address)
        self._files = RunFiles(lambda names: server.files_held(self._address(), names))

    def write(self, batch: Sequence[Record]) -> None:
        self._started()
        self._steps = {r.number: self._step_of(r) for r in batch if isinstance(r, records.Result)}
        if (last := max(self._steps.values(), default=0)) > self._at_open.step:
            self._rows.note_sending(last)
        super().write(batch)

    def uploads(self, record: Record) -> Iterator[Upload]:
        if isinstance(record, records.Artifact):
            yield record.name, functools.partial(self._send_artifact, record)
        elif isinstance(record, records.Result):
            yield ", ".join(record.media), functools.partial(self._see_to_media, record)

    def confirmed(self) -> int | None:
        rows = self._rows
        if self._is_started:
            self._client.core.check_alive()
        if not self._can_ask:
            return NOTHING
        if not rows.are_held:
            rows.ask_aside()
        return None if rows.are_held else rows.held.step - int(self._state.get("shift", 0))

    def close(self, status: Status | None) -> None:
        code, rows = EXIT_CODES[status], self._rows
        if not self._is_started and (status is None or self._state.get("exit_code") == code):
            return
        client = self._started()
        tables = self._complete_tables() if status else []
        self._files.note_sending(client.wandb_run.dir, tables)
        client.finish(code, self._look_at_rows)
        if self._can_ask:
            if rows.are_held:
                with contextlib.suppress(TransientError):  # `finish` hides a refused key.
                    self._server.check_key()
            elif not rows.wait_for(rows.sent, since=time.time()):
                self._fail_for_lack_of_rows()
            if not self._files.are_held(tables):
                raise TransientError("the server's storage did not take a table")
        self._state["exit_code"] = code

    def abort(self) -> None:
        self._is_aborted = True
        super().abort()

    def _started(self) -> Client:
        with self._starting:
            if self._is_aborted:
                raise TransientError("wandb-core was started again")
            if not self._is_started:
                if self._can_ask:
                    self._rows.settle()
                    self._at_open = self._rows.held
                    self._count_log_lines()
                if self._state.pop("exit_code", None) is not None:
                    self._run.save_state()
                resume = None if self._run.resumed else self._sink.init.get("resume")
                retries = _FEW_FILE_RETRIES if self._can_ask else {}
                self._start(resume or "allow", retries | stop_settings(self._run))
                self._state["entity"] = self._client.wandb_run.entity
                self._state["url"] = self._page()
                self._state.setdefault("created", time.time())
                self._run.save_state()
                self._is_started = True
                if self._can_ask:
                    self._rows.look_for_run()
        return self._client

    def _count_log_lines(self) -> None:
        """Note how many of our output's lines the server has. An existing run may have others."""
        state, lines = self._state, self._rows.log_lines
        if lines and not self._run.resumed:
            state["others_lines"] = lines
        if lines or "output_lines" in state:
            state["output_lines"] = max(0, lines - state.get("others_lines", 0))

    def _page(self) -> str:
        """Return the run's URL without its query, in which an anonymous run has its key."""
        return redact_uri(str(self._client.wandb_run.url or "").partition("?")[0])

    def _address(self) -> dict[str, Any]:
        entity = self._state.get("entity") or self._sink.init.get("entity")
        return {"entity": entity, "project": str(self._sink.project), "name": self._run_id}

    def _step_of(self, result: records.Result) -> int:
        step, held = result.number + int(self._state.get("shift", 0)), self._at_open
        if step <= held.step and held.time and result.time > held.time + 1e-4:
            # Newer than the server's last row, so no replay: the run has rows that this
            # journal never had, or lost. Carry on after them.
            step = held.step + 1
            self._state["shift"] = step - result.number
        return step

    def _log(self, result: records.Result) -> None:
        step, names = self._steps[result.number], []
        if step > self._at_open.step:
            names = self._client.log(result, step)
            if not names:
                return
        # A row that the server has may still lack its files, whose names only the SDK knows.
        if result.media and not result.appends_rows and self._can_ask:
            self._files.note_sending(self._client.wandb_run.dir, names)
            self._sink.upload_later(replace(result, step=step, values=dict.fromkeys(names)))

    def _alert(self, alert: records.Alert) -> None:
        if self._run.unsent([alert]):
            super()._alert(alert)
            self._run.mark_sent(alert.line)

    def _upload(self, artifact: records.Artifact) -> None:
        # A version 1 cursor notes there which artifact past it was uploaded.
        if artifact.number > self._state.get("artifact", 0):
            self._sink.upload_later(artifact)

    def _send_artifact(self, artifact: records.Artifact) -> Receipt | None:
        with self._sending() as client:
            receipt = None
            if artifact.source == records.REGISTERED_MODEL:
                artifact, receipt = settle_aliases(artifact, self._holder_of)
            client.upload(artifact)
            return receipt

    def _holder_of(self, model: str, alias: str) -> ArtifactVersion | None:
        if not self._can_ask:
            raise UnknownQueryError("a login by identity token has no key to ask with")
        name = self._client.artifact_name(model)
        return self._server.artifact(self._address(), f"{name}:{alias}")

    def _see_to_media(self, result: records.Result) -> None:
        """Wait for a row's media files, and send them again if the server lacks them.

        In `result`, `step` is the row's, and the keys of `values` are the files' names, if known.
        """
        if result.step <= self._rows.sent:  # Files show no sooner than their row.
            self._rows.wait_for(result.step, since=self._state["sent"]["at"])
        if result.values and self._files.are_held(result.values):
            return
        with self._sending() as client:  # Only a file that fails again says that storage is down.
            names = client.send_media(result)
            self._files.note_sending(client.wandb_run.dir, names)
            if not self._files.are_held(names):
                raise TransientError("the server's storage did not take a media file")

    @contextlib.contextmanager
    def _sending(self) -> Iterator[Client]:
        is_resting = time.monotonic() < OnlineWriter._upload_failed_at + _REOPEN_SECONDS
        if is_resting and "exit_code" in self._state:
            raise TransientError(OnlineWriter._upload_error)
        client = self._started()
        try:
            yield client
        except TransientError as error:
            OnlineWriter._upload_failed_at, OnlineWriter._upload_error = (
                time.monotonic(),
                str(error),
            )
            raise

    def _look_at_rows(self) -> None:
        """Ask the server while the core finishes, to notice progress, an outage or a bad key."""
        if self._can_ask and self._server.is_ready:
            self._rows.try_asking()

    def _fail_for_lack_of_rows(self) -> None:
        reason = "the run was finished, but the server lacks its last rows"
        if self._state.pop("lacking_after", None) == self._rows.held.step:
            raise FatalError(f"{reason}, also after they were sent again")
        self._state["lacking_after"] = self._rows.held.step
        self._run.save_state()
        raise TransientError(reason)
