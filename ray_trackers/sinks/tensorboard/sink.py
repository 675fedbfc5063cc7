"""TensorBoard event files."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from ray_trackers.common.imports import import_lean
from ray_trackers.events.records import Record, Status
from ray_trackers.sinks.local import LocalSink
from ray_trackers.sinks.names import safe_file_name


class TensorBoardSink(LocalSink):
    """Writes scalars, media, text and hyperparameters for TensorBoard.

    Args:
        directory: Each run gets a folder in it. Default: `tensorboard/` in the run's directory.
    """

    kind = "tensorboard"
    default_subdirectory = "tensorboard"

    def warm_up(self) -> None:
        import_lean("tensorboardX", without=["torch", "matplotlib", "boto3", "comet_ml"])
        importlib.import_module("ray_trackers.sinks.tensorboard.events")

    def open(self) -> None:
        from ray_trackers.sinks.tensorboard.events import EventEncoder

        super().open()
        info = self.run.info
        self._file = f"events.out.tfevents.{int(info.started)}.{safe_file_name(info.id)}"
        self._encoder = EventEncoder(self.run)

    def write(self, batch: Sequence[Record]) -> None:
        path = self.home / self._file
        is_new = not path.exists() or path.stat().st_size == 0
        opening = self._encoder.opening() if is_new else b""
        self.append({self._file: opening + b"".join(map(self._encoder.encode, batch))})

    def close(self, status: Status | None) -> None:
        if status is not None:
            self.append({self._file: self._encoder.ending(status)})
        super().close(status)
