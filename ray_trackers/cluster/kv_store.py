"""Small notes that every process of a Ray job can read.

A note costs no process, as an actor would. Ray has no public store for one, so this module alone
uses the cluster's own.
"""

from __future__ import annotations

import ray
from ray.experimental import internal_kv as store


class KeyValueStore:
    def __init__(self, name: str) -> None:
        self._namespace = f"ray_trackers.{name}"

    def put(self, key: str, note: bytes) -> None:
        store._internal_kv_put(_in_this_job(key), note, namespace=self._namespace)

    def get(self, key: str) -> bytes | None:
        note: bytes | None = store._internal_kv_get(_in_this_job(key), namespace=self._namespace)
        return note

    def notes(self) -> list[bytes]:
        keys = store._internal_kv_list(_in_this_job(""), namespace=self._namespace)
        notes = (store._internal_kv_get(key, namespace=self._namespace) for key in keys)
        return [note for note in notes if note is not None]

    def remove(self, prefix: str) -> None:
        store._internal_kv_del(_in_this_job(prefix), del_by_prefix=True, namespace=self._namespace)


def _in_this_job(key: str) -> str:
    return f"{ray.get_runtime_context().get_job_id()}/{key}"
