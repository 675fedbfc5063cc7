"""TensorBoard event files."""

from __future__ import annotations

import importlib
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ray_trackers.sinks.api import Links, Record, RunInfo, Status, import_lean
from ray_trackers.sinks.shared.file_sink import FileSink
from ray_trackers.sinks.shared.folders import LocalFolder
from ray_trackers.sinks.shared.names import safe_file_name


class TensorBoardSink(FileSink):
    """Writes scalars, media, text and hyperparameters for TensorBoard.

    Args:
        directory: A path or a URI, in which each run gets a folder. Default: `tensorboard/` in
            the run's directory.
    """

    kind = "tensorboard"
    default_subdirectory = "tensorboard"

    def links(self, info: RunInfo, state: Mapping[str, Any], place: str) -> Links:
        return Links(command=f"tensorboard --logdir {shlex.quote(self.directory or place)}")

    def warm_up(self) -> None:
        super().warm_up()
        import_lean("tensorboardX", without=["torch", "matplotlib", "boto3", "comet_ml"])
        importlib.import_module("ray_trackers.sinks.tensorboard.events")

    def open(self) -> None:
        from ray_trackers.sinks.tensorboard.events import EventEncoder

        super().open()
        info = self.run.info
        self._file = f"events.out.tfevents.{int(info.started)}.{safe_file_name(info.id)}"
        self._encoder = EventEncoder(self.run)

    def write(self, batch: Sequence[Record]) -> None:
        opening = self._encoder.opening() if self.folder.is_empty(self._file) else b""
        events = opening + b"".join(map(self._encoder.encode, batch))
        self.folder.append({self._file: events, **self.output_in(batch)})
        self.run.state["ended"] = None

    def close(self, status: Status | None) -> None:
        if status is not None and status != self.run.state.get("ended"):
            self._end(self._encoder.ending(status))
            self.run.state["ended"] = status
        super().close(status)

    def _end(self, ending: bytes) -> None:
        from ray_trackers.sinks.tensorboard.events import replace_ending

        folder = self.folder  # Remote storage cannot change a file in place.
        if not (
            isinstance(folder, LocalFolder) and replace_ending(folder.home / self._file, ending)
        ):
            folder.append({self._file: ending})
