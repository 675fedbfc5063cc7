"""What each message from a handle does to its run."""

from __future__ import annotations

import itertools
import operator
import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_trackers.channel import messages
from ray_trackers.channel.protocol import Item
from ray_trackers.common.errors import describe
from ray_trackers.common.secrets import explain
from ray_trackers.events.flattening import Flat, flatten_config
from ray_trackers.events.records import (
    LOGGED_AXIS,
    LOGGED_MODEL,
    TENSORBOARD_AXIS,
    ChartRule,
    Status,
)
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import EncodedRow
from ray_trackers.recording.followed import record_events
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.config_chart import ConfigChart
from ray_trackers.runs.host import RunHost

#: In place of a sender's id, for a `Tracker`'s calls in the host's own process.
LOCAL = ""
_CUT_SHORT = "its sender stopped before all of it had come"
#: A config's tuples are journalled as lists.
_AS_LIST = str.maketrans("()", "[]", ",")


class MessageHandler:
    """Any thread may call it. What goes wrong with one message costs that message alone."""

    def __init__(
        self, recorder: Recorder, host: RunHost, refresh_config: Callable[[], None]
    ) -> None:
        self._recorder, self._host, self._refresh_config = recorder, host, refresh_config
        self.config_chart = ConfigChart(recorder, host)
        self._lock = threading.RLock()
        #: The artifacts that are arriving, with their snapshots; and each sender's partial row.
        self._transfers: dict[str, tuple[messages.TransferBegun, Path]] = {}
        self._partial_rows: dict[str, messages.Logged] = {}
        self._losses = 0
        #: How the run ends, unless its host knows better: a status, and a traceback.
        self.expected: tuple[Status, str | None] = "finished", None
        #: Gets a logged model's files and description, before delivery can delete the files.
        self.on_model: Callable[[Path, dict[str, Any]], None] = lambda snapshot, model: None

    def take(self, sender: str, items: list[Item]) -> bool:
        """Journal a sender's batch, and tell whether none of it was lost."""
        with self._lock:
            before = self._losses + self._recorder.failures
            for kind, alike in itertools.groupby(items, type):
                if kind is bytes:
                    for item in alike:
                        self._attempt(lambda data: self.handle(pickle.loads(data), sender), item)
                else:
                    for _, rows in itertools.groupby(alike, operator.itemgetter(2)):  # By scope.
                        self._attempt(self._add_rows, list(rows))
            return self._losses + self._recorder.failures == before

    def handle(self, message: messages.Message, sender: str = LOCAL) -> None:
        recorder = self._recorder
        with self._lock:
            match message:
                case messages.Logged():
                    self._log(message, sender)
                case messages.Followed():
                    self._add_events(message)
                case messages.Committed():
                    self._commit(sender)
                case messages.Appended(key, rows, scope, at):
                    recorder.rows(key, rows, scope, min(at, time.time()))
                case messages.Tagged(values):
                    recorder.tags(values)
                case messages.Configured(config, as_params):
                    self._refresh_config()
                    config = recorder.scrubber(config)
                    config = self._new_params(config) if as_params else config
                    self.config_chart.changed(recorder.config(config, is_update=True))
                case messages.Announced(keys):
                    if self._host.has_reports:
                        self._host.series_names.reserve(keys)
                case messages.Excluded(texts):
                    recorder.scrubber.add(texts)
                case messages.Summarised(values):
                    recorder.summary(values)
                case messages.Charted(name, options):
                    recorder.write(ChartRule(time=time.time(), name=name, options=options))
                case messages.Alerted(alert):
                    self._host.monitor.from_user(recorder, replace(alert, time=time.time()))
                case messages.Dropped(key, cause, count):
                    recorder.drop(key, cause, count)
                case messages.Expected(status, traceback):
                    self.expected = status, traceback
                case _:
                    try:
                        self._transfer(message)
                    except (OSError, attachments.AttachmentError) as error:
                        self._give_up(message.transfer, explain(error))

    def add_artifact(self, snapshot: Path, info: messages.ArtifactInfo, size_bytes: int) -> None:
        source, metadata = "file", info.metadata
        if info.logged_model:
            source, metadata = LOGGED_MODEL, {LOGGED_MODEL: info.logged_model}
            self.on_model(snapshot, info.logged_model)
        self._recorder.file_artifact(
            snapshot,
            info.name,
            info.type,
            info.aliases,
            size_bytes,
            folder=info.folder,
            metadata=metadata,
            source=source,
        )

    def finish(self) -> None:
        with self._lock:
            for sender in list(self._partial_rows):
                self._commit(sender)
            self.config_chart.write()
            for transfer in list(self._transfers):
                self._give_up(transfer, _CUT_SHORT)

    def _attempt(self, task: Callable[[Any], None], item: Any) -> None:
        try:
            task(item)
        except Exception as error:
            self._losses += 1
            count = len(item) if isinstance(item, list) else 1
            self._recorder.drop("log", f"its host cannot read it: {describe(error)}", count)

    def _add_rows(self, rows: list[EncodedRow]) -> None:
        rows = self._host.series_names.encoded(rows)
        if self._host.expectations.is_waiting:
            for *_, seen in rows:
                self._host.expectations.see(seen or {}, is_aside=self._host.has_reports)
        self._recorder.encoded_results(rows[0][2], rows)

    def _add_events(self, followed: messages.Followed) -> None:
        known, hparams = self._recorder.history.config, flatten_config(followed.hparams)
        self._recorder.config({key: value for key, value in hparams.items() if key not in known})
        named = self._host.series_names.named
        events = [
            each._replace(flat=named(each.flat, TENSORBOARD_AXIS)) for each in followed.events
        ]
        for event in events:
            self._host.expectations.see(event.flat.values, is_aside=self._host.has_reports)
        record_events(self._recorder, events, TENSORBOARD_AXIS, followed.scope)

    def _log(self, row: messages.Logged, sender: str) -> None:
        if (begun := self._partial_rows.get(sender)) and _continues(begun, row):
            flat = Flat(begun.flat.values | row.flat.values, begun.flat.media | row.flat.media)
            row = replace(row, flat=flat, step=begun.step if row.step is None else row.step)
        else:
            self._commit(sender)
        self._partial_rows[sender] = row
        if not row.is_partial:
            self._commit(sender)

    def _commit(self, sender: str) -> None:
        row = self._partial_rows.pop(sender, None)
        # In a plain loop, a row that `includes` has emptied still counts as a step.
        if row and (row.flat.values or row.flat.media or sender == LOCAL):
            flat = self._host.series_names.named(row.flat, LOGGED_AXIS)
            self._host.expectations.see(flat.values, is_aside=self._host.has_reports)
            at = min(row.time, time.time())  # Another node's clock may be ahead.
            self._recorder.result(flat, row.step, scope=row.scope, at=at)

    def _new_params(self, config: dict[str, Any]) -> dict[str, Any]:
        known, new = self._recorder.history.config, {}
        for key, value in flatten_config(config).items():
            if key not in known:
                new[key] = value
            elif str(value).translate(_AS_LIST) != str(known[key]).translate(_AS_LIST):
                self._recorder.drop(key, "a param keeps its first value")
        return new

    def _transfer(
        self, part: messages.TransferBegun | messages.Chunk | messages.TransferEnded
    ) -> None:
        if isinstance(part, messages.TransferBegun):
            self._transfers[part.transfer] = part, (snapshot := self._recorder.new_snapshot())
            self._host.budget.reserve(snapshot, part.size_bytes)
        elif part.transfer in self._transfers:  # Else it was given up, and counted.
            begun, snapshot = self._transfers[part.transfer]
            if isinstance(part, messages.Chunk):
                (file := snapshot / part.file).parent.mkdir(parents=True, exist_ok=True)
                with file.open("ab") as stream:
                    stream.write(part.data)
            elif part.error:
                self._give_up(part.transfer, part.error)
            else:
                del self._transfers[part.transfer]
                self.add_artifact(snapshot, begun.artifact, begun.size_bytes)

    def _give_up(self, transfer: str, cause: str) -> None:
        begun, snapshot = self._transfers.pop(transfer)
        attachments.discard(snapshot)
        self._losses += 1
        self._recorder.drop(begun.artifact.name, cause)


def _continues(begun: messages.Logged, row: messages.Logged) -> bool:
    """Tell whether two parts make one row, with no value written over."""
    steps = {begun.step, row.step} - {None}
    keys = [*row.flat.values, *row.flat.media]
    is_repeat = any(key in begun.flat.values or key in begun.flat.media for key in keys)
    return len(steps) < 2 and begun.scope == row.scope and not is_repeat
