"""What a journal says of its run so far: all that a writer needs to carry on."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, cast

from ray_trackers.events import records
from ray_trackers.events.flattening import flatten_config
from ray_trackers.events.media.record import ROW_COUNT
from ray_trackers.events.records import Record, RunInfo, Scalar, Status
from ray_trackers.events.routing import ATTEMPT
from ray_trackers.journal.lines import Journal, Position
from ray_trackers.ranking.rule import Score


class History:
    def __init__(self, info: RunInfo) -> None:
        self.info = info
        self.results = 0
        self.artifacts = 0
        self.attempt = 0
        self.status: Status | None = None
        #: The last step of each axis and scope.
        self.steps: dict[tuple[str, str], int] = {}
        self.last_time = 0.0
        #: Up to which byte each of TensorBoard's files is journalled.
        self.event_offsets: dict[str, int] = {}
        #: Each change makes a new dict, so that an earlier result keeps its own.
        self.config: dict[str, Any] = flatten_config(info.config)
        #: The config keys that no longer have their first value, or once did not.
        self.changed: dict[str, None] = {}
        #: For each key that the run's own code has changed, the value that its host gave it.
        self.overridden: dict[str, Any] = {}
        #: The keys of the results that were read from the journal, by their axis.
        self.keys: defaultdict[str, set[str]] = defaultdict(set)
        self.tags: dict[str, Scalar] = {}
        self.summary: dict[str, Scalar] = {}
        self.last_summary: records.Summary | None = None
        self.table_rows: Counter[str] = Counter()
        #: For each key of the summary, such as a goal's best value: the config when it was set.
        self.config_at_summary: dict[str, dict[str, Any]] = {}
        #: For each key: the last report to Tune or Train with a number for it, and the config then.
        self._last_reports: dict[str, tuple[records.Result, dict[str, Any]]] = {}
        self.versions: Counter[str] = Counter()
        self.candidate: records.Candidate | None = None
        #: The best checkpoint for `register_model`, and the names that it has been given.
        self.best_checkpoint: records.BestCheckpoint | None = None
        self.registered_as: set[str] = set()
        #: The flat config as it held at that checkpoint.
        self.best_checkpoint_config: dict[str, Any] = {}
        self.output_characters = 0
        #: The end of the last whole line, when the journal was read.
        self.end = Position()

    @classmethod
    def read(cls, journal: Journal, info: RunInfo) -> History:
        history = cls(info)
        for record, history.end in journal.read():
            if isinstance(record, Record):
                history.apply(record)
            if isinstance(record, records.Result) and not record.is_system:
                history.keys[record.axis].update(record.values, record.media)
        return history

    def apply(self, record: Record) -> None:
        match record:
            case records.Result():
                self.results = max(self.results, record.number)
                if record.appends_rows:
                    self.table_rows.update({k: m.meta[ROW_COUNT] for k, m in record.media.items()})
                else:
                    self.steps[record.axis, record.scope] = record.step
                self.last_time = record.time
                self.event_offsets |= record.event_offsets
                if ATTEMPT in record.values or not record.axis.startswith("step"):
                    keys = [k for k, v in record.values.items() if isinstance(v, int | float)]
                    self._last_reports.update(dict.fromkeys(keys, (record, self.config)))
            case records.Config():
                for key in record.changed:
                    if key in record.added:
                        self.overridden.setdefault(key, self.config.get(key))
                    else:
                        self.overridden.pop(key, None)
                self.config = self.config | record.added | record.changed
                self.changed.update(dict.fromkeys(record.changed))
            case records.Tags():
                self.tags.update(record.values)
            case records.Summary():
                self.last_summary = record
                self.config_at_summary.update(dict.fromkeys(record.values, self.config))
                self.summary.update(record.values)
            case records.Artifact():
                self.artifacts = max(self.artifacts, record.number)
                self.versions[record.name] += 1
                if record.source == records.REGISTERED_MODEL:
                    self.registered_as.add(record.name)
                if isinstance(record, records.Candidate):
                    self.candidate = record
                elif self.candidate and self.candidate.name == record.name:
                    self.candidate = None
            case records.BestCheckpoint():
                self.best_checkpoint, self.registered_as = record, set()
                self.best_checkpoint_config = self.config
            case records.Output():
                self.output_characters += len(record.text)
            case records.Open():
                self.status, self.attempt = None, record.attempt
            case records.End():
                self.status = record.status

    def last_score(self, metric: str) -> Score | None:
        if metric not in self._last_reports:
            return None
        result, config = self._last_reports[metric]
        value = cast(float, result.values[metric])
        return Score(value, result.as_reported()[1], self.config | config)

    def ending(self, status: Status, time: float) -> list[Record]:
        """Return the records that end the run."""
        ending: list[Record] = [records.End(time=time, status=status)]
        if self.candidate:
            chosen = records.Artifact(**vars(self.candidate))
            chosen.number = self.artifacts + 1
            ending.insert(0, chosen)
        return ending
