"""Where a training run's journal lives: in the run's own directory, or a spool that mirrors it."""

from __future__ import annotations

import contextlib
import itertools

from filelock import Timeout

from ray_trackers.common.remote import local_path
from ray_trackers.common.secrets import explain
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.ray_train.hooks import Training, warn
from ray_trackers.runs.storage import SpooledStorage, Storage
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.shared.names import safe_file_name

#: A controller that Tune has just stopped may not be gone yet.
_LOCK_SECONDS = 10.0

#: A controller's process serves one training run, whose callbacks do not know of each other.
_names_taken: set[str] = set()


def claim_journal_name(sinks: list[Sink]) -> str:
    wanted = safe_file_name("-".join(dict.fromkeys(sink.kind for sink in sinks)))
    names = itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2)))
    _names_taken.add(name := next(each for each in names if each not in _names_taken))
    return name


class Home:
    """Takes up the journal `name`, with all that an earlier controller left of it."""

    def __init__(self, training: Training, name: str) -> None:
        filesystem, path = training.filesystem, training.path
        root = local_path(filesystem, path)
        self.storage = Storage(root) if root else SpooledStorage(filesystem, path, name, warn)
        self.journal = Journal.of(self.storage.root, name)
        try:
            self.storage.fetch(self.journal)
        except Exception as error:
            warn(f"cannot fetch the earlier journal from storage: {explain(error)}")
        self._lock = writer_lock(self.journal)
        try:
            self.journal.directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise RuntimeError(
                f"another process is logging the run in {path}. "
                f"Give each run a name of its own in RunConfig."
            ) from None
        except OSError:
            pass  # The recorder says that it cannot write, and counts what is lost.

    def open(self) -> None:
        self.storage.watch(self.journal)
        self.storage.open()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The controller may outlive `fit`.
            self._lock.release()
        self.storage.close()
