"""The contract between the pipeline and a destination."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ray_trackers.common.pickling import Stored
from ray_trackers.events.records import Media, Record, RunInfo, Scalar, Status
from ray_trackers.sinks.shared.links import Links

#: The name of the file with what a run printed.
OUTPUT_FILE = "output.log"
_SENT = "sent_to_line"

#: One request's worth of a record's files: a name that a replay gives it too, and what sends it.
Upload = tuple[str, Callable[[], object]]


@dataclass(frozen=True)
class Receipt:
    """An upload's function may return one, to tell the user what became of a registered model."""

    text: str


class TransientError(OSError):
    """The destination may take this later. An error of no known kind counts as one too."""


class ThrottledError(TransientError):
    """The destination has said how many seconds to wait."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class BadValueError(Exception):
    """The destination refuses something in this batch. The rest is sent again without it.

    With a `key`, only that value of the result is dropped; without, the whole record.
    """

    def __init__(self, reason: str, key: str | None = None) -> None:
        super().__init__(reason)
        self.key = key


class FatalError(Exception):
    """Nothing more of this run can be delivered until a person steps in."""


@dataclass(kw_only=True)
class Run:
    """The run that a sink was opened for."""

    info: RunInfo
    #: The trial's or the `Tracker`'s directory.
    directory: Path
    #: False only if the destination cannot hold any of this run yet.
    resumed: bool
    #: JSON that is saved with the cursor, and handed back when the run is opened again.
    state: dict[str, Any]
    #: Saves `state` now, for what must be remembered even if the batch is replayed.
    save_state: Callable[[], None]
    #: Counts one value as dropped for the given reason, and warns once for each reason.
    drop: Callable[[str], None]
    #: Shows a warning in the user's process, once for each text.
    warn: Callable[[str], None]
    #: Says that the destination accepted a request, during a call that takes many.
    progress: Callable[[], None] = lambda: None
    #: Shows why a sink that retries by itself is held up, or with None, that it no longer is.
    failing: Callable[[str | None], None] = lambda cause: None
    #: For `Sink.upload_later`: hands a record to the files' lane, and tells if that took it.
    defer: Callable[[Record], bool] = lambda record: False
    #: Returns the text of all of the run's `Output` so far, also of what is not yet written.
    output: Callable[[], str] = lambda: ""
    #: Returns all that `log_rows` has appended to a key so far, also what is not yet written.
    table_parts: Callable[[str], list[Media]] = lambda key: []
    #: Returns the run's `Tags` so far, also those that are not yet written.
    tags: Callable[[], dict[str, Scalar]] = dict
    #: For `mark_sent`: keeps the count of what was dropped, which no replay will drop again.
    keep_drops: Callable[[], None] = lambda: None

    def unsent(self, records: Iterable[Record], part: str = "") -> list[Record]:
        """Leave out what `mark_sent` has covered, for a destination that would keep a repeat."""
        sent = self.state.get(_SENT, {}).get(part, 0)
        return [record for record in records if record.line > sent]

    def mark_sent(self, line: int, part: str = "") -> None:
        """Note, at once and for good, that the destination holds all up to this `Record.line`.

        Each `part` has a mark of its own, for a sink that goes over a batch more than once.
        """
        marks = self.state.setdefault(_SENT, {})
        marks[part] = max(line, marks.get(part, 0))
        self.keep_drops()
        self.save_state()


class Sink(Stored, ABC):
    """A destination for runs. A subclass needs only `write`.

    The user's process builds the sink and calls `prepare`. Each run's logging process gets
    its own copy and calls `open`, `write` any number of times, and `close`, from one thread.
    After an error it calls `abort` and starts again with a new copy.

    Delivery is at least once: after a crash, `write` gets again whatever followed the last
    saved cursor. Make that harmless with `Result.number`, `Run.unsent` or `Run.state`.
    """

    #: The name in YAML files, journals and `sync --to`. It defaults to the class's name.
    kind: ClassVar[str] = "sink"
    #: Also be opened for the run that stands for a whole sweep, whose `info.kind` is "sweep".
    wants_sweep: bool = False
    #: Also get each trial's directory as an artifact, when the trial ends.
    wants_trial_directory: bool = False
    #: The types that it gets beside those of a version 1 journal.
    newer_records: ClassVar[tuple[type[Record], ...]] = ()
    #: Set it to False if a closed run leaves state in the SDK. Each run then gets a new process.
    reuses_process: ClassVar[bool] = True
    #: Set before `open` is called.
    run: Run

    def __init_subclass__(cls) -> None:
        if cls.kind == Sink.kind:
            cls.kind = cls.__name__

    def options(self) -> dict[str, Any]:
        """Return the arguments that rebuild this sink. They are journalled: JSON, no secrets."""
        return {}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sink:
        """Rebuild a sink from a journal, which may have come from someone else."""
        return cls(**options)

    @classmethod
    def from_target(cls, target: str) -> Sink:
        """Build the sink for `ray-trackers sync --to KIND:TARGET`."""
        factory: Callable[..., Sink] = cls
        return factory(target) if target else factory()

    def describe(self) -> str:
        """Name the destination for people. Sinks with one description share one cursor."""
        return " ".join([self.kind, *map(str, self.options().values())])

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        """Say where a person finds a run, with no SDK and no network.

        `state` is the saved `Run.state`, and empty until the run is opened. The run's directory
        is at or under `place`, a path or a URI.
        """
        return Links()

    def prepare(self, directory: Path | None) -> None:
        """Read the environment and raise on mistakes, before any trial starts. No network.

        `directory` is a `Tracker`'s own, and None in a sweep.
        """

    def is_exclusive(self) -> bool:
        """Tell whether it keeps process-wide state that a second sink of its kind would upset."""
        return False

    def keeps_files(self) -> bool:
        """Tell whether it stores the file of each media value, or else counts it as dropped.

        Only then may `ray-trackers clean` delete the journal's copy.
        """
        return False

    def warm_up(self) -> None:
        """Import what `open` needs, in the process that logging processes fork from.

        It is called on a sink built with no options, and later on one built from `options()`.
        """

    def open(self) -> None:
        """Create `self.run` in the destination, or find it again."""

    def write_lock(self) -> AbstractContextManager[object]:
        """Return what to hold around `write`, for a destination that takes one writer at a time.

        An open run's batch is read inside it, and so has all that was logged during the wait.
        """
        return nullcontext()

    @abstractmethod
    def write(self, records: Sequence[Record]) -> None:
        """Deliver records, in order. Pass over the types that the destination has no use for."""

    def upload_later(self, record: Record) -> None:
        """Call it in `write`, to have `uploads` send a record's files while the results go on."""
        if not self.run.defer(record):
            for _, send in self.uploads(record):
                send()

    def uploads(self, record: Record) -> Iterable[Upload]:
        """Yield a name and a function for each request that it takes to send a record's files.

        They run in a second thread, beside `write` but never during `close`, and must leave
        `run.state` alone. A name whose function has returned is not sent again. An error costs
        this record alone: it is tried again later, or with `BadValueError` that part is dropped.
        """
        raise NotImplementedError("a sink that calls upload_later must implement uploads")

    def confirmed(self) -> int | None:
        """Return the `number` of the last result known to be held, for a sink that buffers.

        None, the default, says that whatever `write` returned from is held.
        """
        return None

    def close(self, status: Status | None) -> None:
        """Return once all that was written is held. With no status, the run goes on later."""

    def abort(self) -> None:
        """Let go of resources after an error, quickly and without ending the run."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.describe()}>"
