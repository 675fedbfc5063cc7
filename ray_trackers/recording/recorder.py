"""Writes one run's journal. It runs in the user's process, so it neither waits nor raises."""

from __future__ import annotations

import contextlib
import json
import math
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.errors import log_traceback
from ray_trackers.common.secrets import Scrubber, explain
from ray_trackers.common.tracebacks import without_colours
from ray_trackers.events import records, steps
from ray_trackers.events.flattening import Flat, flatten_config
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.record import FIRST_ROW
from ray_trackers.events.records import Record, RunInfo, Scalar, Status
from ray_trackers.events.scrubbing import scrub, scrubbed_media
from ray_trackers.journal import attachments
from ray_trackers.journal.cleanup import discard_snapshot, expect_delivery
from ray_trackers.journal.lines import EncodedRow, Journal, result_line, to_json
from ray_trackers.ranking.rule import BEST, BEST_STEP, is_better
from ray_trackers.recording.health import Health
from ray_trackers.recording.journal_writer import JournalWriter
from ray_trackers.recording.media_files import Defer, store
from ray_trackers.recording.subscriber import Subscriber


class Recorder:
    """Starts the run in `journal` as `info`, or continues the one that is there.

    `fresh=False` says that destinations may know the run even if the journal is new.
    """

    #: Without sinks, nobody would ever take media and artifacts off the disk.
    takes_files = True

    def __init__(
        self, journal: Journal, info: RunInfo, subscriber: Subscriber, *, fresh: bool = True
    ) -> None:
        self.journal = journal
        self.scrubber = Scrubber()
        self.health = Health()
        self._subscriber = subscriber
        self._lock = threading.RLock()
        self._writer = JournalWriter(journal, info, subscriber, fresh)
        self.history, self.continued = self._writer.history, self._writer.continued

    @property
    def failures(self) -> int:
        """How often the journal could not be written."""
        return self._writer.failures

    def open(self, *, new_attempt: bool = True) -> None:
        attempt = max(1, self.history.attempt + new_attempt)
        destinations = [vars(each) for each in self._subscriber.destinations_of(self.history.info)]
        self.write(records.Open(time=time.time(), destinations=destinations, attempt=attempt))
        self.health.start()
        self._writer.announce(live=self.history.info.kind != "sweep")

    def result(
        self,
        flat: Flat,
        step: float | None,
        axis: str = "step",
        scope: str = "",
        *,
        at: float | None = None,
        defer: Defer | None = None,
        event_offsets: dict[str, int] | None = None,
    ) -> records.Result:
        with self._lock:
            history = self.history
            history.results += 1
            step = self.next_step(scope) if step is None else step
            step, axis = self._place(flat, step, axis, scope)
            # W&B tells a replay from a new row by its time, so that must never go back.
            now = max(time.time() if at is None else at, history.last_time)
            result = records.Result(
                time=now, number=history.results, step=step, axis=axis, scope=scope
            )
            result.values, result.event_offsets = flat.values, event_offsets or {}
            for index, (key, captured) in enumerate(flat.media.items() if self.takes_files else ()):
                self._attach(result, key, captured, f"{result.number}-{index}", defer)
            if not result.is_system:
                self.health.note(result.values, result.as_reported()[1])
            if not self.write(result):
                history.steps[axis, scope] = step  # The next result keeps its own step.
            elif history.info.goals:
                self.summary(
                    self._improvements(result.values, result.as_reported()[1]), step, at=now
                )
            return result

    def rows(self, key: str, rows: Captured, scope: str, at: float) -> None:
        """Append rows to a table, at the step that the scope has reached."""
        with self._lock:
            rows = replace(rows, meta=rows.meta | {FIRST_ROW: self.history.table_rows[key]})
            step = steps.last_step("step", scope, self.history.steps) or 0
            self.result(Flat(media={key: rows}), step, scope=scope, at=at)

    def encoded_results(self, scope: str, rows: list[EncodedRow]) -> None:
        """Like `result` for each of one scope's rows, at a tenth of the cost."""
        with self._lock:
            history, now = self.history, time.time()
            if not self._can_append_as_is(scope, rows):
                for at, step, _, values, _ in rows:
                    self.result(Flat(json.loads(values)), step, scope=scope, at=min(at, now))
                return
            lines, noted, scope_json = [], [], to_json(scope).encode()
            first, last_time = history.results + 1, history.last_time
            step = self.next_step(scope) - 1
            for number, (at, given, _, values, seen) in enumerate(rows, first):
                step = step + 1 if given is None else int(given)
                if at > last_time:  # Another node's clock may be ahead.
                    last_time = at if at < now else max(now, last_time)
                lines.append(result_line(last_time, number, step, scope_json, values))
                if seen:
                    noted.append((number, step, seen))
            history.results, history.last_time = first + len(rows) - 1, last_time
            history.steps["step", scope] = step
            kept = self._writer.append_lines(lines)
            improved: dict[str, Scalar] = {}
            # Only the goals of each row are decoded. Any other NaN shows if it lasts.
            is_odd = b"NaN" in (last := rows[-1][3]) or b"Infinity" in last
            for _, at_step, seen in [*noted, (0, step, json.loads(last) if is_odd else {})]:
                self.health.note(seen, at_step)
            for number, step, seen in noted:
                if number < first + kept and (better := self._improvements(seen, step, improved)):
                    improved, best_step = improved | better, step
            if improved:
                self.summary(improved, best_step, at=last_time)

    def summary(self, values: dict[str, Scalar], step: int = 0, *, at: float | None = None) -> None:
        if not values:
            return
        with self._lock:
            now = time.time() if at is None else at
            summary = records.Summary(time=now, step=step, values=values)
            if last := self.history.last_summary:
                summary.step = max(step, last.step)
            self.write(summary)

    def config(self, config: Mapping[str, Any], *, is_update: bool = False) -> list[str]:
        """Journal how a clean, nested config differs from the one known; return the changed keys.

        An update comes from the run's own code, and holds until the host's own value changes.
        """
        with self._lock:
            known, change = self.history.config, records.Config(time=time.time())
            known = known if is_update else known | self.history.overridden
            for key, value in flatten_config(config).items():
                if key not in known:
                    change.added[key] = value
                elif known[key] != value and repr(known[key]) != repr(value):  # NaN is NaN.
                    change.changed[key] = value
            if is_update:
                change.added |= change.changed
            if change.added or change.changed:
                self.write(change)
            return list(change.changed)

    def tags(self, values: Mapping[str, Scalar]) -> None:
        with self._lock:
            known, values = self.history.tags, self.scrubber(dict(values))
            # As text, in which 1, 1.0 and True differ, and NaN is NaN.
            if new := {k: v for k, v in values.items() if repr(known.get(k, ...)) != repr(v)}:
                self.write(records.Tags(time=time.time(), values=new))

    def new_snapshot(self) -> Path:
        """Return an unused path for the files of an artifact."""
        return self.journal.directory / attachments.SNAPSHOTS / uuid.uuid4().hex[:12]

    def next_step(self, scope: str) -> int:
        last = steps.last_step("step", scope, self.history.steps)
        return 0 if last is None else math.floor(last) + 1

    def file_artifact(
        self,
        snapshot: Path,
        name: str,
        type: str,
        aliases: list[str],
        size_bytes: int,
        *,
        folder: str | None = None,
        metadata: dict[str, Any] | None = None,
        source: str = "file",
    ) -> None:
        """Journal a snapshot as the next version of `name`, or as plain files in `folder`."""
        with self._lock:
            artifact = records.Artifact(
                time=time.time(),
                name=name,
                type=type,
                folder=f"{name}/v{self.history.versions[name]}",
                aliases=list(dict.fromkeys(["latest", *aliases])),
                size_bytes=size_bytes,
            )
            artifact.source, artifact.metadata = source, metadata or {}
            if folder is not None:
                artifact.folder, artifact.aliases = folder, aliases
            self.artifact(artifact, snapshot)

    def artifact(
        self, artifact: records.Artifact, snapshot: Path | None, *, keep: bool = False
    ) -> bool:
        """Journal an artifact whose files are in `snapshot`, and tell whether that worked.

        With `keep`, they stay there after delivery.
        """
        with self._lock:
            is_candidate = isinstance(artifact, records.Candidate)
            replaced = self.history.candidate if is_candidate else None
            artifact.number = self.history.artifacts + 1
            if snapshot:
                artifact.path = snapshot.relative_to(self.journal.directory).as_posix()
                owed = [destination.id for destination in self._subscriber.destinations]
                with contextlib.suppress(OSError):
                    number = None if is_candidate else artifact.number
                    expect_delivery(snapshot, number, None if keep else owed)
            is_written = self.takes_files and self.write(artifact)
        needless = replaced if is_written else artifact
        if needless and needless.path:
            with contextlib.suppress(attachments.AttachmentError):
                discard_snapshot(attachments.locate(self.journal, needless.path))
        return is_written

    def failure(self, traceback: str) -> None:
        traceback = without_colours(traceback)  # Ray colours the errors of its tasks.
        text = traceback[-limits.MAX_TEXT_CHARACTERS :].encode("utf-8", "backslashreplace").decode()
        self.write(records.Failure(time=time.time(), attempt=self.history.attempt, traceback=text))

    def drop(self, key: str, cause: str, count: int = 1) -> None:
        """Count a value that will never reach the journal."""
        reason = f"{key!r}: {cause}"
        self._subscriber.warn(f"dropped {reason}")
        self.write(records.Loss(time=time.time(), reason=reason, count=count))

    def close_file(self) -> None:
        with self._lock:
            self.journal.close()

    def pause(self) -> None:
        """Let go of the journal's file and of the logging process. The run goes on later."""
        with self._lock:
            self.journal.close()
            self.health.is_live = False
            self._writer.announce(live=False)

    def end(self, status: Status, at: float | None = None) -> None:
        with self._lock:
            self.write(*self.history.ending(status, time.time() if at is None else at))
            self.history.status = status  # Also if the disk is full: nothing more will come.
            self._writer.report_losses()
            self.pause()

    def write(self, *entries: Record) -> bool:
        """Append records, and tell whether that worked."""
        with self._lock:
            for entry in entries:
                scrub(entry, self.scrubber)
            return self._writer.append(*entries)

    def _place(self, flat: Flat, step: float, axis: str, scope: str) -> tuple[int, str]:
        whole, placed_on = steps.place(step, axis, scope, self.history.steps)
        if placed_on != axis:
            flat.values[placed_on] = step
            self._subscriber.warn(
                f"{axis!r} has fractions. In a tracker that takes only whole steps, it counts in "
                f"millionths, and {placed_on!r} charts its true value"
            )
        return whole, placed_on

    def _attach(
        self, result: records.Result, key: str, captured: Captured, stem: str, defer: Defer | None
    ) -> None:
        warn = self._subscriber.warn
        for note in captured.meta.get("notes", ()):
            warn(f"{key!r}: {note}")
        try:
            result.media[key] = store(
                scrubbed_media(captured, self.scrubber),
                self.journal,
                stem,
                defer,
                lambda why: warn(f"could not render {key!r}: {why}"),
            )
        except Exception as error:
            log_traceback(error)
            self.drop(key, explain(error))

    def _improvements(
        self, values: Mapping[str, Scalar], step: float, unwritten: Mapping[str, Scalar] = {}
    ) -> dict[str, Scalar]:
        """Return the summary's new entries. `unwritten` has those of the rows just before."""
        improved: dict[str, Scalar] = {}
        for key, mode in self.history.info.goals.items():
            best = unwritten.get(BEST + key, self.history.summary.get(BEST + key))
            if is_better(value := values.get(key), best, mode):
                improved |= {BEST + key: value, BEST_STEP + key: step}
        return improved

    def _can_append_as_is(self, scope: str, rows: list[EncodedRow]) -> bool:
        """It cannot with steps that have a fraction, or with text that may need scrubbing."""
        if ("step" + steps.EXACT, scope) in self.history.steps:
            return False
        if self.scrubber.texts and any(b'":"' in row[3] for row in rows):
            return False
        return not any(type(row[1]) is float for row in rows)
