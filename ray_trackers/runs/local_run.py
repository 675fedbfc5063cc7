"""The run behind a `Tracker`: its journal, its session, and its end."""

from __future__ import annotations

import atexit
import os
import shutil
import signal
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from ray_trackers.alerts.monitor import Subject
from ray_trackers.channel import messages
from ray_trackers.channel.handle import Handle
from ray_trackers.channel.outlets import files_by_name
from ray_trackers.channel.protocol import Target
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.secrets import explain, redact
from ray_trackers.common.tracebacks import error_in
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import Status
from ray_trackers.events.scrubbing import scrubbed_config
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.one_at_a_time import OneAtATime
from ray_trackers.recording.origin import find_origin
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.copied_runs import start_anew_if_copied
from ray_trackers.runs.host import RunHost, new_info
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.settings import Settings
from ray_trackers.runs.storage import Storage
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sinks.shared.contract import Sink

JOURNAL_NAME = "tracker"

_open_runs: dict[Path, LocalRun] = {}


class LocalRun:
    """It is its own handle's outlet. `name` is None if the user gave none."""

    _error = ""

    def __init__(
        self,
        directory: Path,
        sinks: list[Sink],
        name: str | None,
        config: object,
        settings: Settings,
    ) -> None:
        dropped: list[tuple[str, str]] = []
        selection = settings.selection.for_config()
        cleaned = scrubbed_config(config, selection, lambda *loss: dropped.append(loss))
        self._directory, self._pid, self._closed = directory, os.getpid(), False
        self._in_turn = OneAtATime()
        self._when_ended: Callable[[], None] = lambda: None
        self._earlier_error = getattr(sys, "last_value", None)
        journal = Journal.of(directory, JOURNAL_NAME)
        start_anew_if_copied(journal, name)  # It raises on a journal that cannot be opened.
        self.sinks = prepare_sinks(sinks, directory)
        if earlier := _open_runs.get(directory):  # Such as a notebook cell that is run again.
            earlier.close("interrupted")

        self._host = host = RunHost(self.sinks, settings)
        host.storage = Storage(directory)
        try:
            host.lock(journal, wait_seconds=3.0)
        except BaseException:
            host.session.stop()
            raise
        info = new_info(name or as_text(directory.name), config=cleaned, origin=find_origin())
        self._recorder = host.recorder(journal, info, settings.goals)
        self._run = HostedRun(host, self._recorder)
        subject = Subject(self._recorder, "Run", "process", str(directory), ending=self._ending)
        host.monitor.start(subject, settings.alerts)
        host.open(self._recorder)
        self._run.hide_excluded(config)
        self._run.messages.config_chart.changed(self._recorder.config(cleaned))
        for loss in dropped:
            self._recorder.drop(*loss)
        self._inbox = host.listen(lambda run: self._run.messages)
        self.handle = Handle(self._recorder.history.info.id, host.kinds)
        self.handle.add(self, settings.includes, settings.excludes)
        _open_runs[directory] = self
        atexit.register(self._close_at_exit)

    @property
    def is_in_this_process(self) -> bool:
        return os.getpid() == self._pid

    @property
    def is_closed(self) -> bool:
        return self._closed

    @property
    def recorder(self) -> Recorder:
        return self._recorder

    def when_ended(self, call: Callable[[], None]) -> None:
        """Have `call` made at the run's end, in place of any before it."""
        self._when_ended = call

    def target(self) -> Target | None:
        return None if self._closed else self._host.target(self._recorder.history.info.goals)

    def result(self, flat: Flat, step: float | None, scope: str, is_partial: bool) -> None:
        self.send(messages.Logged(flat, step, scope, time.time(), is_partial))

    def send(self, message: messages.Message) -> None:
        if self._is_open():
            self._in_turn(lambda: self._run.messages.handle(message))

    def files(self, source: Path | Mapping[str, Path], artifact: messages.ArtifactInfo) -> None:
        if not self._is_open():
            return
        snapshot = self._recorder.new_snapshot()
        try:
            skip = attachments.own_output_filter(self._directory)
            files = files_by_name(source, skip) if isinstance(source, Path) else source
            self._host.budget.reserve(snapshot, size := sum(map(os.path.getsize, files.values())))
            for name, file in files.items():
                (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
                # Not a hard link: `torch.save` and its like write over the same file next time.
                shutil.copyfile(file, snapshot / name)
        except (OSError, attachments.AttachmentError) as error:
            attachments.discard(snapshot)
            self.send(messages.Dropped(artifact.name, explain(error)))
        else:
            self._in_turn(lambda: self._run.messages.add_artifact(snapshot, artifact, size))

    def flush(self, timeout: float | None) -> bool:
        if self._in_turn.is_interrupted:
            return False
        if not self._closed:
            self.send(messages.Committed())
        return self._host.session.flush(self._recorder.journal, timeout)

    def close(self, status: Status | None, traceback: str | None = None) -> None:
        if self._closed or not self.is_in_this_process:
            return
        try:
            self.handle.stop_following(limits.FOLLOW_SECONDS if status == "interrupted" else None)
        finally:  # Also after Ctrl-C.
            if not self._closed:
                self._closed = True
                self._in_turn(lambda: self._end(status, traceback))

    def _end(self, status: Status | None, traceback: str | None) -> None:
        _open_runs.pop(self._directory, None)
        atexit.unregister(self._close_at_exit)
        began, patience = time.monotonic(), limits.INTERRUPT_SECONDS
        if status != "interrupted":
            patience = max(patience, self._host.settings.upload_timeout)
        try:
            self._inbox.close(lambda: time.monotonic() > began + patience)
        except KeyboardInterrupt:
            self._finish("interrupted", None, began - limits.INTERRUPT_SECONDS)
            raise
        self._finish(*((status, traceback) if status else self._run.messages.expected), began)

    def _finish(self, status: Status, traceback: str | None, since: float) -> None:
        if traceback:
            self._recorder.failure(traceback)
            self._error = error_in(redact(traceback))
        self._host.expectations.finish()
        self._run.end(status)
        self._host.unlock()
        with guarded("MLflow's own calls may not reach its server", self._host.warn):
            self._when_ended()
        self._host.finish(lambda: status == "interrupted", since)

    def _ending(self) -> tuple[Status, list[str]]:
        lines = [self._error, *self._run.summing_up()]
        return self._recorder.history.status or "interrupted", [*filter(None, lines)]

    def _is_open(self) -> bool:
        if self._closed:
            self._host.warn(f"the Tracker for {self._directory} is closed; nothing is logged")
        return not self._closed

    def _close_at_exit(self) -> None:
        # Python keeps the exception that ended a script. At a prompt it is merely the last one.
        error = getattr(sys, "last_value", None)
        is_fatal = error is not self._earlier_error and not hasattr(sys, "ps1")
        self.close(*describe_failure(error if is_fatal else None))


def describe_failure(error: BaseException | None) -> tuple[Status | None, str | None]:
    """Return the status that `error` gives a run, if any, and a traceback if it failed."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return None, None
    if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
        error = error.__context__  # Lightning, for one, answers Ctrl-C with `sys.exit(1)`.
    # With these codes, a handler of SIGTERM exits: Ray's, and one that does as a shell would.
    is_ended = isinstance(error, SystemExit) and error.code in (
        signal.SIGTERM,
        128 + signal.SIGTERM,
    )
    if is_ended or isinstance(error, KeyboardInterrupt):
        return "interrupted", None
    return "failed", "".join(traceback.format_exception(error))
