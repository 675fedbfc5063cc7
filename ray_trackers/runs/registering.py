"""`register_model`: the files of a run's best result become a version of a model."""

from __future__ import annotations

import posixpath
import time

from ray_trackers.common.secrets import explain
from ray_trackers.events import records
from ray_trackers.events.cleaning import as_text
from ray_trackers.journal import attachments
from ray_trackers.ranking.rule import can_win
from ray_trackers.runs.checkpoints import ALIAS, Checkpoints, discard_best
from ray_trackers.runs.model_origin import logged_model_of, origin_of

NO_MODEL = "no model is registered"


def register(checkpoints: Checkpoints, name: str, objective: tuple[str, str]) -> str:
    """Journal the best checkpoint as the model `name`, and return a line on what was done.

    It may download, so call it in the background.
    """
    recorder, history = checkpoints.recorder, checkpoints.recorder.history
    if (best := history.best_checkpoint) is None:
        return f"{NO_MODEL}: {history.info.name} has reported no checkpoint, and logged no model"
    if best.value is not None and not can_win(best.value):
        return f"{NO_MODEL}: no checkpoint came with a better {objective[0]} than NaN"
    snapshot, label = recorder.new_snapshot(), as_text(posixpath.basename(best.folder))
    logged = logged_model_of(best, recorder.journal)
    label = logged.folder if logged else label
    checkpoint = f"{f'the logged model {label!r}' if logged else label} of {history.info.name}"
    done = f"model {name}: {checkpoint}"
    done += "" if best.value is None else f", {objective[0]} = {best.value:.6g}"
    if name in history.registered_as:
        return done
    try:
        checkpoints.move_best_to(snapshot)
        origin = origin_of(best, snapshot, recorder.journal, checkpoints.background.note_progress)
    except OSError as error:
        attachments.discard(snapshot)
        cause = "it was deleted" if isinstance(error, FileNotFoundError) else explain(error)
        return f"{NO_MODEL}: {checkpoint} cannot be read: {cause}"
    model = records.Artifact(
        time=time.time(),
        name=name,
        type="model",
        folder=f"{records.REGISTERED_MODEL}/{label}",
        source=records.REGISTERED_MODEL,
        aliases=[ALIAS],
        size_bytes=sum(file.stat().st_size for file in snapshot.rglob("*") if file.is_file()),
        step=best.step,
        metadata={
            "metric": objective[0],
            "mode": objective[1],
            "value": best.value,
            "config": history.best_checkpoint_config,
            "run": history.info.name,
            "run_id": history.info.id,
            **origin,
        },
    )
    # A checkpoint stays in storage for `sync --to`, and a logged model has no other copy.
    if not recorder.artifact(model, snapshot, keep=logged is not None):
        return f"{NO_MODEL}: the journal could not be written"
    if history.status is not None:
        recorder.pause()  # Nothing else would tell the supervisor of an ended run.
    discard_best(recorder.journal)
    return done
