"""Seeing to it that a row's media reach the server. The core gives up on a file in silence."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Collection

from ray_trackers.common import limits
from ray_trackers.sinks.wandb.server import UnknownQueryError

_NAMES_PER_QUESTION = 200
#: The core gathers files for 5 s before it sends any, and then its own retries take up to 2.
_PATIENCE_SECONDS = 8.0


class RunFiles:
    """`ask` returns those of some names that the server holds."""

    def __init__(self, ask: Callable[[Collection[str]], set[str]]) -> None:
        self._ask = ask
        #: What this copy of the sink gave to its core, and has not seen on the server: the sizes.
        self._awaited: dict[str, int] = {}
        self._held: set[str] = set()
        self._news_at = 0.0

    def note_sending(self, directory: str, names: Collection[str]) -> None:
        self._awaited.update({n: os.path.getsize(os.path.join(directory, n)) for n in names})
        self._news_at = time.monotonic()

    def is_awaiting(self, names: Collection[str]) -> bool:
        return any(name in self._awaited for name in names)

    def are_held(self, names: Collection[str]) -> bool:
        """Wait while the core may still be sending any of `names`, and tell whether all came."""
        while missing := set(names) - self._held:
            asked_at = time.monotonic()
            self._look_for(missing)
            size = sum(self._awaited.get(name, 0) for name in missing)
            patience = _PATIENCE_SECONDS + size / limits.SLOWEST_UPLOAD_BYTES_PER_SECOND
            is_over = asked_at > self._news_at + min(patience, limits.QUIET_UPLOAD_SECONDS)
            if (is_over or not self.is_awaiting(missing)) and missing - self._held:
                for name in missing:
                    self._awaited.pop(name, None)
                return False
        self._held.difference_update(names)
        return True

    def _look_for(self, names: set[str]) -> None:
        others = itertools.islice(self._awaited.copy(), _NAMES_PER_QUESTION)
        asked = names.union(others)
        try:
            found = self._ask(asked)
        except UnknownQueryError:
            found = asked  # The SDK's word is all there is.
        for name in found:
            self._held.add(name)
            if self._awaited.pop(name, None) is not None:
                self._news_at = time.monotonic()
