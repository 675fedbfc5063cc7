"""Where a registered model's files come from, so that a sink need not upload them again."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ray_trackers.common.notices import Warnings
from ray_trackers.events import records
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import Journal

#: The file that makes a folder an MLflow model.
_DESCRIPTION = "MLmodel"

_R = TypeVar("_R", bound=records.Record)


def logged_model_of(best: records.BestCheckpoint, journal: Journal) -> records.Artifact | None:
    """Return the record of the logged model that is a run's best, unless that is a checkpoint."""
    label = posixpath.basename(best.folder)
    models = (a for a in _read(journal, records.Artifact) if a.source == records.LOGGED_MODEL)
    whole = (a for a in models if "added_to" not in a.metadata[records.LOGGED_MODEL])
    return next((a for a in whole if a.metadata[records.LOGGED_MODEL]["id"] == label), None)


def origin_of(
    best: records.BestCheckpoint, snapshot: Path, journal: Journal, progress: Callable[[], object]
) -> dict[str, Any]:
    """Return entries for the model's metadata. `docs/journal.md` lists them."""
    artifacts = [*_read(journal, records.Artifact), *_read(journal, records.Candidate)]
    if logged := logged_model_of(best, journal):
        origin = logged.metadata | {"mlflow_model": "."}
        is_alone = sum(each.folder == logged.folder for each in artifacts) == 1
        return origin | ({"same_files_as": logged.folder} if is_alone else {})
    origin = {"checkpoint": best.folder, "sha256": attachments.digest_of(snapshot, progress)}
    if place := _mlflow_model_in(snapshot):
        origin["mlflow_model"] = place
    if _is_uploaded(best, artifacts, [each.time for each in _read(journal, records.Open)]):
        origin["same_files_as"] = posixpath.basename(best.folder)
    return origin


def _read(journal: Journal, kind: type[_R]) -> list[_R]:
    return [record for record, _ in journal.read(only=kind) if isinstance(record, kind)]


def _mlflow_model_in(checkpoint: Path) -> str | None:
    """Return the folder of the model that is nearest the top. Of several, "model" is the one."""
    found = [file.parent.relative_to(checkpoint) for file in checkpoint.rglob(_DESCRIPTION)]
    depth = min((len(folder.parts) for folder in found), default=0)
    nearest = sorted(folder for folder in found if len(folder.parts) == depth)
    chosen = [folder for folder in nearest if folder.name == "model"] or nearest
    if len(chosen) > 1:
        Warnings()(
            f"the best checkpoint holds several MLflow models ({', '.join(map(str, chosen))}), so "
            f"it is registered whole, and will not load as one. Name one folder 'model'."
        )
    return chosen[0].as_posix() if len(chosen) == 1 else None


def _is_uploaded(
    best: records.BestCheckpoint, artifacts: list[records.Artifact], opened: list[float]
) -> bool:
    """Tell whether the run's folder of this checkpoint's name gets these files, and no others.

    After a restore, Ray gives the names of earlier checkpoints to other files.
    """
    namesakes = [each for each in artifacts if each.folder == posixpath.basename(best.folder)]
    sent = [each for each in namesakes if type(each) is records.Artifact and each.path]
    if not sent or (sent[0].source, sent[0].step) != (records.CHECKPOINT, best.step):
        return False
    # The artifact that a candidate becomes keeps its time.
    if any(each.time != sent[0].time for each in namesakes):
        return False
    directories = [each.time for each in artifacts if each.source == records.TRIAL_DIRECTORY]
    times = [sent[0].time, best.time, *directories]
    return not any(min(times) < time < max(times) for time in opened)
