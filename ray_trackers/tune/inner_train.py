"""The driver's part when a trial runs Ray Train, whose processes know nothing of Tune.

`ray_train/inside_tune.py` is the other part. It tells the workers whose trial they are, and leaves
a note of the checkpoints' filesystem: `TuneReportCallback` passes on only their path.
"""

from __future__ import annotations

import contextlib
import pickle
import posixpath
from collections.abc import Mapping
from typing import Any

import ray
import ray.train
from ray import cloudpickle

from ray_trackers.cluster.kv_store import KeyValueStore
from ray_trackers.common.notices import Warnings

_PATH_KEY = "checkpoint_path"
_NOTES = KeyValueStore("checkpoints")

_warn = Warnings()


def note_filesystem(trial_id: str, checkpoint: Any) -> None:
    key = f"{trial_id}/{posixpath.dirname(checkpoint.path)}"
    _NOTES.put(key, cloudpickle.dumps(checkpoint.filesystem))


class TrainCheckpoints:
    """Finds the checkpoints that one trial's results name."""

    def __init__(self, trial_id: str) -> None:
        self._trial_id = trial_id
        #: By the directory that holds the checkpoints.
        self._filesystems: dict[str, Any] = {}
        self._has_notes = False

    def named_in(self, result: Mapping[str, Any], *, wanted: bool) -> Any:
        """Return a `Checkpoint`, or None. A trial may also use that key for a path of its own."""
        path = result.get(_PATH_KEY)
        if not isinstance(path, str) or result.get("should_checkpoint"):
            return None
        self._has_notes = True
        if not wanted:
            return None
        if (directory := posixpath.dirname(path)) not in self._filesystems:
            note = _NOTES.get(f"{self._trial_id}/{directory}")
            if note is None:
                _warn(
                    f"the {_PATH_KEY} in a result is not uploaded, as no Ray Train run has told of "
                    f"it. If it is one of Train's, install ray_trackers on every node."
                )
                return None
            self._filesystems[directory] = pickle.loads(note)
        return ray.train.Checkpoint(path, self._filesystems[directory])

    def forget(self) -> None:
        # Any call to Ray after `ray.shutdown()` would start a new cluster.
        if self._has_notes and ray.is_initialized():
            with contextlib.suppress(Exception):
                _NOTES.remove(f"{self._trial_id}/")
