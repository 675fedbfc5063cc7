"""How a trial learns that callbacks are attached, and asks for their mailbox."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ray_trackers.cluster.kv_store import KeyValueStore

_SIGNS, _WISHES = KeyValueStore("signs"), KeyValueStore("wishes")


@dataclass
class Endpoint:
    #: The name that the mailbox has, or will have.
    mailbox: str
    experiment: str
    #: One list for each callback.
    excludes: list[list[str]]
    #: The kinds of all their sinks.
    kinds: list[str]

    def put_up(self) -> None:
        _SIGNS.put(self.mailbox, json.dumps(vars(self)).encode())

    def take_down(self) -> None:
        _SIGNS.remove(self.mailbox)
        _WISHES.remove(self.mailbox)

    def ask_for_mailbox(self) -> None:
        _WISHES.put(self.mailbox, b"wanted")

    def is_asked_for(self) -> bool:
        return _WISHES.get(self.mailbox) is not None


def find_signs(place: str) -> list[Endpoint]:
    """Return the signs of an experiment, given its name or a path that holds it."""
    signs = (Endpoint(**json.loads(note)) for note in _SIGNS.notes())
    return [sign for sign in signs if f"/{sign.experiment}/" in f"/{place}/"]
