"""The driver's thread that empties a sweep's mailbox into the runs of each callback."""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import ray

from ray_trackers.cluster.endpoints import Endpoint
from ray_trackers.cluster.mailbox import start_mailbox
from ray_trackers.common.secrets import explain
from ray_trackers.runs.messages import Message

_POLL_SECONDS = 0.5
#: Until a trial first asks for the mailbox, which in most sweeps is never. That trial is waiting.
_UNUSED_POLL_SECONDS = 0.25
#: A trial's last messages may still be on their way when Tune hears that it has ended.
_GRACE_SECONDS = 0.3
_TIMEOUT_SECONDS = 5.0

#: Takes a trial's messages, and tells whether the trial has a run yet.
Deliver = Callable[[str, list[Message]], bool]

#: By node, job and experiment: a process may outlive one cluster and start another.
_rounds: dict[tuple[str, str, str], _Round] = {}
_joining = threading.RLock()


class Collector:
    """One callback's share of the mail."""

    def __init__(
        self,
        experiment: str,
        excludes: list[str],
        kinds: Iterable[str],
        deliver: Deliver,
        warn: Callable[[str], None],
    ) -> None:
        self.excludes, self.kinds, self.warn = excludes, list(kinds), warn
        self._deliver = deliver
        self._waiting: list[tuple[str, float, Callable[[], None]]] = []
        self._unopened: dict[str, list[Message]] = defaultdict(list)
        self._closed = False
        context = ray.get_runtime_context()
        key = context.get_node_id(), context.get_job_id(), experiment
        with _joining:
            self._round = _rounds.get(key) or _Round(key)
            self._changed = self._round.changed
            self._round.join(self)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def after_last_message(self, trial_id: str, task: Callable[[], None]) -> None:
        """Run `task` once all that a trial sent before now is in its run."""
        with self._changed:
            if not self._closed:
                self._waiting.append((trial_id, time.monotonic(), task))
                self._changed.notify_all()
                return
        task()

    def close(self, timeout: float) -> None:
        """Wait a while for the last messages, and run the tasks that are left."""
        with self._changed:
            if self._closed:
                return
            self._changed.wait_for(lambda: not self._waiting, timeout)
            self._closed = True
            self.run_tasks(float("inf"))
        with _joining:
            self._round.leave(self)

    def open_mail(self, mail: list[tuple[str, bytes | None]]) -> None:
        try:
            for trial_id, messages in mail:
                self._unopened[trial_id] += pickle.loads(messages) if messages else []
            for trial_id in list(self._unopened):
                opened = self._unopened.pop(trial_id)
                if opened and not self._deliver(trial_id, opened):
                    self._unopened[trial_id] = opened
        except Exception as error:
            self.lose_mail(error)

    def lose_mail(self, error: Exception) -> None:
        if not self._closed:
            self.warn(f"some of what trials logged did not arrive: {explain(error)}")

    def run_tasks(self, collected_up_to: float) -> None:
        waiting, self._waiting = self._waiting, []
        for trial_id, since, task in waiting:
            if since + _GRACE_SECONDS * (trial_id in self._round.senders) > collected_up_to:
                self._waiting.append((trial_id, since, task))
                continue
            try:
                task()
            except Exception as error:
                self.warn(f"cannot end a run: {type(error).__name__}: {explain(error)}")
        self._changed.notify_all()


class _Round:
    """The sign, the mailbox and the thread that a sweep's callbacks share."""

    def __init__(self, key: tuple[str, str, str]) -> None:
        self.changed = threading.Condition()
        self.senders: set[str] = set()
        self._key = key
        self._sign = Endpoint(f"ray_trackers/{uuid.uuid4().hex}", key[-1], [], [])
        self._collectors: list[Collector] = []
        self._mailbox: Any = None
        self._taking: Any = None

    def join(self, collector: Collector) -> None:
        self._show([*self._collectors, collector])
        if self._key not in _rounds:
            _rounds[self._key] = self
            threading.Thread(target=self._work, name="ray_trackers", daemon=True).start()

    def leave(self, collector: Collector) -> None:
        self._collectors = [each for each in self._collectors if each is not collector]
        if not self._collectors:
            del _rounds[self._key]
        # Any call to Ray after `ray.shutdown()` would start a new cluster.
        if not ray.is_initialized():
            return
        with contextlib.suppress(Exception):
            if self._collectors:
                self._show(self._collectors)
                return
            self._sign.take_down()
            if self._mailbox is not None:
                ray.kill(self._mailbox)

    def _show(self, collectors: list[Collector]) -> None:
        self._sign.excludes = [each.excludes for each in collectors]
        self._sign.kinds = [kind for each in collectors for kind in each.kinds]
        self._sign.put_up()
        self._collectors = collectors

    def _work(self) -> None:
        while self._collectors and ray.is_initialized():
            asked_at = time.monotonic()
            was_busy = self._collect()
            with self.changed:
                for collector in self._collectors:
                    collector.run_tasks(asked_at)
                if any(collector.is_waiting for collector in self._collectors):
                    self.changed.wait(0.05 * (not was_busy))
                elif not was_busy:
                    self.changed.wait(_POLL_SECONDS if self.senders else _UNUSED_POLL_SECONDS)

    def _collect(self) -> bool:
        try:
            mail = self._take()
        except Exception as error:
            self._taking = None
            for collector in self._collectors if self.senders else ():
                collector.lose_mail(error)
            return False
        self.senders.update(trial_id for trial_id, _ in mail)
        for collector in self._collectors:
            collector.open_mail(mail)
        return sum(len(messages or b"") for _, messages in mail) > 1 << 20

    def _take(self) -> list[tuple[str, bytes | None]]:
        if self._mailbox is None:
            if not self._sign.is_asked_for():
                return []
            self._mailbox = start_mailbox(self._sign.mailbox)
        self._taking = self._taking or self._mailbox.take.remote()
        if not ray.wait([self._taking], timeout=_TIMEOUT_SECONDS)[0]:
            return []
        taking, self._taking = self._taking, None
        return list(ray.get(taking))
