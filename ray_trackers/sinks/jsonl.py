"""Plain files that any tool reads."""

from __future__ import annotations

import json
import math
import shutil
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from ray_trackers.common.files import link_or_copy, write_atomically
from ray_trackers.events import records
from ray_trackers.events.records import Record, Status
from ray_trackers.sinks.base import BadValueError
from ray_trackers.sinks.local import LocalSink
from ray_trackers.sinks.names import clash_is_bad_value, safe_file_name, safe_path


class JsonlSink(LocalSink):
    """Writes `metrics.jsonl`, or `metrics.<scope>.jsonl`, with one line for each result.

    Beside them go `run.json` (config, tags, summary, status), `media/` and `artifacts/`.

    Args:
        directory: Each run gets a folder in it. Default: the run's own directory.
    """

    kind = "jsonl"

    def open(self) -> None:
        super().open()
        self._facts: dict[str, Any] = self.run.state.setdefault("facts", {})
        self._describe_run(None)

    def write(self, batch: Sequence[Record]) -> None:
        files: dict[str, bytearray] = defaultdict(bytearray)
        for record in batch:
            match record:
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
        if not all(isinstance(record, records.Result) for record in batch):
            self._describe_run(None)
        self.append(files)

    def close(self, status: Status | None) -> None:
        self._describe_run(status)
        super().close(status)

    def _metrics_file(self, scope: str) -> str:
        if not scope:
            return "metrics.jsonl"
        return f"metrics.{safe_file_name(scope, self.run.warn, spare=len('metrics..jsonl'))}.jsonl"

    def _note(self, section: str, values: dict[str, Any]) -> None:
        self._facts.setdefault(section, {}).update(values)

    def _describe_run(self, status: Status | None) -> None:
        info = self.run.info
        run: dict[str, Any] = {
            "id": info.id,
            "name": info.name,
            "group": info.group,
            "status": status or "running",
        }
        run |= {"started": _zoned(info.started), "config": info.config, **self._facts}
        write_atomically(self.home / self._run_file(), _json(run, indent=2) + b"\n")

    def _run_file(self) -> str:
        """Return "run.json", unless the user keeps a file of that name in the directory."""
        if "run_file" not in self.run.state:
            taken = (self.home / "run.json").exists()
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
        prefix = f"{result.scope}/" if result.scope else ""
        for key, value in values.items():
            name = key.removeprefix(prefix)
            if name in ("step", "at") and value != row[name]:
                name = f"{name}--reported"
                self.run.warn(f"jsonl has a column {key!r} of its own; yours is logged as {name!r}")
            row[name] = value
        return row

    def _media(self, key: str, media: records.Media, result: records.Result) -> object:
        from ray_trackers.sinks import encoding

        if (value := encoding.inline(media)) is not None:
            return value
        extension, content = encoding.to_file(media)
        # A retry logs a step again, and both lines must keep their own file.
        folder = safe_path(key, self.run.warn)
        name = f"media/{folder}/{result.step}-{result.number}.{safe_file_name(extension)}"
        with clash_is_bad_value():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.home / name, content)
        return {"type": media.kind, "path": name}

    def _keep(self, artifact: records.Artifact) -> dict[str, Any]:
        entry = {key: getattr(artifact, key) for key in ("name", "type", "aliases", "step", "uri")}
        # A second copy of each checkpoint inside its trial would defeat `num_to_keep`.
        beside_original = artifact.source == records.CHECKPOINT and self.directory is None
        if artifact.path and not beside_original:
            entry["path"] = f"artifacts/{safe_path(artifact.folder, self.run.warn)}"
            target = self.home / entry["path"]
            with clash_is_bad_value():
                shutil.copytree(
                    artifact.path, target, copy_function=link_or_copy, dirs_exist_ok=True
                )
        return {"at": _zoned(artifact.time), **entry}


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
