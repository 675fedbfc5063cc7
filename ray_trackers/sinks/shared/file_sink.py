"""What the sinks that write plain files share."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ray_trackers.common.files import check_directory
from ray_trackers.common.locations import is_uri, normalized, without_credentials
from ray_trackers.common.secrets import Secret
from ray_trackers.events.records import Output, Record, Status
from ray_trackers.sinks.shared.contract import OUTPUT_FILE, Sink
from ray_trackers.sinks.shared.folders import Folder, LocalFolder


class FileSink(Sink):
    """Writes each run into a `Folder`, under a directory or a URI."""

    #: Where it writes inside the run's own directory, when it is given none.
    default_subdirectory = ""
    newer_records = (Output,)
    #: The URI with its credentials. Once they are lost, the environment's are used.
    _whole_uri = Secret()

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        self.directory: str | None = None
        location = normalized(directory or "")
        if is_uri(location):
            self.directory = without_credentials(location)
            self._whole_uri = Secret(location if location != self.directory else None)
        elif location:
            self.directory = os.path.abspath(os.path.expanduser(location))

    def keeps_files(self) -> bool:
        return True

    def options(self) -> dict[str, Any]:
        return {"directory": self.directory}

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Sink:
        if str(options.get("directory")).lower().startswith("fsspec+"):
            raise ValueError("a journal may not choose fsspec's code. Pass the URI with --to.")
        return super().from_options(options)

    def describe(self) -> str:
        return f"{self.kind} {self.directory}" if self.directory else self.kind

    def prepare(self, directory: Path | None) -> None:
        if self.directory and not is_uri(self.directory):
            check_directory(self.directory)

    def warm_up(self) -> None:
        if is_uri(self.directory or ""):
            importlib.import_module("ray_trackers.sinks.shared.remote_folder")

    def open(self) -> None:
        self.folder = self._open_folder()

    def close(self, status: Status | None) -> None:
        self.folder.close(ended=status is not None)

    def output_in(self, batch: Sequence[Record]) -> dict[str, bytes]:
        """Return what to append to `output.log`, or to another file if that is the user's."""
        text = "".join(record.text for record in batch if isinstance(record, Output))
        if not text:
            return {}
        state, spare = self.run.state, "output.tracker.log"
        if "output_is_taken" not in state:
            state["output_is_taken"] = self.folder.is_taken(OUTPUT_FILE)
            self.run.save_state()
        return {spare if state["output_is_taken"] else OUTPUT_FILE: text.encode(errors="replace")}

    def _open_folder(self) -> Folder:
        if self.directory is None:
            return LocalFolder(self.run, self.run.directory / self.default_subdirectory)
        if not is_uri(self.directory):
            return LocalFolder.claim(self.run, self.directory)
        from ray_trackers.sinks.shared.remote_folder import StoredFolder  # pyarrow is heavy.

        return StoredFolder(self.run, self._whole_uri.value or self.directory)
