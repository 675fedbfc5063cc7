"""Tables that grow, in the files and the tag that `mlflow.log_table` would make of them."""

from __future__ import annotations

import contextlib
import functools
import json
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_trackers.events.media.record import FIRST_ROW, ROW_COUNT
from ray_trackers.sinks.api import (
    End,
    Media,
    Record,
    Renamer,
    Result,
    Run,
    Sink,
    Upload,
    repair_path,
)
from ray_trackers.sinks.shared.growing_tables import due_tables, end_of, joined
from ray_trackers.sinks.shared.names import FILE_NAME_BYTES

#: `load_table` and the UI know a run's tables by this tag.
TABLES_TAG = "mlflow.loggedArtifacts"
#: `load_table` refuses some of these, and the artifact server garbles the others.
_repair = functools.partial(repair_path, forbidden=r"""[\x00-\x1f"',:\[\]{}#?%\\]""")
_THUMBNAIL_SIZE = (256, 256)


def send_due_tables(sink: Sink, batch: Sequence[Record]) -> None:
    """Hand the files' lane a result that stands for the whole of each table that is due."""
    is_final = any(isinstance(record, End) for record in batch)
    if due := due_tables(sink.run, batch, is_final=is_final):
        media = {k: Media(kind="table", meta={FIRST_ROW: 0, ROW_COUNT: n}) for k, n in due.items()}
        # That lane tells records apart by their number, and no real result has this one.
        number = -sum(table["sent"] for table in sink.run.state["tables"].values())
        sink.upload_later(Result(time=batch[-1].time, number=number, step=0, media=media))


def needs_upload(media: Media) -> bool:
    """Appended rows wait for their table's turn, but the media in their cells go at once."""
    return not media.appends or "has_media" in media.meta


class TableUploads:
    """`send_tree` and `set_tags` yield the requests for a folder, and for the run's `tags`."""

    def __init__(
        self,
        run: Run,
        tags: Mapping[str, str],
        send_tree: Callable[[Path, str, str], Iterator[Upload]],
        set_tags: Callable[[dict[str, str]], Iterator[Upload]],
    ) -> None:
        self._run, self._tags, self._send_tree, self._set_tags = run, tags, send_tree, set_tags
        self._name = Renamer("MLflow", _repair, 200, run.warn, FILE_NAME_BYTES - len(".json"))
        self._rows_sent: dict[str, int] = {}

    def uploads(self, key: str, media: Media) -> Iterator[Upload]:
        """Send the media in a part's cells or, for a value with no file, the whole table."""
        name = self._name(key)
        if media.path:
            with tempfile.TemporaryDirectory() as staging:
                _rows(media, name, functools.partial(_write, Path(staging)))
                yield from self._send_tree(Path(staging), "", key)
            return
        path = name if name.endswith((".json", ".parquet")) else f"{name}.json"
        yield path, functools.partial(self._send_table, key, path, end_of(media))
        listed, entry = [], {"path": path, "type": "table"}
        with contextlib.suppress(ValueError, TypeError):
            listed = list(json.loads(self._tags.get(TABLES_TAG, "[]")))
        if entry not in listed:
            for _, send in self._set_tags({TABLES_TAG: json.dumps([*listed, entry])}):
                yield f"{path}: {TABLES_TAG}", send

    def _send_table(self, key: str, path: str, row_count: int) -> None:
        """Send all rows so far, or a request that is tried again late would shorten the table."""
        if row_count <= self._rows_sent.get(key, 0):
            return
        parts, name = self._run.table_parts(key), self._name(key)
        table = joined(self._run, key, parts, lambda part: _rows(part, name))
        with tempfile.TemporaryDirectory() as staging:
            _write(Path(staging), path, (_parquet if path.endswith(".parquet") else _json)(*table))
            for _, send in self._send_tree(Path(staging), "", key):
                send()
        self._rows_sent[key] = max(map(end_of, parts), default=0)


def _rows(
    part: Media, table: str, write: Callable[[str, bytes], None] | None = None
) -> list[dict[str, Any]]:
    from ray_trackers.sinks.encoding import read_rows
    from ray_trackers.sinks.shared import encoding

    def show(cell: Any, name: str) -> object:
        stem = posixpath.join("table_images", table, name)
        if cell.kind != "image" or cell.items:
            files = encoding.to_files(cell, posixpath.join("table_files", table, name))
            if write:
                for file, content in files.items():
                    write(file, content)
            return " ".join(files)
        if write:
            write(f"{stem}.png", encoding.image_bytes(picture := encoding.picture(cell), "png"))
            picture.thumbnail(_THUMBNAIL_SIZE)
            write(f"{stem}.webp", encoding.image_bytes(picture, "webp"))
            if cell.caption is not None:
                write(encoding.caption_name(stem), cell.caption.encode())
        return {"type": "image", "filepath": f"{stem}.png", "compressed_filepath": f"{stem}.webp"}

    return read_rows(part, show)


def _write(root: Path, name: str, content: bytes) -> None:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(content)


def _json(columns: list[str], rows: list[list[Any]]) -> bytes:
    return json.dumps({"columns": columns, "data": rows}).encode()


def _parquet(columns: list[str], rows: list[list[Any]]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    def array(cells: Sequence[Any]) -> Any:
        try:
            return pyarrow.array(cells)
        except (pyarrow.ArrowException, OverflowError):  # A column has one type.
            return pyarrow.array([None if cell is None else str(cell) for cell in cells])

    table = pyarrow.table(list(map(array, zip(*rows, strict=True))), columns)
    pyarrow.parquet.write_table(table, stream := pyarrow.BufferOutputStream())
    return bytes(stream.getvalue())
