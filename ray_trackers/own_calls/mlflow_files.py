"""The artifact repository behind `setup_mlflow`: files go to the run, and a copy stays to read."""

from __future__ import annotations

import os
import posixpath
import re
import sqlite3
import tempfile
import urllib.parse
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.entities import FileInfo
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository, verify_artifact_path
from mlflow.utils.async_logging.run_operations import RunOperations

from ray_trackers.channel.messages import ArtifactInfo
from ray_trackers.channel.outlets import files_by_name
from ray_trackers.common.secrets import explain
from ray_trackers.own_calls.current import unserved, warn
from ray_trackers.own_calls.mlflow_models import model_in
from ray_trackers.own_calls.mlflow_run import MLflowRun
from ray_trackers.own_calls.mlflow_runs import runs
from ray_trackers.own_calls.mlflow_tables import append_rows, is_table
from ray_trackers.own_calls.mlflow_uri import ID_PREFIX, SCHEME


class TrialFiles(ArtifactRepository):  # type: ignore[misc]
    def log_artifact(self, local_file: str, artifact_path: str | None = None) -> None:
        log = self._log_table if is_table(Path(local_file)) else self._log
        log(Path(local_file), self._place(artifact_path))

    def log_artifacts(self, local_dir: str, artifact_path: str | None = None) -> None:
        self._log(Path(local_dir), self._place(artifact_path))

    def _log_artifact_async(
        self, filename: str, artifact_path: str | None = None, artifact: Any = None
    ) -> Any:
        """This is how `log_image` asks. MLflow's queue could die with the trial's actor."""
        with tempfile.TemporaryDirectory() as directory:
            artifact.save(path := os.path.join(directory, filename))
            self.log_artifact(path, artifact_path)
        return RunOperations([])

    def list_artifacts(self, path: str | None = None) -> list[Any]:
        entries = runs.copies_of(self._run()).listing(self._place(path))
        return [
            FileInfo(posixpath.join(path or "", name), size is None, size)
            for name, size in sorted(entries.items())
        ]

    def delete_artifacts(self, artifact_path: str | None = None) -> None:
        warn(unserved("MLflow's delete_artifacts"))

    def _download_file(self, remote_file_path: str, local_path: str) -> None:
        if not runs.copies_of(self._run()).restore(self._place(remote_file_path), Path(local_path)):
            raise MlflowException(
                f"No such artifact: {remote_file_path!r}. Only the last GiB of what this "
                f"process logged can be read back."
            )

    def _run(self) -> MLflowRun:
        run_id = urllib.parse.urlsplit(self.artifact_uri).netloc
        return runs.find(run_id if run_id.startswith(ID_PREFIX) else None)

    def _place(self, artifact_path: str | None) -> str:
        base = urllib.parse.unquote(self.artifact_uri.partition("://")[2].partition("/")[2])
        place = posixpath.normpath(posixpath.join(base.strip("/"), artifact_path or ""))
        verify_artifact_path(None if place == "." else place)
        return "" if place == "." else place

    def _log_table(self, file: Path, folder: str) -> None:
        run, name = self._run(), posixpath.join(folder, file.name)
        copies = runs.copies_of(run)
        row_count = append_rows(run, file, name, copies.rows_sent.get(name, 0))
        try:
            copies.add({name: file})
            copies.rows_sent[name] = row_count
        except (OSError, sqlite3.Error) as error:
            warn(f"{name!r} cannot be read back in this process: {explain(error)}")

    def _log(self, source: Path, folder: str) -> None:
        source.stat()  # A wrong path raises, as it does in MLflow.
        run = self._run()
        current = run.root.current
        files, place, logged = files_by_name(source), folder, None
        if found := model_in(run, folder, files.get("MLmodel")):
            model, within = found
            place = posixpath.join(model.folder, within).rstrip("/")
            logged = model.as_json(current)
            if model.has_files or within:
                logged["added_to"] = within
            model.has_files |= "MLmodel" in files
            current.wait_for_reports()
        label = current.scoped(place or (source.name if source.is_file() else "files"))
        name = "mlflow-" + re.sub(r"[^\w.-]", "-", label, flags=re.ASCII)[:120]
        with tempfile.TemporaryDirectory() as scratch:
            try:
                if "MLmodel" in files:
                    files["MLmodel"] = _portable(files["MLmodel"], Path(scratch, "MLmodel"))
                runs.copies_of(run).add({posixpath.join(folder, n): files[n] for n in files})
            except (OSError, UnicodeError, sqlite3.Error) as error:
                warn(f"{label!r} cannot be read back in this process: {explain(error)}")
            if files:
                info = ArtifactInfo(name, "mlflow", folder=current.scoped(place).rstrip("/"))
                current.handle.log_files(files, replace(info, logged_model=logged))


def _portable(description: Path, target: Path) -> Path:
    """Copy an MLmodel file without the ids and the URI that only this process knows."""
    if f"\nrun_id: {ID_PREFIX}" not in (text := description.read_text("utf-8")):
        return description
    text = re.sub(r"(?m)^(run_id|model_id): .*\n", "", text)
    target.write_text(re.sub(rf" {SCHEME}://[^/]*/(.*?)(@m-\w+)?\n", r" \1\n", text), "utf-8")
    return target
