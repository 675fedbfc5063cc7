"""The driver's thread that empties the mailbox into the trials' runs."""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import ray

from ray_trackers.common.secrets import explain
from ray_trackers.tune.driver.letters import Letter
from ray_trackers.tune.driver.mailbox import start_mailbox

_POLL_SECONDS = 0.5
#: Until a trial first uses the mailbox, which in most sweeps is never.
_UNUSED_POLL_SECONDS = 1.5
#: A trial's last letters may still be on their way when Tune hears that it has ended.
_GRACE_SECONDS = 0.3
_TIMEOUT_SECONDS = 5.0

#: Takes a trial's letters, and tells whether the trial has a run yet.
Deliver = Callable[[str, list[Letter]], bool]


class Collector:
    def __init__(
        self, experiment: str, excludes: list[str], deliver: Deliver, warn: Callable[[str], None]
    ) -> None:
        self._mailbox = start_mailbox(experiment, excludes)
        self._deliver, self._warn = deliver, warn
        self._changed = threading.Condition()
        self._waiting: list[tuple[str, float, Callable[[], None]]] = []
        self._senders: set[str] = set()
        self._unopened: dict[str, list[Letter]] = defaultdict(list)
        self._taking: Any = None
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="ray_trackers", daemon=True)
        self._thread.start()

    def after_last_letter(self, trial_id: str, task: Callable[[], None]) -> None:
        """Run `task` once all that a trial sent before now is in its run."""
        with self._changed:
            if not self._closed:
                self._waiting.append((trial_id, time.monotonic(), task))
                self._changed.notify_all()
                return
        task()

    def close(self, timeout: float) -> None:
        """Wait a while for the last letters, run the tasks that are left, and end the actor."""
        with self._changed:
            if self._closed:
                return
            self._changed.wait_for(lambda: not self._waiting, timeout)
            self._closed = True
            self._changed.notify_all()
            self._run_tasks(float("inf"))
        if ray.is_initialized():
            with contextlib.suppress(Exception):
                ray.kill(self._mailbox)

    def _work(self) -> None:
        # Any call to Ray after `ray.shutdown()` would start a new cluster.
        while not self._closed and ray.is_initialized():
            asked_at = time.monotonic()
            was_busy = self._collect()
            with self._changed:
                self._run_tasks(asked_at)
                if not was_busy:
                    pause = _POLL_SECONDS if self._senders else _UNUSED_POLL_SECONDS
                    self._changed.wait(0.05 if self._waiting else pause)

    def _collect(self) -> bool:
        try:
            self._taking = self._taking or self._mailbox.take.remote()
            if not ray.wait([self._taking], timeout=_TIMEOUT_SECONDS)[0]:
                return False
            taking, self._taking = self._taking, None
            mail = ray.get(taking)
            for trial_id, letters in mail:
                self._senders.add(trial_id)
                self._unopened[trial_id] += pickle.loads(letters) if letters else []
            for trial_id in list(self._unopened):
                letters = self._unopened.pop(trial_id)
                if letters and not self._deliver(trial_id, letters):
                    self._unopened[trial_id] = letters
        except Exception as error:
            self._taking = None
            if self._senders and not self._closed:
                self._warn(f"some of what trials logged did not arrive: {explain(error)}")
            return False
        return sum(len(letters or b"") for _, letters in mail) > 1 << 20

    def _run_tasks(self, collected_up_to: float) -> None:
        waiting, self._waiting = self._waiting, []
        for trial_id, since, task in waiting:
            if since + _GRACE_SECONDS * (trial_id in self._senders) > collected_up_to:
                self._waiting.append((trial_id, since, task))
                continue
            try:
                task()
            except Exception as error:
                self._warn(f"cannot end a run: {type(error).__name__}: {explain(error)}")
        self._changed.notify_all()
