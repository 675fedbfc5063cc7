"""Logging rows, facts and files to one `wandb.Run`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import wandb

from ray_trackers.common.compatibility import unsupported
from ray_trackers.events import records
from ray_trackers.sinks.api import BadValueError, Renamer, TransientError, explain, repair_path
from ray_trackers.sinks.shared.contract import OUTPUT_FILE
from ray_trackers.sinks.wandb import login
from ray_trackers.sinks.wandb.charts import Charts
from ray_trackers.sinks.wandb.core import Core
from ray_trackers.sinks.wandb.fields import WandbSinkFields
from ray_trackers.sinks.wandb.labels import run_id_of
from ray_trackers.sinks.wandb.opening import open_run

_RESERVED = ("_step", "_timestamp", "_runtime", "_wandb")
#: A media file is named after its key, its step and a hash.
_MEDIA_BYTES = 210
_LINES_PER_CALL = 1000
#: Internal to the SDK. They send a media value's file, and tell its name.
_FILE_METHODS = ("bind_to_run", "to_json")
_REFUSED_ARTIFACT = re.compile(
    r"returned error (400|409|413)|already exists with type|cannot be changed"
)


class Client:
    def __init__(self, sink: WandbSinkFields, resume: object, settings: Mapping[str, Any]) -> None:
        self._sink, self._run = sink, sink.run
        self._name = Renamer("W&B", _repair_key, 1000, sink.run.warn)
        self._media_name = Renamer("W&B", _repair_media_key, 200, sink.run.warn, _MEDIA_BYTES)
        # A table is also an artifact, whose name of 128 characters at most is made of its key.
        room = max(20, 128 - len(f"run-{run_id_of(sink.init, sink.run.info)}-_table"))
        self._table_name = Renamer("W&B", _repair_media_key, room, sink.run.warn, _MEDIA_BYTES)
        self.artifact_name = Renamer("W&B", _repair_artifact_name, 128, sink.run.warn)
        self.wandb_run = open_run(sink, resume, settings)
        folder = Path(self.wandb_run.dir).parent
        self.core = Core(folder, None if sink.mode == "disabled" else sink.run.warn)
        if not all(hasattr(wandb.Image, method) for method in _FILE_METHODS):
            sink.run.warn(unsupported("wandb", "checking that media files reach the server"))
        self.charts = Charts(self.wandb_run, sink.run)
        if not self._run.state.get("hook_called"):
            login.call_hook(login.RUN_HOOK, self._run.warn, self.wandb_run)
            self._run.state["hook_called"] = True

    def log(self, result: records.Result, step: int) -> list[str]:
        """Log a result as row `step`, and return the names of its files.

        W&B drops a row whose step goes back, so `step` counts rows, and the result's own step
        is a value in the row.
        """
        axis, position, values = result.as_reported()
        row: dict[str, Any] = {
            self._name(key): float(value) if isinstance(value, int) and value >> 63 > 0 else value
            for key, value in values.items()
            if value is not None
        }
        media = self._media(result, self._run.drop) if result.media else {}
        row |= media
        axis = self._name(axis)
        row.setdefault(axis, position)
        self.charts.place(row, axis, is_system=result.is_system)
        row |= {
            "_timestamp": result.time,
            "_runtime": max(0.0, result.time - self._run.info.started),
        }
        if media:  # The SDK names files after the step that it has reached, not the row's.
            self.wandb_run.log({}, step=step, commit=False)
        try:
            self.wandb_run.log(row, step=step, commit=True)
        except (ValueError, TypeError) as error:  # The SDK binds media only now.
            if not media:
                raise
            for key in result.media:
                self._run.drop(f"{key!r}: {explain(error)}")
            return self.log(replace(result, media={}), step)
        return self._file_names(media.values())

    def send_media(self, result: records.Result) -> list[str]:
        """Send the files of the row `result.step` again, and return their names."""
        media = self._media(result, lambda reason: None)  # Drops were counted with the row.
        for key, value in media.items():
            for item in _file_values(value):
                is_chart = item is getattr(value, "table", None)
                item.bind_to_run(self.wandb_run, f"{key}_table" if is_chart else key, result.step)
        return self._file_names(media.values())

    def show_tables(self, row_counts: Mapping[str, int]) -> list[str]:
        """Put tables that grow into the summary, and return the names of their files."""
        if not row_counts:
            return []
        from ray_trackers.sinks.wandb.media import Converter
        from ray_trackers.sinks.wandb.tables import whole_table

        converter, names = Converter(self._sink.image_kwargs, self._sink.video_kwargs), []
        for key, row_count in row_counts.items():
            for name, table in whole_table(self._run, key, row_count, converter).items():
                try:
                    self.wandb_run.summary[self._table_name(name)] = table
                except (ValueError, TypeError) as error:  # The SDK binds media only now.
                    self._run.drop(f"{key!r}: {explain(error)}")
                else:
                    names += self._file_names([table])
                self._run.progress()
        return names

    def update(self, config: dict[str, Any], summary: dict[str, Any]) -> None:
        if config:
            renamed = {self._name(key): value for key, value in config.items()}
            self.wandb_run.config.update(renamed, allow_val_change=True)
        if summary:
            self.wandb_run.summary.update({self._name(key): v for key, v in summary.items()})

    def attach_text(self, name: str, text: str) -> None:
        path = Path(self.wandb_run.dir, name)
        path.write_text(text, encoding="utf-8")
        self.wandb_run.save(str(path), base_path=self.wandb_run.dir, policy="now")

    def show_output(self, text: str, lines_held: int) -> int:
        """Add the lines of `text` that the Logs tab lacks, and return how many it then has."""
        if not hasattr(self.wandb_run, "write_logs"):  # It came with wandb 0.27.
            self.attach_text(OUTPUT_FILE, text)
            return 0
        lines = text.split("\n")[:-1]
        for start in range(lines_held, len(lines), _LINES_PER_CALL):
            self.wandb_run.write_logs("\n".join(lines[start : start + _LINES_PER_CALL]) + "\n")
        return max(lines_held, len(lines))

    def log_artifact(self, record: records.Artifact, *, copy: bool) -> Any:
        """Hand over an artifact. Without `copy`, its files must stay until it is committed."""
        place = {"step": record.step, "uri": record.uri}
        metadata = {key: each for key, each in place.items() if each is not None} | record.metadata
        try:
            artifact = wandb.Artifact(
                self.artifact_name(record.name), record.type, metadata=metadata
            )
            if record.path is not None:
                policy = "mutable" if copy else "immutable"
                artifact.add_dir(record.path, skip_cache=True, policy=policy)
            else:
                # Not `add_reference`, which wants the store's SDK, and reads what a URI names.
                with artifact.new_file("reference.txt", encoding="utf-8") as file:
                    file.write(f"{record.uri}\n")
            aliases = [re.sub("[/:]", "_", alias) for alias in record.aliases]
            return self.wandb_run.log_artifact(artifact, aliases=aliases)
        except ValueError as error:
            raise BadValueError(str(error)) from error

    def upload(self, record: records.Artifact) -> None:
        """Return once the server has committed the artifact."""
        artifact = self.log_artifact(record, copy=False)
        try:
            self.core.wait_for(artifact.wait)
        except ValueError as error:
            kind = BadValueError if _REFUSED_ARTIFACT.search(str(error)) else TransientError
            raise kind(str(error)) from error
        except Exception as error:
            # After the commit the SDK reads the artifact back. A failure of that costs nothing.
            if type(error).__name__ not in ("WandbApiFailedError", "CommError", "HTTPError"):
                raise

    def finish(self, exit_code: int, meanwhile: Callable[[], None] = lambda: None) -> None:
        self.core.wait_for(lambda: self.wandb_run.finish(exit_code=exit_code), meanwhile)
        self.core.release()

    def _file_names(self, values: Iterable[Any]) -> list[str]:
        if self._sink.mode == "disabled":  # The SDK then makes no files, and cannot name any.
            return []
        described = [item.to_json(self.wandb_run) for v in values for item in _file_values(v)]
        layers = [
            *(x for d in described for k in ("masks", "boxes") for x in d.get(k, {}).values())
        ]
        return [each["path"] for each in described + layers if each.get("size") and "path" in each]

    def _media(self, result: records.Result, drop: Callable[[str], None]) -> dict[str, Any]:
        from ray_trackers.sinks.wandb.media import to_wandb

        row = {}
        for key, media in () if result.appends_rows else result.media.items():
            try:
                value = to_wandb(media, self._sink.image_kwargs, self._sink.video_kwargs)
                row[(self._table_name if media.kind == "table" else self._media_name)(key)] = value
            except BadValueError as error:
                drop(f"{key!r}: {error}")
        return row


def _file_values(value: Any) -> list[Any]:
    """Return the parts of a row's value that are files: a gallery's items, or a chart's table."""
    items = value if isinstance(value, list) else [getattr(value, "table", value)]
    return [item for item in items if all(hasattr(item, method) for method in _FILE_METHODS)]


def _repair_key(key: str) -> str:
    return key.lstrip("_") if key in _RESERVED else key


def _repair_media_key(key: str) -> str:
    # It names a file, and the SDK takes "a:" at the start for a drive.
    path = re.sub(r"^(.):", r"\1_", _repair_key(key))
    return repair_path(path, forbidden=r"[\x00-\x1f\\*?\[\]]")


def _repair_artifact_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)
