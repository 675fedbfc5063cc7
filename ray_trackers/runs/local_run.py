"""The run behind a `Tracker`: its journal, its session, and its end."""

from __future__ import annotations

import atexit
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray_trackers.common.secrets import explain
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.flattening import Flat
from ray_trackers.events.options import clean_config
from ray_trackers.events.records import Scalar, Status
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal
from ray_trackers.recording.one_at_a_time import OneAtATime
from ray_trackers.recording.origin import find_origin
from ray_trackers.runs.host import RunHost, new_info
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.runs.settings import Settings
from ray_trackers.runs.storage import Storage
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sinks.shared.contract import Sink

JOURNAL_NAME = "tracker"

_open_runs: dict[Path, LocalRun] = {}


class LocalRun:
    """`name` is None if the user gave none."""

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
        cleaned = clean_config(config, selection, lambda *loss: dropped.append(loss))
        prepared = prepare_sinks(sinks, directory)
        self._directory, self._pid, self._closed = directory, os.getpid(), False
        self._in_turn = OneAtATime()
        self._expected: tuple[Status, str | None] = "finished", None
        self._earlier_error = getattr(sys, "last_value", None)
        journal = Journal.of(directory, JOURNAL_NAME)
        journal.info()  # A journal that cannot be opened raises before anything starts.
        if earlier := _open_runs.get(directory):  # Such as a notebook cell that is run again.
            earlier.close("interrupted")

        self._host = host = RunHost(prepared, settings)
        host.storage = Storage(directory)
        try:
            host.lock_own_run(journal, name, wait_seconds=3.0)
        except BaseException:
            host.session.stop()
            raise
        info = new_info(name or as_text(directory.name), config=cleaned, origin=find_origin())
        self._recorder = host.recorder(journal, info, settings.goals)
        self._run = HostedRun(host, self._recorder)
        host.open(self._recorder)
        self._run.hide_excluded(config)
        self._recorder.config(cleaned)
        for loss in dropped:
            self._recorder.drop(*loss)
        _open_runs[directory] = self
        atexit.register(self._close_at_exit)

    def result(self, flat: Flat, step: float | None, scope: str) -> None:
        def record() -> None:
            self._host.expectations.see(flat.values)
            at = self._recorder.next_step(scope) if step is None else step
            self._recorder.result(flat, at, scope=scope)

        self._write(record)

    def artifact(self, path: Path, name: str, type: str, aliases: list[str]) -> None:
        if not self._is_open():
            return
        target = self._recorder.new_snapshot()
        try:
            skip = attachments.own_output_filter(self._directory)
            size = attachments.tree_size(path, skip)
            self._host.budget.reserve(target, size)
            # Not a hard link: `torch.save` and its like write over the same file next time.
            attachments.snapshot(path, target, shutil.copyfile, skip)
        except (OSError, attachments.AttachmentError) as error:
            attachments.discard(target)
            self.drop(name, explain(error))
        else:
            self._write(lambda: self._recorder.file_artifact(target, name, type, aliases, size))

    def tags(self, values: dict[str, Scalar]) -> None:
        self._write(lambda: self._recorder.tags(values))

    def config(self, config: dict[str, Any]) -> None:
        self._write(lambda: self._recorder.config(config))

    def hide(self, texts: set[str]) -> None:
        self._recorder.scrubber.add(texts)

    def drop(self, key: str, cause: str) -> None:
        self._write(lambda: self._recorder.drop(key, cause))

    def flush(self, timeout: float | None) -> bool:
        if os.getpid() != self._pid or self._in_turn.is_interrupted:
            return False
        return self._host.session.flush(self._recorder.journal, timeout)

    def expect(self, status: Status, traceback: str | None = None) -> None:
        """Set how the run ends if `close` knows no better."""
        self._expected = status, traceback

    def close(self, status: Status | None, traceback: str | None = None) -> None:
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        ending = (status, traceback) if status else self._expected
        self._in_turn(lambda: self._end(*ending))

    def _write(self, task: Callable[[], None]) -> None:
        if self._is_open():
            self._in_turn(task)

    def _end(self, status: Status, traceback: str | None) -> None:
        _open_runs.pop(self._directory, None)
        atexit.unregister(self._close_at_exit)
        if traceback:
            self._recorder.failure(traceback)
        self._host.expectations.finish()
        self._run.end(status)
        self._host.unlock()
        self._host.finish(lambda: status == "interrupted")

    def _is_open(self) -> bool:
        if os.getpid() != self._pid:
            self._host.warn("a forked process cannot use its parent's Tracker; nothing is logged")
        elif self._closed:
            self._host.warn(f"the Tracker for {self._directory} is closed; nothing is logged")
        else:
            return True
        return False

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
