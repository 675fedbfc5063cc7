"""The store inside a `Tracker`'s directory, which has to survive a move or a copy of that."""

from __future__ import annotations

import contextlib
import re
import sqlite3
from collections.abc import Callable
from pathlib import Path

from ray_trackers.common.compatibility import unsupported
from ray_trackers.journal.cursor import CursorFile
from ray_trackers.journal.lines import Journal

ARTIFACTS = "mlartifacts"
#: The tables and columns in which MLflow keeps absolute locations. The first two must exist.
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_ROOT = re.compile(rf"(file:///.*/{ARTIFACTS})(/0)?")


def store_name(directory: Path) -> str:
    """Return the store's name in `describe`. It finds the cursor, so a move must not change it."""
    for file in CursorFile.all_of(Journal.of(directory, "tracker")):
        destination = file.load().destination
        options = destination.get("options", {})
        if destination.get("kind") == "mlflow" and options.get("artifact_location"):
            return str(options.get("store_name") or options["tracking_uri"])
    return "in the run's directory"


def relocate_artifacts(directory: Path, warn: Callable[[str], None]) -> None:
    """Point the store at the files beside it. MLflow has no call that changes a location."""
    database, root = directory / "mlflow.db", (directory / ARTIFACTS).as_uri()
    with contextlib.closing(sqlite3.connect(database, timeout=20)) as store, store:
        columns = [
            place
            for place in _LOCATIONS
            if store.execute("SELECT 1 FROM pragma_table_info(?) WHERE name = ?", place).fetchall()
        ]
        if not set(_LOCATIONS[:2]) <= set(columns):
            warn(unsupported("mlflow", "Keeping artifacts when a run's directory moves"))
            return
        rows = store.execute("SELECT artifact_location FROM experiments").fetchall()
        roots = {match[1] for (location,) in rows if (match := _ROOT.fullmatch(location or ""))}
        for old in roots - {root}:
            for table, column in columns:
                store.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": root},
                )
