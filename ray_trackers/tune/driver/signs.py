"""How a trial learns that callbacks are attached, and asks for their mailbox.

A sign costs no process, as an actor would. Ray has no public store for one, so this module alone
uses the cluster's own.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

import ray
from ray.experimental import internal_kv as store

_SIGNS, _WISHES = "ray_trackers.signs", "ray_trackers.wishes"


@dataclass
class Sign:
    #: The name that the mailbox has, or will have.
    mailbox: str
    experiment: str
    #: One list for each callback.
    excludes: list[list[str]]
    #: The kinds of all their sinks.
    kinds: list[str]

    def put_up(self) -> None:
        store._internal_kv_put(self._key, json.dumps(vars(self)), namespace=_SIGNS)

    def take_down(self) -> None:
        for namespace in (_SIGNS, _WISHES):
            store._internal_kv_del(self._key, namespace=namespace)

    def ask_for_mailbox(self) -> None:
        store._internal_kv_put(self._key, "", namespace=_WISHES)

    def is_asked_for(self) -> bool:
        return bool(store._internal_kv_exists(self._key, namespace=_WISHES))

    @property
    def _key(self) -> str:
        return _this_job() + self.mailbox


def find_signs(place: str) -> list[Sign]:
    """Return the signs of an experiment, given its name or a path that holds it."""
    keys = store._internal_kv_list(_this_job(), namespace=_SIGNS)
    texts = (store._internal_kv_get(key, namespace=_SIGNS) for key in keys)
    signs = (Sign(**json.loads(text)) for text in texts if text)
    return [sign for sign in signs if f"/{sign.experiment}/" in f"/{place}/"]


def _this_job() -> str:
    return f"{ray.get_runtime_context().get_job_id()}/"
