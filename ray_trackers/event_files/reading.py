"""The events of several files, in the order of their times."""

from __future__ import annotations

import contextlib
import hashlib
import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2

from ray_trackers.event_files.framing import read_records
from ray_trackers.event_files.summaries import HPARAMS, session_start, to_value

#: What torch and tensorboardX append to the tag of `add_text`.
_TEXT_SUFFIX = "/text_summary"
#: The name of the folder into which `add_hparams` writes its metrics.
_TIMESTAMP = re.compile(r"\d{10}\.\d+")


@dataclass
class Event:
    """What one record holds, by keys that start with the file's sub-folder."""

    #: It stays the same when the file grows, is moved or is copied.
    file_id: str
    #: The offset after the record.
    end: int
    step: int
    time: float
    values: dict[str, Any] = field(default_factory=dict)
    hparams: dict[str, Any] = field(default_factory=dict)


@dataclass
class _File:
    path: Path
    id: str
    started: float
    #: Each tag's plugin, which a writer may name only in the tag's first summary.
    plugins: dict[str, str] = field(default_factory=dict)
    has_hparams: bool = False
    is_ours: bool = False


class EventReader:
    """Reads files under `directory`. What it cannot read, it tells `warn`, perhaps repeatedly.

    Several threads may read at once. With `skips_ours`, what `TensorBoardSink` wrote is left out.
    """

    def __init__(
        self, directory: Path, warn: Callable[[str], None], *, skips_ours: bool = False
    ) -> None:
        self._directory, self._warn, self._skips_ours = directory, warn, skips_ours
        self._files: dict[Path, _File] = {}

    def read(
        self, paths: Iterable[Path], offsets: Mapping[str, int] = {}, *, is_last: bool = True
    ) -> Iterator[Event]:
        """Yield the events after `offsets`, by file id. Unless `is_last`, files may still grow."""
        longest: dict[str, tuple[_File, int]] = {}  # Of a file and its copies, one counts.
        for path in paths:
            with self._warning_of(path):
                size = path.stat().st_size
                if (file := self._identify(path)) is None:
                    self._note_end(path, is_torn=is_last and size > 0)
                elif file.id not in longest or size > longest[file.id][1]:
                    longest[file.id] = file, size
        events = (
            self._events(file, start, size, is_last)
            for file, size in longest.values()
            if (start := offsets.get(file.id, 0)) < size and not self._skips(file)
        )
        return heapq.merge(*events, key=attrgetter("time"))

    def _events(self, file: _File, start: int, size: int, is_last: bool) -> Iterator[Event]:
        with self._warning_of(file.path):
            end = start
            for data, end in read_records(file.path, start):
                event = self._event(file, data, end)
                if self._skips(file):
                    return
                yield event
            self._note_end(file.path, is_torn=is_last and end < size)

    def _skips(self, file: _File) -> bool:
        return file.is_ours and self._skips_ours

    def _note_end(self, path: Path, *, is_torn: bool) -> None:
        if is_torn:
            self._warn(f"{path}: left out its last event, which is not written in full")

    @contextlib.contextmanager
    def _warning_of(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass  # Deleted since it was found.
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            self._warn(f"{path}: cannot be read any further ({cause})")

    def _identify(self, path: Path) -> _File | None:
        """Know a file by its first record too, as tensorboardX may use a name again."""
        data, end = next(read_records(path, 0, chunk_bytes=1), (None, 0))
        if not end:
            return None
        name = path.name.encode(errors="replace")
        id = hashlib.sha256(name + (data or b"")).hexdigest()[:12]
        if (file := self._files.get(path)) is None or file.id != id:
            first = _parse(data)
            file = self._files[path] = _File(path, id, first.wall_time if first else 0.0)
        return file

    def _event(self, file: _File, data: bytes | None, end: int) -> Event:
        event = Event(file.id, end, 0, file.started)
        if (parsed := _parse(data)) is None:
            self._warn(f"{file.path}: left out a damaged or oversized event before byte {end:,}")
            return event
        if parsed.WhichOneof("what") in ("graph_def", "meta_graph_def"):
            self._warn(f"{self._directory}: left out a model's graph")
        time = parsed.wall_time if math.isfinite(parsed.wall_time) else 0.0
        event.step, event.time = parsed.step, time
        for summary in parsed.summary.value:
            tag = summary.tag or summary.node_name
            if plugin := summary.metadata.plugin_data.plugin_name:
                file.plugins[tag] = plugin
            try:
                if plugin == HPARAMS:
                    hparams, started = session_start(summary)
                    event.hparams |= hparams
                    file.has_hparams = True
                    # Only our sink gives the file and its session the very same start.
                    file.is_ours |= bool(started) and started == file.started == time
                else:
                    event.values[self._key(file, tag)] = to_value(
                        summary, file.plugins.get(tag, "")
                    )
            except ValueError as error:
                self._warn(f"{self._directory}: left out {self._key(file, tag)!r}: {error}")
        return event

    def _key(self, file: _File, tag: str) -> str:
        tag = tag.removesuffix(_TEXT_SUFFIX)
        folders = file.path.parts[len(self._directory.parts) : -1]
        if not folders:
            return tag
        *parents, name = folders
        if file.has_hparams and _TIMESTAMP.fullmatch(name):
            return "/".join([*parents, HPARAMS, tag])
        # `add_scalars("loss", {"val": 1})` writes the tag `loss` into a folder: torch into
        # `loss_val`, and tensorboardX into `loss/val`.
        if name.startswith(prefix := tag.replace("/", "_") + "_"):
            return "/".join([*parents, tag, name.removeprefix(prefix)])
        is_named_by_tag = "/".join(["", *parents]).endswith(f"/{tag}")
        return "/".join(folders if is_named_by_tag else [*folders, tag])


def _parse(data: bytes | None) -> Any:
    try:
        return None if data is None else event_pb2.Event.FromString(data)
    except DecodeError:
        return None
