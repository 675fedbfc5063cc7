"""Sending params, tags and points in requests that MLflow takes, each of them once."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.tracking import MlflowClient

from ray_trackers.sinks.api import BadValueError, Run
from ray_trackers.sinks.mlflow.errors import PathRefusedError, classified_errors, refusal_is_fatal
from ray_trackers.sinks.mlflow.held import count_held, mark
from ray_trackers.sinks.mlflow.runs import KEY_TAG
from ray_trackers.sinks.mlflow.write_queue import WriteQueue
from ray_trackers.sinks.shared.names import digest

_MAX_ENTITIES, _MAX_PARAMS_AND_TAGS = 1000, 100
#: Once a key is refused this often in a row, the rest of a batch's points for it are not tried.
_STRIKES = 5


class BatchSender:
    """`found` is the run as the store gave it just now."""

    def __init__(self, client: MlflowClient, found: Any, run: Run, queue: WriteQueue) -> None:
        self._queue = queue
        self._client, self._id, self._run = client, found.info.run_id, run
        #: Set for as long as the store may hold points that the cursor has not passed.
        self._found = found if run.resumed else None
        #: Why each entity of the batch under way was refused. It is saved, so that a replay
        #: neither searches for them again nor forgets to count them.
        self._refused: dict[str, str] = run.state.setdefault("refused", {})
        self._strikes: Counter[str] = Counter()

    def send(self, entities: list[Any], crowded: set[int]) -> list[Any]:
        """Return those that were refused, and counted as dropped.

        `crowded` has the `id` of each point that may look like one of an earlier batch.
        """
        given = entities
        self._crowded = crowded
        self._barred: dict[str, str] = {}
        if self._refused:
            entities = [entity for entity in entities if _identity(entity) not in self._refused]
        if self._found is not None:
            entities = self._without_held(entities, self._found)
        left, size = deque(entities), _MAX_ENTITIES
        while chunk := self._take(left, size):
            try:
                self._request(chunk)
            except BadValueError as error:  # One bad entity fails them all: halve until alone.
                if len(chunk) == 1:
                    self._refuse(chunk[0], error)
                    size = _MAX_ENTITIES
                    continue
                size = len(chunk) // 2
                if isinstance(error, PathRefusedError):
                    with refusal_is_fatal():
                        chunk = self._without_held(chunk, self._client.get_run(self._id))
                left.extendleft(reversed(chunk))
            else:
                size = min(_MAX_ENTITIES, max(size, 2 * len(chunk)))
        for reason in self._refused.values():
            self._run.drop(reason)
        refused = [e for e in given if _identity(e) in self._refused] if self._refused else []
        self._refused.clear()
        return refused

    def _without_held(self, entities: list[Any], found: Any) -> list[Any]:
        """A SQL store keeps a point once however often it is sent, but the file store appends."""
        points = [e for e in entities if isinstance(e, Metric) and id(e) not in self._crowded]
        count = count_held(self._client, found, points)
        if count < len(points):
            self._found = None
        if not count:
            return entities
        last = next(n for n, entity in enumerate(entities) if entity is points[count - 1])
        return [e for n, e in enumerate(entities) if n > last or not isinstance(e, Metric)]

    def _take(self, left: deque[Any], size: int) -> list[Any]:
        """Return the next request's entities. One whose key was last refused goes alone."""
        chunk: list[Any] = []
        others = 0
        while left and len(chunk) < size and others < _MAX_PARAMS_AND_TAGS:
            entity = left[0]
            is_point = isinstance(entity, Metric)
            if is_point and entity.key in self._barred:
                self._refused[_identity(left.popleft())] = self._barred[entity.key]
            elif is_point and entity.key in self._strikes:
                return chunk or [left.popleft()]
            else:
                chunk.append(left.popleft())
                others += not is_point
        return chunk

    def _request(self, chunk: list[Any]) -> None:
        by_type = ([e for e in chunk if isinstance(e, kind)] for kind in (Metric, Param, RunTag))
        with self._queue.turn(), classified_errors():
            self._client.log_batch(self._id, *by_type)
        self._strikes.pop(chunk[0].key, None)
        self._run.progress()

    def _refuse(self, entity: Any, error: BadValueError) -> None:
        if entity.key not in self._strikes:
            # A store that refuses even this is full or locked, and the value is not to blame.
            with refusal_is_fatal():
                self._client.log_batch(self._id, tags=[RunTag(KEY_TAG, self._run.info.key)])
        reason = self._refused[_identity(entity)] = f"{entity.key!r}: {error}".replace(
            self._id, "…"
        )
        self._run.save_state()
        if isinstance(entity, Metric):
            self._strikes[entity.key] += 1
            if self._strikes[entity.key] >= _STRIKES:
                self._barred[entity.key] = reason


def _identity(entity: Any) -> str:
    value = mark(entity) if isinstance(entity, Metric) else digest(entity.value)
    return f"{type(entity).__name__} {entity.key} {value}"
