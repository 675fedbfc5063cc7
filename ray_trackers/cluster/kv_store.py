"""Small values that every process of a Ray cluster can read.

A value costs no process, as an actor would. Ray has no public store for one, so this module alone
uses the cluster's own.
"""

from __future__ import annotations

import importlib
from typing import Any

import ray

from ray_trackers.common.compatibility import unsupported


class KeyValueStore:
    def __init__(self, name: str, *, per_job: bool = True) -> None:
        self._namespace, self._per_job = f"ray_trackers.{name}", per_job

    def put(self, key: str, value: bytes, *, overwrite: bool = True) -> None:
        self._call("put", self._key(key), value, overwrite)

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._call("get", self._key(key))
        return value

    def values(self) -> list[bytes]:
        values = (self._call("get", key) for key in self._call("list", self._key("")))
        return [value for value in values if value is not None]

    def remove(self, prefix: str) -> None:
        self._call("del", self._key(prefix), del_by_prefix=True)

    def _key(self, key: str) -> str:
        return f"{ray.get_runtime_context().get_job_id()}/{key}" if self._per_job else key

    def _call(self, verb: str, *arguments: object, **options: object) -> Any:
        try:
            module = importlib.import_module("ray.experimental.internal_kv")
            function = getattr(module, f"_internal_kv_{verb}")
        except (ImportError, AttributeError):
            raise RuntimeError(unsupported("ray", "logging from trials and other nodes")) from None
        return function(*arguments, **options, namespace=self._namespace)
