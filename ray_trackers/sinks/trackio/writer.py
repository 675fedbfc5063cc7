"""Turns one run's records into Trackio's entries, files and artifacts."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from trackio.cas import hash_file
from trackio.utils import RESERVED_KEYS

from ray_trackers.sinks import api
from ray_trackers.sinks.api import BadValueError, Record, Renamer, Upload
from ray_trackers.sinks.encoding import StoredMedia, decoded, encode, read_rows
from ray_trackers.sinks.trackio.stores import Entry, TrackioStore

_TYPES = {"image": "image", "audio": "audio", "video": "video", "html": "html", "plotly": "html"}
_OUTPUT_CHUNK, _ERROR_LENGTH = 100_000, 4_000


class TrackioWriter:
    def __init__(self, sink: api.Sink, store: TrackioStore, group: str | None) -> None:
        self._run, self._upload_later, self._store = sink.run, sink.upload_later, store
        info, warn = sink.run.info, sink.run.warn
        # The run's name is also that of its folder of media.
        in_folder = functools.partial(re.sub, r"[/\\\0]|^[ .]+$", "_")
        self._name = Renamer("Trackio", in_folder, 200, warn, max_part_bytes=255)(info.name)
        self._label = Renamer("Trackio", _repair_label, 128, warn)
        self._first_config = {
            **self._config(api.flatten_config(info.config)),
            "_Group": group or info.group,
            "_Username": info.origin.get("user"),
            "_Created": _iso(info.started),
        }

    def write(self, records: Sequence[Record]) -> None:
        entries: list[Entry] = []
        facts: dict[str, Any] = {}
        state = self._run.state
        for record in records:
            match record:
                case api.Result() if record.is_system:
                    values = {k: v for k, v in record.values.items() if k != record.axis}
                    entries.append(self._entry("system_metric", record, metrics=values))
                case api.Result():
                    entries.append(self._row(record))
                    state["step"] = record.step
                case api.Alert():
                    level = {"warning": "warn"}.get(record.level, record.level)
                    alert = {"title": record.title, "text": record.text, "level": level}
                    entries.append(self._entry("alert", record, step=state.get("step"), **alert))
                case api.Artifact():
                    self._upload_later(record)
                case api.ChartRule():
                    self._run.drop("Trackio has no place for define_metric")
                case _:
                    facts |= self._facts_in(record)
        if facts:
            # A config comes with a row and replaces the last one. The row itself is kept once.
            facts = state["facts"] = state.get("facts", {}) | facts
            start = Record(time=self._run.info.started)
            config = self._first_config | facts
            entries.insert(0, self._entry("metric", start, step=0, metrics={}, config=config))
        if entries:
            self._store.add(_storable(entries))
        if any(isinstance(record, api.Output) for record in records):
            self._send_output()

    def _facts_in(self, record: Record) -> dict[str, Any]:
        """Trackio has no status, tags or summary, but it filters and groups runs by config."""
        match record:
            case api.Open():
                return {"run/status": "running"}
            case api.End():
                return {"run/status": record.status}
            case api.Failure():
                return {"run/error": record.traceback[-_ERROR_LENGTH:]}
            case api.Config():
                return self._config(record.added)
            case api.Tags():
                tags = {f"run/{key}": value for key, value in record.values.items()}
                return self._apart(tags, lambda key: key in ("run/status", "run/error"), "logged")
            case api.Summary():
                return {f"summary/{key}": value for key, value in record.values.items()}
        return {}

    def _config(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self._apart(values, lambda key: key.startswith(("run/", "summary/")), "config")

    def _apart(
        self, values: Mapping[str, Any], is_taken: Callable[[str], bool], suffix: str
    ) -> dict[str, Any]:
        names = {key: f"{key}--{suffix}" for key in values if is_taken(key)}
        for key, name in names.items():
            self._run.warn(f"in Trackio, {key!r} is the run's own; yours is logged as {name!r}")
        return {names.get(key, key): value for key, value in values.items()}

    def _entry(self, kind: str, record: Record, **fields: Any) -> Entry:
        name = f"{self._run.info.key} {record.line} {record.time!r}"  # The same in a replay.
        return {
            "kind": kind,
            "project": self._store.project,
            "run": self._name,
            "run_id": self._run.info.key,
            "timestamp": _iso(record.time),
            "alert_id" if kind == "alert" else "log_id": _digest(name.encode()),
            **fields,
        }

    def _row(self, result: api.Result) -> Entry:
        """Media joins its result's row, as the dashboard smooths over a number of rows."""
        values: dict[str, Any] = {
            key: int(value) if isinstance(value, bool) else value  # Trackio charts no flags.
            for key, value in result.values.items()
            if value is not None
        }
        for key, media in result.media.items():
            try:
                values |= self._send_media(key, media)
            except BadValueError as error:
                self._run.drop(f"{key!r}: {error}")
        metrics = {
            f"__{key}" if key in RESERVED_KEYS or key.startswith("__") else key: value
            for key, value in values.items()
        }
        if not self._store.keeps_times:
            metrics["__reported_at"] = result.time
        return self._entry("metric", result, step=result.step, metrics=metrics)

    def _send_media(self, key: str, media: api.Media) -> dict[str, Any]:
        """Store a value's files, and return what a row says of it."""
        files: dict[str, bytes] = {}
        if media.appends:
            rows = read_rows(media, lambda cell, _: self._convert(cell, files))
            shown = {key: _typed("table", _value=rows)}
        else:
            with decoded(media) as value:  # The dashboard shows no lists.
                items = {f"{key}/{n}": item for n, item in enumerate(value.items)} or {key: value}
                shown = {name: self._convert(item, files) for name, item in items.items()}
        for name, content in files.items():
            self._store.put_media(self._name, name, content)
            self._run.progress()
        return shown

    def _convert(self, value: Any, files: dict[str, bytes]) -> Any:
        if not isinstance(value, StoredMedia):
            return value
        if value.items:
            return [self._convert(item, files) for item in value.items]
        if value.kind == "text":
            return _typed("markdown", _value=value.text())
        if value.kind == "histogram":
            bins = value.bins()
            return _typed("histogram", bins=list(bins.edges), values=list(bins.counts))
        if value.kind == "table":
            columns, rows = value.table()
            cells = ([self._convert(cell, files) for cell in row] for row in rows)
            return _typed("table", _value=[dict(zip(columns, row, strict=True)) for row in cells])
        if value.kind not in _TYPES:
            raise BadValueError(f"Trackio has no place for a {value.kind} in a result")
        extension, content = encode(value)
        files[name := f"{_digest(content)}.{extension}"] = content
        path = f"{self._store.folder}/{self._name}/{name}"
        kind = "image" if extension == "gif" else _TYPES[value.kind]
        return _typed(kind, file_path=path, caption=value.caption)

    def _send_output(self) -> None:
        """Replace the chunks that have grown, under the names that the dashboard looks for."""
        text, run = self._run.output(), hashlib.sha256(self._run.info.key.encode()).hexdigest()
        first = self._run.state.get("output", 0) // _OUTPUT_CHUNK * _OUTPUT_CHUNK
        for start in range(first, len(text), _OUTPUT_CHUNK):
            chunk = text[start : start + _OUTPUT_CHUNK].encode(errors="replace")
            self._store.put_media(self._name, f"console-0-{run}-{start:012d}.log", chunk)
            self._run.progress()
        self._run.state["output"] = len(text)

    def uploads(self, artifact: api.Artifact) -> Iterator[Upload]:
        if artifact.source == "registered_model":
            self._run.warn(f"Trackio gets the model {artifact.name!r}, but no registry entry")
        manifest: list[Entry] = []
        if artifact.path is None and (uri := artifact.uri):
            uri = Path(uri).as_uri() if uri.startswith("/") else uri.replace(" ", "%20")
            manifest.append({"path": "reference", "ref": uri, "digest": uri, "size": 0})
        for file in sorted(Path(artifact.path).rglob("*")) if artifact.path else ():
            if file.is_file():
                path, (digest, size) = file.relative_to(artifact.path or ""), hash_file(file)
                manifest.append({"path": path.as_posix(), "digest": digest, "size": size})
                yield f"file {path}", functools.partial(self._store.put_blob, file, digest)
        if not manifest:
            raise BadValueError("Trackio takes no artifact without files")
        # The names belong to the project, and each run is to have versions of its own.
        name, run = artifact.name, self._run.info.id
        fields = {
            "name": self._label(name if run in name else f"{name}-{run}"),
            "type": artifact.type,
            "description": None,
            "manifest": manifest,
            "metadata": {"step": artifact.step, **artifact.metadata},
            "aliases": [self._label(alias) for alias in artifact.aliases],
            "run_name": self._name,
            "run_id": self._run.info.key,
        }
        yield "version", functools.partial(self._store.commit_artifact, _storable(fields))


def _storable(value: Any) -> Any:
    """Spell NaN and infinity as Trackio does, and the integers that it refuses as text."""

    def integer(text: str) -> int | str:
        return number if abs(number := int(text)) < 2**63 else text

    return json.loads(json.dumps(value), parse_constant=str, parse_int=integer)


def _repair_label(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]|^v(?=\d+$)", "_", name)


def _typed(kind: str, **fields: Any) -> Entry:
    return {"_type": f"trackio.{kind}", **fields}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat()
