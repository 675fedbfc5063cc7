"""Records as the bytes of an event file.

tensorboardX's own writer would start a new file and a thread on each open, and could not be
cut back to a cursor. So we take its protocol buffers and its checksum, and frame them here.
"""

from __future__ import annotations

import json
import mmap
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from tensorboardX.proto import api_pb2, plugin_hparams_pb2
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from ray_trackers.events import records
from ray_trackers.sinks.api import BadValueError, Record, Run, Scalar, Status, flatten_config
from ray_trackers.sinks.tensorboard.media import row_summaries, text_value, to_summary_values

_ENDING_TAG = b"_hparams_/session_end_info"
#: An event's length, and the checksum of that.
_HEADER_BYTES = 12


class EventEncoder:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._texts: dict[str, str] = {}

    def opening(self) -> bytes:
        info = self._run.info
        start = plugin_hparams_pb2.SessionStartInfo(start_time_secs=info.started)
        for key, value in flatten_config(info.config).items():
            if isinstance(value, bool):
                start.hparams[key].bool_value = value
            elif isinstance(value, int | float):
                start.hparams[key].number_value = value
            else:
                start.hparams[key].string_value = str(value)
        version = _frame(Event(wall_time=info.started, file_version="brain.Event:2"))
        # With no experiment summary, TensorBoard works out the columns from all runs.
        return version + _event(info.started, 0, [_hparams("session_start_info", start)])

    def ending(self, status: Status) -> bytes:
        time = self._run.state.get("time", self._run.info.started)
        code = api_pb2.STATUS_SUCCESS if status == "finished" else api_pb2.STATUS_FAILURE
        end = plugin_hparams_pb2.SessionEndInfo(status=code, end_time_secs=time)
        return _event(time, 0, [_hparams("session_end_info", end)])

    def encode(self, record: Record) -> bytes:
        state = self._run.state
        state["time"] = record.time
        values: Iterable[Summary.Value] = ()
        match record:
            case records.Result() if record.is_system:
                return _event(record.time, record.step, list(self._scalars(record.values)))
            case records.Result() if record.appends_rows:
                return b"".join(self._rows(record))
            case records.Result():
                state["step"] = record.step
                values = [*self._scalars(record.values), *self._media(record)]
            case records.Summary() | records.Tags():
                is_tags = isinstance(record, records.Tags)
                scalars = record.values.items()
                values = self._scalars({k: str(v) if is_tags else v for k, v in scalars})
            case records.Config():
                values = [text_value("config", json.dumps(record.added | record.changed, indent=2))]
            case records.Failure():
                values = [text_value("error", record.traceback)]
            case records.Artifact():
                text = " ".join([record.folder, *record.aliases, record.uri or ""])
                values = [text_value(f"artifacts/{record.name}", text)]
        return _event(record.time, state.get("step", 0), list(values))

    def _scalars(self, values: dict[str, Scalar]) -> Iterator[Summary.Value]:
        for key, value in values.items():
            if isinstance(value, str):
                if self._texts.get(key) != value:
                    self._texts[key] = value
                    # A tag belongs to one plugin, and this key may hold numbers at other steps.
                    yield text_value(f"{key}/text", value)
            elif value is not None:
                yield Summary.Value(tag=key, simple_value=float(value))

    def _rows(self, result: records.Result) -> Iterator[bytes]:
        """A grid's step is the number of its first row, as TensorBoard keeps one for each step."""
        for key, part in result.media.items():
            try:
                for number, values in row_summaries(part, key):
                    yield _event(result.time, number, values)
            except BadValueError as error:
                self._run.drop(f"{key!r}: {error}")

    def _media(self, result: records.Result) -> Iterator[Summary.Value]:
        for key, media in result.media.items():
            try:
                yield from to_summary_values(media, key)
            except BadValueError as error:
                self._run.drop(f"{key!r}: {error}")


def replace_ending(path: Path, ending: bytes) -> bool:
    """Write over the file's first ending, which alone TensorBoard heeds. Tell if there was one.

    All endings have one length, so a reader that follows the file keeps its place.
    """
    if not path.is_file() or path.is_symlink() or not path.stat().st_size:
        return False
    lead = ending.index(_ENDING_TAG)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = lead - 1
        while (found := data.find(_ENDING_TAG, found + 1)) >= 0:
            start = found - lead
            if data[start : start + _HEADER_BYTES] == ending[:_HEADER_BYTES]:  # No user's text.
                file.seek(start)
                file.write(ending)
                return True
    return False


def _hparams(field: str, message: object) -> Summary.Value:
    value = Summary.Value(tag=f"_hparams_/{field}")
    value.metadata.plugin_data.plugin_name = "hparams"
    data = plugin_hparams_pb2.HParamsPluginData(version=0, **{field: message})
    value.metadata.plugin_data.content = data.SerializeToString(deterministic=True)
    return value


def _event(time: float, step: int, values: list[Summary.Value]) -> bytes:
    return (
        _frame(Event(wall_time=time, step=step, summary=Summary(value=values))) if values else b""
    )


def _frame(event: Event) -> bytes:
    data = event.SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
