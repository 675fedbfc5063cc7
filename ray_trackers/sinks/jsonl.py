"""Plain files that any tool reads."""

from __future__ import annotations

import functools
import json
import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ray_trackers.events import records
from ray_trackers.sinks.api import BadValueError, FatalError, Links, Record, RunInfo, Status, Upload
from ray_trackers.sinks.shared.file_sink import FileSink
from ray_trackers.sinks.shared.names import safe_file_name, safe_path


class JsonlSink(FileSink):
    """Writes `metrics.jsonl`, or `metrics.<scope>.jsonl`, with one line for each result.

    Beside them go `run.json` (config, tags, summary, status), `rows.<table>.jsonl`, `media/` and
    `artifacts/`.

    Args:
        directory: A path or a URI, in which each run gets a folder. Default: the run's own
            directory.
    """

    kind = "jsonl"

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        command = "report" if state else "watch"  # A run that has just begun has no state yet.
        return Links(command=f"ray-trackers {command} {shlex.quote(place)}")

    def open(self) -> None:
        super().open()
        self._facts: dict[str, Any] = self.run.state.setdefault("facts", {})
        self._run_file = self._choose_run_file()
        self._is_described = False

    def write(self, batch: Sequence[Record]) -> None:
        files: dict[str, bytearray] = defaultdict(bytearray)
        for record in batch:
            match record:
                case records.Result() if record.appends_rows:
                    for key in record.media:
                        files[self._rows_file(key)] += self._appended(key, record)
                case records.Result(scope=scope):
                    files[self._metrics_file(scope)] += _json(self._row(record)) + b"\n"
                case records.Artifact():
                    files["artifacts.jsonl"] += _json(self._keep(record)) + b"\n"
                case records.Config():
                    self._note("config_changes", record.added | record.changed)
                case records.Tags():
                    self._note("tags", record.values)
                case records.Summary():
                    self._note("summary", record.values)
                case records.Failure():
                    self._note("errors", {f"attempt {record.attempt}": record.traceback})
                # Shown at once, because `close` waits for the uploads.
                case records.End():
                    self.run.state["status"] = record.status
                case records.Open():
                    self.run.state["status"] = None
        self.folder.append({**files, **self.output_in(batch)})
        has_facts = not all(isinstance(each, records.Result | records.Output) for each in batch)
        if has_facts or not self._is_described:
            self._describe_run()

    def uploads(self, record: Record) -> Iterator[Upload]:
        match record:
            case records.Result() if record.appends_rows:
                for key, part in record.media.items():
                    for name, content in self._rows(key, part)[1].items():
                        yield name, functools.partial(self.folder.put, name, content)
            case records.Result():
                for key in record.media:
                    yield key, functools.partial(self._upload_media, key, record)
            case records.Artifact(path=str(path)):
                for file in sorted(filter(Path.is_file, Path(path).rglob("*"))):
                    name = f"{self._artifact_folder(record)}/{file.relative_to(path).as_posix()}"
                    yield name, functools.partial(self.folder.copy, name, file)

    def close(self, status: Status | None) -> None:
        if status and status != self.run.state.get("status"):
            self.run.state["status"] = status
            self._describe_run()
        super().close(status)

    def _metrics_file(self, scope: str) -> str:
        if not scope:
            return "metrics.jsonl"
        return f"metrics.{safe_file_name(scope, self.run.warn, spare=len('metrics..jsonl'))}.jsonl"

    def _rows_file(self, key: str) -> str:
        return f"rows.{safe_file_name(key, self.run.warn, spare=len('rows..jsonl'))}.jsonl"

    def _appended(self, key: str, result: records.Result) -> bytes:
        try:
            rows, files = self._rows(key, result.media[key])
            for name, content in files.items() if self.folder.is_local else ():
                self.folder.put(name, content)
        except BadValueError as error:
            self.run.drop(f"{key!r}: {error}")
            return b""
        if files and not self.folder.is_local:
            self.upload_later(result)
        return b"".join(_json(row) + b"\n" for row in rows)

    def _rows(self, key: str, part: records.Media) -> tuple[list[Any], dict[str, bytes]]:
        """Return appended rows, and the files that their cells of media name."""
        from ray_trackers.sinks.encoding import read_rows
        from ray_trackers.sinks.shared import encoding

        files: dict[str, bytes] = {}

        def show(cell: Any, name: str) -> object:
            own = encoding.to_files(cell, f"media/{safe_path(key, self.run.warn)}/{name}")
            files.update(own)
            first, *more = own
            return {"type": cell.kind, "path": first} | ({"more": more} if more else {})

        return read_rows(part, show), files

    def _note(self, section: str, values: dict[str, Any]) -> None:
        self._facts.setdefault(section, {}).update(values)

    def _describe_run(self) -> None:
        info = self.run.info
        run: dict[str, Any] = {
            "id": info.id,
            "name": info.name,
            "group": info.group,
            "status": self.run.state.get("status") or "running",
        }
        run |= {"started": _zoned(info.started), "config": info.config, **self._facts}
        try:
            self.folder.put(self._run_file, _json(run, indent=2) + b"\n")
        except BadValueError as error:  # No record is to blame.
            raise FatalError(f"{self._run_file}: {error}. Use another directory.") from error
        self._is_described = True

    def _choose_run_file(self) -> str:
        """Return "run.json", unless the user keeps a file of that name in the directory."""
        if "run_file" not in self.run.state:
            taken = self.folder.is_taken("run.json")
            self.run.state["run_file"] = "run.tracker.json" if taken else "run.json"
            self.run.save_state()
        return safe_file_name(self.run.state["run_file"])

    def _row(self, result: records.Result) -> dict[str, Any]:
        _, step, scalars = result.as_reported()
        row: dict[str, Any] = {"step": step, "at": _zoned(result.time)}
        values: dict[str, Any] = dict(scalars)
        for key, media in result.media.items():
            try:
                values[key] = self._media(key, media, result)
            except BadValueError as error:
                self.run.drop(f"{key!r}: {error}")
        if not self.folder.is_local and (stored := _stored_media(result, values)):
            self.upload_later(replace(result, values={}, media=stored))
        prefix = f"{result.scope}/" if result.scope else ""
        for key, value in values.items():
            name = key.removeprefix(prefix)
            if name in ("step", "at") and value != row[name]:
                name = f"{name}--reported"
                self.run.warn(f"jsonl has a column {key!r} of its own; yours is logged as {name!r}")
            row[name] = value
        return row

    def _media(self, key: str, media: records.Media, result: records.Result) -> object:
        from ray_trackers.sinks.shared import encoding

        if (value := encoding.inline(media)) is not None:
            return value
        name, content = self._media_file(key, result)
        if self.folder.is_local:
            self.folder.put(name, content)
        return {"type": media.kind, "path": name}

    def _media_file(self, key: str, result: records.Result) -> tuple[str, bytes]:
        from ray_trackers.sinks.shared import encoding

        extension, content = encoding.to_file(result.media[key])
        # A retry logs a step again, and both lines must keep their own file.
        name = f"{result.step}-{result.number}.{safe_file_name(extension)}"
        return f"media/{safe_path(key, self.run.warn)}/{name}", content

    def _upload_media(self, key: str, result: records.Result) -> None:
        self.folder.put(*self._media_file(key, result))

    def _artifact_folder(self, artifact: records.Artifact) -> str:
        return (
            f"artifacts/{safe_path(artifact.folder, self.run.warn)}"
            if artifact.folder
            else "artifacts"
        )

    def _keep(self, artifact: records.Artifact) -> dict[str, Any]:
        entry = {key: getattr(artifact, key) for key in ("name", "type", "aliases", "step", "uri")}
        entry |= {"metadata": artifact.metadata} if artifact.metadata else {}
        # A second copy of each checkpoint inside its trial would defeat `num_to_keep`.
        beside_original = artifact.source == records.CHECKPOINT and self.directory is None
        if artifact.path and not beside_original:
            entry["path"] = self._artifact_folder(artifact)
            self.upload_later(artifact)
        return {"at": _zoned(artifact.time), **entry}


def _stored_media(result: records.Result, values: dict[str, Any]) -> dict[str, records.Media]:
    """Return the media for which the line names a file."""
    named = {key for key, value in values.items() if isinstance(value, dict) and "path" in value}
    return {key: media for key, media in result.media.items() if key in named}


def _zoned(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat(timespec="milliseconds")


def _json(value: object, indent: int | None = None) -> bytes:
    try:
        return json.dumps(value, allow_nan=False, indent=indent).encode()
    except ValueError:
        return json.dumps(_spell_out(value), indent=indent).encode()


def _spell_out(value: object) -> object:
    """JSON has no NaN or infinity, so they become the strings that `float` reads back."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: _spell_out(item) for key, item in value.items()}
    return [_spell_out(item) for item in value] if isinstance(value, list) else value
