"""The snapshot of a whole trial's or training run's directory, for MLflow's `save_artifact`."""

from __future__ import annotations

import time
from pathlib import Path

from ray_trackers.common.files import replacing
from ray_trackers.common.secrets import redact
from ray_trackers.events import records
from ray_trackers.journal import attachments
from ray_trackers.journal.lines import HOME
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.checkpoints import cause_of
from ray_trackers.runs.file_copying import Source, SourceFile, copy_files, list_files, size_of
from ray_trackers.runs.host import RunHost

#: Ray's own files repeat the whole config, every metric and every error, whatever `excludes` says.
_RAYS_FILES = (
    *("params.json", "params.pkl", "result.json", "progress.csv", "events.out.tfevents."),
    *("error.pkl", "checkpoint_manager_snapshot.json"),
)
#: What Tune writes of errors and, with `log_to_file`, of output; and what people call such files.
_LOGS = ("error.txt", "stdout", "stderr", ".log", ".out", ".err")


def snapshot_directories(sources: list[Source], recorder: Recorder, host: RunHost) -> None:
    """Journal the files of some directories as one artifact. It copies, so it may take long."""
    settings, target = host.settings, recorder.new_snapshot()
    skipped = (HOME, *(_RAYS_FILES if settings.excludes else ()))
    skipped += ("checkpoint_",) if settings.upload_checkpoints == "all" else ()
    try:
        files: dict[str, SourceFile] = {}
        for source in sources:
            files |= list_files(source, skipped)
        host.budget.reserve(target, size_of(files))
        copy_files(files, target, host.background, missing_ok=True)
        for name in files:
            if name.endswith(_LOGS) and (target / name).exists():
                _scrub(target / name)
    except Exception as error:
        attachments.discard(target)
        recorder.drop(records.TRIAL_DIRECTORY, cause_of(error))
        return
    artifact = records.Artifact(
        time=time.time(),
        name="trial_directory",
        type="trial_directory",
        folder="",
        source=records.TRIAL_DIRECTORY,
        size_bytes=size_of(files),
    )
    recorder.artifact(artifact, target)


def _scrub(log: Path) -> None:
    """Replace the file, and so leave alone the original that it may be a hard link to."""
    with log.open("rb") as source, replacing(log) as scrubbed:
        while lines := source.readlines(1 << 20):
            text = b"".join(lines).decode(errors="surrogateescape")
            scrubbed.write(redact(text).encode(errors="surrogateescape"))
