"""The one thread that asks each node about the processes that are watched there.

Our own node is asked in this process. Any other gets an actor, which takes no CPU slot.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ray_trackers.cluster.connection import connected, current_connection
from ray_trackers.cluster.watching import gpus, logs, node, rotation, usage
from ray_trackers.cluster.watching.node import Fields, Node
from ray_trackers.cluster.watching.process import WatchedProcess
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.common.secrets import explain

_LOOK_SECONDS = 1.0
#: Even those who are in a hurry leave the user's own threads some time.
_SHORTEST_PAUSE_SECONDS = 0.02

for _module in (gpus, logs, node, rotation, usage):
    cloudpickle.register_pickle_by_value(_module)


@dataclass
class _Asked:
    processes: list[WatchedProcess]
    answers: Future[list[Fields]]
    at: float


class Watcher:
    #: By node and job: a process may outlive one cluster and start another.
    _running: ClassVar[dict[tuple[str, str], Watcher]] = {}
    _joining = threading.Lock()

    def __init__(self, own_node: str, job: str) -> None:
        self._own_node, self._job, self._here = own_node, job, Node()
        self._users: list[Callable[[], None]] = []
        self._tasks: deque[Callable[[], None]] = deque()
        self._watched: list[WatchedProcess] = []
        self._actors: dict[str, Any] = {}
        self._asked: dict[str, _Asked] = {}
        self._last_asked: dict[str, float] = defaultdict(float)
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._work, name="ray_trackers", daemon=True)

    @classmethod
    def join(cls, after_round: Callable[[], None]) -> Watcher:
        """Return this process's watcher, which runs until each who joined has left."""
        context = ray.get_runtime_context()
        key = context.get_node_id(), context.get_job_id()
        with cls._joining:
            watcher = cls._running.setdefault(key, cls(*key))
            watcher._users.append(after_round)
            if len(watcher._users) == 1:
                watcher._thread.start()
            return watcher

    def leave(self, after_round: Callable[[], None]) -> None:
        with self._joining:
            self._users.remove(after_round)
            if not self._users:
                del self._running[self._own_node, self._job]
        self.wake()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def soon(self, task: Callable[[], None]) -> None:
        """Run `task` in the watcher's thread, which alone touches a `WatchedProcess`."""
        self._tasks.append(task)
        self.wake()

    def add(self, watched: WatchedProcess) -> None:
        self._watched.append(watched)

    def wake(self, _: object = None) -> None:
        self._wake.set()

    def _work(self) -> None:
        warn = Warnings()
        while self._users and current_connection() == (self._own_node, self._job):
            self._wake.clear()
            for step in (self._run_tasks, self._ask_nodes, self._hand_out, *self._users):
                with guarded("watching goes on after an error", warn):
                    step()
            time.sleep(_SHORTEST_PAUSE_SECONDS)
            self._wake.wait(_LOOK_SECONDS)
        for actor in self._actors.values():
            with contextlib.suppress(Exception), connected():
                ray.kill(actor)

    def _run_tasks(self) -> None:
        while self._tasks:
            self._tasks.popleft()()

    def _ask_nodes(self) -> None:
        self._watched = [watched for watched in self._watched if not watched.is_done]
        by_node: dict[str, list[WatchedProcess]] = defaultdict(list)
        for watched in self._watched:
            if place := watched.locate():
                by_node[place].append(watched)
        for place, processes in by_node.items():
            if place in self._asked:
                continue
            if time.monotonic() >= self._last_asked[place] + _LOOK_SECONDS:
                self._last_asked[place] = time.monotonic()
                self._ask(place, processes)
            else:
                self._ask(place, [watched for watched in processes if watched.is_urgent])

    def _ask(self, place: str, processes: list[WatchedProcess]) -> None:
        now = time.monotonic()
        asking = {watched: question for watched in processes if (question := watched.question())}
        if not asking:
            return
        answers: Future[list[Fields]] = Future()
        try:
            if place == self._own_node:
                answers.set_result(self._here.look([*asking.values()]))
            else:
                with connected():
                    answers = self._actor_on(place).look.remote([*asking.values()]).future()
                answers.add_done_callback(self.wake)
        except Exception as error:
            answers.set_exception(error)
        self._asked[place] = _Asked([*asking], answers, now)

    def _hand_out(self) -> None:
        for place in [place for place, asked in self._asked.items() if asked.answers.done()]:
            asked = self._asked.pop(place)
            try:
                answers = asked.answers.result()
            except Exception as error:
                self._actors.pop(place, None)
                answers = [{"error": explain(error)}] * len(asked.processes)
            for watched, answer in zip(asked.processes, answers, strict=True):
                watched.take(answer, asked.at)
            if any(watched.is_urgent for watched in self._watched):
                self.wake()

    def _actor_on(self, place: str) -> Any:
        if place not in self._actors:
            there = NodeAffinitySchedulingStrategy(place, soft=False)
            options = {"max_restarts": -1, "max_task_retries": -1, "scheduling_strategy": there}
            # A class of its own, because Ray adds to the one that it is given.
            actor: Any = ray.remote(type("RayTrackersWatcher", (Node,), {}))
            self._actors[place] = actor.options(num_cpus=0, **options).remote()
        return self._actors[place]
