"""Getting each row into W&B's offline folders once."""

from __future__ import annotations

import os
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
#: A folder's name ends with its run's id, and with a number if the name was taken.
_FOLDER, _REPEAT = re.compile(r"offline-run-\d+_\d+-(.+)"), re.compile(r"-\d$")


class OfflineWriter(Writer):
    """Rows count as delivered once their folder is finished. An unfinished one is made again."""

    def open(self) -> None:
        self._discard_unfinished()
        # Older SDKs name the folder by the second, and would write over the previous one.
        time.sleep(max(0.0, min(1.0, self._state.get("opened", 0) + 1 - time.time())))
        self._state["finished_folders"] = sorted(folder.name for folder in self._folders())
        self._run.save_state()
        self._start(None, {})
        made = Path(self._client.wandb_run.dir).parent.name
        is_found = self._is_own(made) and any((home / made).is_dir() for home in self._homes())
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
        # A whole sweep may share one `dir`, so the others' names get only the quickest of looks.
        run_id = self._run_id
        return [
            home / name
            for home in self._homes()
            for name in os.listdir(home)
            if run_id in name and self._is_own(name)
        ]

    def _homes(self) -> list[Path]:
        root = Path(self._sink.init.get("dir") or self._run.directory)
        return [home for name in ("wandb", ".wandb") if (home := root / name).is_dir()]

    def _is_own(self, folder_name: str) -> bool:
        match = _FOLDER.fullmatch(folder_name)
        return match is not None and self._run_id in (match[1], _REPEAT.sub("", match[1]))

    def _discard_unfinished(self) -> None:
        finished = self._state.get("finished_folders")
        if finished is None:
            return
        for folder in self._folders():
            if folder.name not in finished:
                shutil.rmtree(folder)
