"""A run's journal: checksummed JSON lines that are only ever appended to."""

from __future__ import annotations

import contextlib
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_trackers.common.files import write_atomically
from ray_trackers.common.segments import open_whole
from ray_trackers.events import records
from ray_trackers.events.records import Media, Record, Result, RunInfo

FORMAT = "ray_trackers.journal"
VERSION = 3

#: A run's directory holds `<HOME>/<name>/<FILE>`, with one name for each callback.
HOME = ".ray_trackers"
FILE = "journal.jsonl"

_TYPES: dict[str, type[Record]] = {
    "open": records.Open,
    "result": records.Result,
    "config": records.Config,
    "tags": records.Tags,
    "summary": records.Summary,
    "artifact": records.Artifact,
    "candidate": records.Candidate,
    "failure": records.Failure,
    "loss": records.Loss,
    "end": records.End,
    "chart_rule": records.ChartRule,
    "nominee": records.BestCheckpoint,
    "output": records.Output,
    "alert": records.Alert,
}
_NAMES = {cls: name for name, cls in _TYPES.items()}
_BODY_START = len('{"crc":"00000000",')
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=vars).encode


#: A result of scalars as its sender has encoded it: the time, the step if one was given, the
#: scope, the values as JSON, and those of them that the host must see.
EncodedRow = tuple[float, float | None, str, bytes, dict[str, records.Scalar] | None]


class JournalError(ValueError):
    """The journal cannot be opened at all."""


@dataclass(frozen=True)
class Position:
    """A place between two lines: the bytes and the lines before it."""

    offset: int = 0
    line: int = 0


@dataclass(frozen=True)
class Damage:
    """A whole line that is not a record."""

    line: int
    cause: str

    def __str__(self) -> str:
        return f"journal line {self.line} is damaged ({self.cause})"


class Journal:
    """The journal in `directory`, beside which lie its media, snapshots and cursors."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)
        self.path = self.directory / FILE
        self._descriptor: int | None = None
        self._is_current = False
        self.lines_kept = 0

    @classmethod
    def of(cls, run_directory: Path, name: str) -> Journal:
        return cls(run_directory / HOME / name)

    @property
    def run_directory(self) -> Path:
        return self.directory.parent.parent

    def size(self) -> int:
        return self.path.stat().st_size

    def info(self) -> RunInfo | None:
        """Return the run in the header, or None if the journal ends before its header does."""
        try:
            with open_whole(self.path) as file:
                line = file.readline()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not line.endswith(b"\n"):
            return None
        try:
            header = json.loads(line.decode("utf-8-sig"))
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= VERSION:
                return RunInfo(**header["run"])
        except (ValueError, KeyError, TypeError) as error:
            raise JournalError(f"{self.path}: line 1 is not a journal header ({error})") from None
        raise JournalError(
            f"{self.path} is a version {header['version']} journal, and this release reads "
            f"up to version {VERSION}. Upgrade ray_trackers to open it."
        )

    def read(
        self,
        start: Position | None = None,
        only: type[Record] | None = None,
        mentioning: bytes = b"",
    ) -> Iterator[tuple[Record | Damage, Position]]:
        """Yield each whole line after `start` and the header, with the position after it.

        With `only`, lines of other types are passed over, at next to no cost. So are those
        that lack the bytes `mentioning`.
        """
        begins = f'"record":"{_NAMES[only]}"'.encode() if only else b""
        offset, number = (start.offset, start.line) if start else (0, 0)
        with open_whole(self.path) as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return  # Still being written, or cut short.
                offset, number = offset + len(line), number + 1
                if (
                    number > 1
                    and not line.isspace()
                    and mentioning in line
                    and (not only or line.startswith(begins, _BODY_START))
                ):
                    yield _decode(line, number), Position(offset, number)

    def create(self, info: RunInfo) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        run = dict(vars(info))
        if not info.cluster_wide:  # The format leaves it out then.
            del run["cluster_wide"]
        header = {"format": FORMAT, "version": VERSION, "run": run}
        self._is_current = True
        write_atomically(self.path, to_json(header).encode() + b"\n")

    def append(self, *entries: Record) -> None:
        """Append `entries`, or raise `OSError` and leave only whole lines."""
        self.append_lines(b"".join(map(_encode, entries)))

    def append_lines(self, data: bytes) -> None:
        """After an error, `lines_kept` says how many of them were written."""
        self.lines_kept = 0
        if not self._is_current:
            self._upgrade()
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        written = 0
        try:
            while written < len(data):
                written += os.write(self._descriptor, data[written:])
        except OSError:
            # Half a line would take the next record down with it. Whole lines stay,
            # because a reader may have passed them already.
            self.lines_kept = data.count(b"\n", 0, written)
            torn = written - (data.rfind(b"\n", 0, written) + 1)
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - torn)
            raise

    def drop_torn_tail(self, last: Position) -> None:
        """Remove what a killed writer left after `last`, the end of the last whole record."""
        with self.path.open("rb+") as file:
            file.seek(last.offset)
            file.truncate(last.offset + file.read().rfind(b"\n") + 1)

    def close(self) -> None:
        """Give back the file descriptor. The next `append` takes a new one."""
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _upgrade(self) -> None:
        """Raise an older journal's version in place, so that every cursor's offset stays true."""
        with self.path.open("rb+") as file:
            if version := re.search(rb'"version": *(\d+)', file.readline()):
                file.seek(version.start(1))
                file.write(b"%d" % VERSION if int(version[1]) < VERSION else b"")
        self._is_current = True


def find_journals(root: Path) -> Iterator[Journal]:
    """Yield every journal at or under `root`, in order of path."""
    root = root.absolute()
    if root.name == FILE:
        root = root.parent
    for directory, children, files in os.walk(root):
        children.sort()
        if FILE in files and Path(directory).parent.name == HOME:
            children.clear()
            yield Journal(directory)


def to_fields(record: Record) -> dict[str, Any]:
    fields = {"record": _NAMES[type(record)], **vars(record)}
    fields.pop("line", None)
    for name in ("metadata", "event_offsets"):  # The format leaves these out when they are empty.
        if not fields.get(name, True):
            del fields[name]
    return fields


def from_fields(fields: dict[str, Any]) -> Record:
    record = _TYPES[fields.pop("record")](**fields)
    if isinstance(record, Result) and record.media:
        record.media = {key: Media(**value) for key, value in fields["media"].items()}
    return record


def result_line(time: float, number: int, step: int, scope: bytes, values: bytes) -> bytes:
    """Return what `_encode` would for a result on the axis "step", given two fields as JSON."""
    return _with_checksum(
        b'"record":"result","time":%r,"number":%d,"step":%d,"axis":"step","scope":%s,'
        b'"values":%s,"media":{}}' % (time, number, step, scope, values)
    )


def _encode(record: Record) -> bytes:
    return _with_checksum(to_json(to_fields(record)).encode()[1:])


def _with_checksum(body: bytes) -> bytes:
    return b'{"crc":"%08x",%s\n' % (zlib.crc32(body), body)


def _decode(line: bytes, number: int) -> Record | Damage:
    line = line.rstrip(b"\r\n")
    if line[:_BODY_START] != b'{"crc":"%08x",' % zlib.crc32(line[_BODY_START:]):
        return Damage(number, "wrong checksum")
    try:
        fields: dict[str, Any] = json.loads(line)
        del fields["crc"]
        return from_fields(fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        return Damage(number, f"not a record: {error}")
