"""One of our own trial or `Tracker` directories as a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.events import records
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.lines import HOME, Damage, Journal, JournalError, Position
from ray_trackers.readers.configs import flatten_config, update_config
from ray_trackers.readers.errors import Notes, ReadError, Warn
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.folders import subfolders
from ray_trackers.readers.moments import Moments
from ray_trackers.readers.runs import Collector, Direction, LoggedRun, Row, RunMetadata

#: The name of a journal that `sync` made from Tune's own files.
IMPORTED = "imported"


def journals_in(directory: Path) -> dict[str, RunInfo]:
    """Return the header of each of a directory's journals, by the journal's name."""
    try:
        headers = {home.name: Journal(home).info() for home in subfolders(directory / HOME)}
    except JournalError as error:
        raise ReadError(str(error)) from None
    found = {name: info for name, info in headers.items() if info is not None}
    # With `trial_dirname_creator`, a rerun's trial may have the directory of an earlier one.
    trials = [info for info in found.values() if info.kind == "trial" and info.sweep]
    latest = max(trials, key=lambda info: info.started, default=None)
    return {n: i for n, i in found.items() if not latest or i not in trials or i.id == latest.id}


def goals_of(info: RunInfo) -> dict[str, Direction]:
    return {name: "min" if goal == "min" else "max" for name, goal in info.goals.items()}


def read_journal_run(
    directory: Path, journals: dict[str, RunInfo], focus: Focus, warn: Warn
) -> LoggedRun:
    def read(name: str) -> LoggedRun:
        return JournalReader(Journal.of(directory, name), journals[name], focus).read(warn)

    return merge_journals(directory, journals, read, skips_repeats=focus.only)


def merge_journals(
    directory: Path,
    journals: dict[str, RunInfo],
    read: Callable[[str], LoggedRun],
    *,
    skips_repeats: bool,
) -> LoggedRun:
    """Merge the journals of several callbacks, each of which may have left other keys out."""
    run = LoggedRun(directory, "ray_trackers")
    parts: list[RunMetadata] = []
    for name, info in journals.items():
        if skips_repeats and run.series and parts[-1].status == "finished":
            run.config = flatten_config(info.config) | run.config
            continue  # It would only say the same again.
        part = read(name)
        for metric, series in part.series.items():
            if metric not in run.series or series.offered > run.series[metric].offered:
                run.series[metric] = series
        run.config = part.config | run.config
        run.goals = part.goals | run.goals
        run.from_tune |= part.from_tune
        parts.append(part.metadata)
    for metadata in sorted(parts, key=lambda metadata: metadata.updated or 0):
        metadata.latest = run.metadata.latest | metadata.latest
        metadata.summary = run.metadata.summary | metadata.summary
        metadata.moments = run.metadata.moments | metadata.moments
        metadata.seconds = max(metadata.seconds, run.metadata.seconds)
        metadata.is_path_secret |= run.metadata.is_path_secret
        run.metadata = metadata
    return run


class JournalReader:
    """Reads one journal as a run. Each `read` goes on where the last one ended."""

    def __init__(self, journal: Journal, info: RunInfo, focus: Focus) -> None:
        self.journal, self.info, self._focus = journal, info, focus
        self._collector = Collector(journal.path, self._all_rows)
        self._start()

    def read(self, warn: Warn) -> LoggedRun:
        series = self._collector.extend(self._new_rows(), warn)
        for note in self._notes.sentences():
            warn(f"{self.journal.path}: {note}")
        self._run.series = series
        return self._run.copy()

    def _start(self) -> None:
        info, is_trial = self.info, self.info.kind == "trial"
        self.position, self._notes = Position(), Notes()
        self._run = LoggedRun(
            self.journal.run_directory,
            "ray_trackers",
            config=flatten_config(info.config),
            goals={**goals_of(info)},
            from_tune=is_trial,
            metadata=RunMetadata(info.name, info.id, started=info.started, is_path_secret=is_trial),
        )
        self._moments = Moments(self._run.metadata.moments)

    def _records(self) -> Iterator[records.Record | Damage]:
        for record, position in self.journal.read(self.position):
            self.position = position
            yield record

    def _all_rows(self) -> Iterator[Row]:
        self._start()
        return self._new_rows()

    def _new_rows(self) -> Iterator[Row]:
        run = self._run
        for record in self._records():
            if isinstance(record, records.Result):
                axis, step, values = record.as_reported()
                metrics = self._focus.of(values, from_tune=run.from_tune)
                if not record.is_system:
                    run.metadata.update(values, record.time)
                    self._moments.add(step, axis, metrics, values, run.config)
                yield Row(step, axis, metrics, self.position.line)
            elif isinstance(record, Damage):
                self._notes.add(f"{record}; left it out")
            elif isinstance(record, records.Loss):
                self._notes.add(f"the run could not record everything ({record.reason})")
            else:
                _apply(record, run, self._moments)


def _apply(record: records.Record, run: LoggedRun, moments: Moments) -> None:
    match record:
        case records.Config():
            run.config = dict(run.config)  # Earlier moments keep theirs.
            update_config(run.config, record.added | record.changed)
        case records.Tags(values=tags):
            if "trial_log_path" in tags:
                run.metadata.is_path_secret = False  # The callback leaves this out where it is.
            if run.from_tune and tags.keys() >= {"stopped_by", "stop_reason"}:
                run.metadata.stopped_by = str(tags["stopped_by"])
                run.metadata.stop_reason = str(tags["stop_reason"])
        case records.Summary():
            run.metadata.summary.update(record.values)
            moments.add_summary(record.values)
        case records.BestCheckpoint() if not record.folder.startswith(HOME):
            moments.add_checkpoint(record.folder, record.step)
        case records.Failure():
            run.metadata.traceback = record.traceback
        case records.Open():
            run.metadata.status = None
        case records.End():
            run.metadata.status, run.metadata.updated = record.status, record.time
