"""Getting each row into W&B's offline folders once."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from ray_trackers.common.compatibility import unsupported
from ray_trackers.events import records
from ray_trackers.sinks.api import Record, Status
from ray_trackers.sinks.wandb.writer import EXIT_CODES, NOTHING, Writer

#: A folder is finished after this much, so that the snapshots in it can go.
_FOLDER_BYTES = 256 << 20


class OfflineWriter(Writer):
    """Rows count as delivered once their folder is finished. An unfinished one is made again."""

    def open(self) -> None:
        self._discard_unfinished()
        # Older SDKs name the folder by the second, and would write over the previous one.
        time.sleep(max(0.0, min(1.0, self._state.get("opened", 0) + 1 - time.time())))
        self._state["finished_folders"] = sorted(folder.name for folder in self._folders())
        self._run.save_state()
        self._start(None, {})
        is_found = Path(self._client.wandb_run.dir).parent.name in [f.name for f in self._folders()]
        if self._sink.mode == "offline" and not is_found:
            self._run.warn(unsupported("wandb", "deleting an unfinished offline folder"))
        self._state["opened"] = int(time.time())
        self._artifact_bytes = 0
        self._between_folders = False

    def write(self, batch: Sequence[Record]) -> None:
        if self._between_folders:
            self.open()
        super().write(batch)

    def confirmed(self) -> int | None:
        if not self._between_folders:
            self._client.core.check_alive()
            if self._artifact_bytes < _FOLDER_BYTES:
                return NOTHING
            self.close(None)
        return None

    def close(self, status: Status | None) -> None:
        if self._between_folders:
            if status is None:
                return
            self.open()
        if status:
            self._complete_tables()
        self._client.finish(EXIT_CODES[status])
        del self._state["finished_folders"]  # Saved together with the cursor that passes it.
        self._between_folders = True

    def _log(self, result: records.Result) -> None:
        self._client.log(result, result.number)

    def _upload(self, artifact: records.Artifact) -> None:
        if artifact.source == records.REGISTERED_MODEL:
            self._run.warn(
                f"an offline run cannot compare models: at `wandb sync`, this version of "
                f"{artifact.name!r} takes the alias `best` whatever its holder scored"
            )
        self._client.log_artifact(artifact, copy=True)
        self._artifact_bytes += artifact.size_bytes

    def _folders(self) -> list[Path]:
        root = Path(self._sink.init.get("dir") or self._run.directory)
        name = re.compile(rf"offline-run-\d+_\d+-{re.escape(self._run_id)}(-\d)?")
        return [path for path in root.glob("*wandb/offline-run-*") if name.fullmatch(path.name)]

    def _discard_unfinished(self) -> None:
        finished = self._state.get("finished_folders")
        if finished is None:
            return
        for folder in self._folders():
            if folder.name not in finished:
                shutil.rmtree(folder)
