"""A trial's side of the mailbox: batches what is logged, and posts it from a thread."""

from __future__ import annotations

import atexit
import os
import pickle
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray

from ray_trackers.cluster.endpoints import Endpoint
from ray_trackers.cluster.mailbox import reach_mailboxes
from ray_trackers.common import limits
from ray_trackers.common.secrets import explain
from ray_trackers.events.flattening import Flat, render
from ray_trackers.events.records import Scalar, Status
from ray_trackers.journal import attachments
from ray_trackers.runs import messages

#: Tune ends an actor soon after its last result, so a batch may not wait any longer than this.
_BATCH_SECONDS = 0.01
_CHUNK_BYTES = 4 << 20
#: Senders of files and media wait while the driver has this much left to take.
_MAILBOX_BYTES = 64 << 20


class Sender:
    def __init__(self, trial_id: str, signs: list[Endpoint], warn: Callable[[str], None]) -> None:
        self.trial_id, self._mailboxes, self._warn = trial_id, reach_mailboxes(signs), warn
        greetings = [mailbox.greet.remote(trial_id) for mailbox in self._mailboxes]
        ray.get(greetings, timeout=limits.STALL_SECONDS)
        #: The kinds of the sinks that it leads to.
        self.kinds = {kind for sign in signs for kind in sign.kinds}
        first, *others = (excludes for sign in signs for excludes in sign.excludes)
        #: What every callback excludes, and so need not leave this process.
        self.excludes = [pattern for pattern in first if all(pattern in each for each in others)]
        self.some_exclude = {p for each in (first, *others) for p in each} - set(self.excludes)
        self._changed = threading.Condition()
        self._unsent: list[messages.Message] = []
        self._one_artifact = threading.Lock()
        self._pid, self._retired = os.getpid(), False
        threading.Thread(target=self._work, name="ray_trackers", daemon=True).start()
        atexit.register(self.flush, 2.0)

    def result(
        self, flat: Flat, step: float | None, scope: str, *, is_partial: bool = False
    ) -> None:
        render(flat, self.drop)
        self.send(messages.Logged(flat, step, scope, time.time(), is_partial))
        if flat.media:  # Ray keeps a large argument with its sender, which may soon be gone.
            self.flush(limits.STALL_SECONDS)

    def artifact(self, path: Path, name: str, type: str, aliases: list[str]) -> None:
        try:
            attachments.tree_size(path)  # It refuses a journal.
            files = files_by_name(path)
        except (OSError, attachments.AttachmentError) as error:
            self.drop(name, explain(error))
        else:
            self.files(files, name, messages.ArtifactEnded(type, aliases))

    def files(self, files: Mapping[str, Path], name: str, ending: messages.ArtifactEnded) -> None:
        """Send an artifact, given each file by its name in there."""
        with self._one_artifact:
            try:
                size_bytes = sum(map(attachments.tree_size, files.values()))
                self.send(messages.ArtifactBegun(name, size_bytes))
                for inner_name, file in files.items():
                    self._send_file(file, inner_name)
                self.send(ending)
            except (OSError, attachments.AttachmentError) as error:
                self.drop(name, explain(error))
        self.flush(limits.STALL_SECONDS)

    def tags(self, values: dict[str, Scalar]) -> None:
        self.send(messages.Tagged(values))

    def config(self, config: dict[str, Any]) -> None:
        self.send(messages.Configured(config))

    def hide(self, texts: set[str]) -> None:
        if texts:
            self.send(messages.Excluded(texts))

    def drop(self, key: str, cause: str) -> None:
        self.send(messages.Dropped(key, cause))

    def flush(self, timeout: float | None) -> bool:
        """Wait until all so far has left this process, and the mailboxes have room."""
        deadline = time.monotonic() + (86_400.0 if timeout is None else timeout)
        while os.getpid() == self._pid and ray.is_initialized():
            held = self._outcome(self._post(), max(0.0, deadline - time.monotonic()))
            if held is None or time.monotonic() > deadline:
                break
            if held < _MAILBOX_BYTES:
                return True
            time.sleep(0.05)
        return False

    def expect(self, status: Status, traceback: str | None = None) -> None:
        self.flush(limits.STALL_SECONDS)  # Ray says how the run ends, and that may be soon.

    def close(self, status: Status | None, traceback: str | None = None) -> None:
        self.flush(limits.STALL_SECONDS)

    def retire(self) -> None:
        """Let the thread end. A tracker that is still held then posts each value itself."""
        atexit.unregister(self.flush)
        with self._changed:
            self._retired = True
            self._changed.notify()

    def _send_file(self, file: Path, name: str) -> None:
        with file.open("rb") as stream:
            while True:
                data = stream.read(_CHUNK_BYTES)
                self.send(messages.Chunk(name, data))
                if len(data) > 1 << 16 and not self.flush(limits.STALL_SECONDS):
                    raise TimeoutError("the driver did not take it")
                if len(data) < _CHUNK_BYTES:
                    return

    def send(self, message: messages.Message) -> None:
        if os.getpid() != self._pid:
            self._warn("a forked process cannot use its parent's tracker; nothing is logged")
            return
        with self._changed:
            self._unsent.append(message)
            self._changed.notify()
            if self._retired:
                self._post()

    def _work(self) -> None:
        while not self._retired:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent or self._retired)
            receipts = self._post()
            time.sleep(_BATCH_SECONDS)
            self._outcome(receipts, 0.0)

    def _post(self) -> list[Any]:
        with self._changed:  # Held to the end, so that batches leave in order.
            batch, self._unsent = self._unsent, []
            data = pickle.dumps(batch) if batch else None
            return [mailbox.post.remote(self.trial_id, data) for mailbox in self._mailboxes]

    def _outcome(self, receipts: list[Any], timeout: float) -> int | None:
        """Return how many bytes the fullest mailbox holds, or None if one has not answered."""
        try:
            return int(max(ray.get(receipts, timeout=timeout)))
        except ray.exceptions.GetTimeoutError:
            return None
        except ray.exceptions.RayError as error:
            self._warn(f"trial_tracker() cannot reach the callback: {type(error).__name__}")
            return None


def files_by_name(path: Path) -> dict[str, Path]:
    """Return a file, or a directory's files, by their names in an artifact."""
    if not path.is_dir():
        return {path.name: path}
    return {file.relative_to(path).as_posix(): file for file in attachments.files_under(path)}
