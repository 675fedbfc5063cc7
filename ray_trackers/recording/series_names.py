"""Keeping a key that is both reported to Ray and logged from becoming one series on two axes."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from ray_trackers.events.flattening import Flat
from ray_trackers.journal.lines import EncodedRow, to_json
from ray_trackers.recording.recorder import Recorder

#: The two sources of values. Each is also the suffix of a key whose name the other one has.
LOGGED, REPORTED = "--logged", "--reported"
#: The sweep's run has a tag for each renamed key, so that a restored sweep names it the same.
_TAG = "renamed/"

_Value = TypeVar("_Value")


class SeriesNames:
    """Gives each key to one source, for all runs of a sweep. Any thread may call it.

    A report has the name if it comes first, or is known to be coming. A tracker cannot take
    points back, so a key that was logged before that stays with the logged values.
    """

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn, self._lock = warn, threading.RLock()
        self._owners: dict[str, str] = {}
        self._renamed: dict[str, dict[str, str]] = {LOGGED: {}, REPORTED: {}}
        #: Finds the renamed keys in an encoded row, up to their closing quote.
        self._in_json: re.Pattern[bytes] | None = None
        self._sweep: Recorder | None = None

    def reserve(self, keys: Iterable[str]) -> None:
        """Keep their names for keys that will be reported, unless they are taken."""
        with self._lock:
            for key in keys:
                self._owners.setdefault(key, REPORTED)

    def learn_from(self, recorder: Recorder) -> None:
        """Go on with the names in a journal: a run's, or the sweep's own."""
        history = recorder.history
        with self._lock:
            if history.info.kind == "sweep":
                self._sweep = recorder
            tagged = [str(name) for tag, name in history.tags.items() if tag.startswith(_TAG)]
            for name in [*tagged, *history.logged_keys, *history.reported_keys]:
                for source, owner in ((LOGGED, REPORTED), (REPORTED, LOGGED)):
                    if name.endswith(source):
                        self._owners.setdefault(name.removesuffix(source), owner)
            self.reserve(history.reported_keys)
            for key in history.logged_keys:
                self._owners.setdefault(key, LOGGED)

    def logged(self, flat: Flat) -> Flat:
        with self._lock:
            return Flat(self._named(flat.values, LOGGED), self._named(flat.media, LOGGED))

    def reported(self, flat: Flat, goals: Iterable[str]) -> Flat:
        """A goal always gets its name, since checkpoints and trials are ranked by it."""
        with self._lock:
            for goal in goals:
                if goal in flat.values and self._owners.get(goal) == LOGGED:
                    self._owners[goal] = REPORTED
                    self._warn(
                        f"the goal {goal!r} was logged before it was first reported, and those "
                        f"points stay in its series. Make it Tune's metric, or log it in a scope"
                    )
                    self._rename(goal, LOGGED)
            return Flat(self._named(flat.values, REPORTED), self._named(flat.media, REPORTED))

    def encoded(self, rows: list[EncodedRow]) -> list[EncodedRow]:
        """Like `logged`, without decoding: a sender shows each key the first time it sends it."""
        with self._lock:
            rows = [(*row[:4], self._named(row[4], LOGGED)) if row[4] else row for row in rows]
            if self._in_json is None:
                return rows
            rename, suffix = self._in_json.sub, LOGGED.encode()
        return [
            (at, step, scope, rename(lambda key: key[0] + suffix, values), seen)
            for at, step, scope, values, seen in rows
        ]

    def _named(self, values: dict[str, _Value], source: str) -> dict[str, _Value]:
        renamed = self._renamed[source]
        for key in values:
            if self._owners.setdefault(key, source) != source and key not in renamed:
                self._rename(key, source)
        return {renamed.get(key, key): v for key, v in values.items()} if renamed else values

    def _rename(self, key: str, source: str) -> None:
        name = self._renamed[source][key] = key + source
        if source == LOGGED:
            keys = (re.escape(to_json(each)[:-1]) for each in self._renamed[LOGGED])
            self._in_json = re.compile(rf'[{{,](?:{"|".join(keys)})(?=":)'.encode())
        if self._sweep:
            self._sweep.tags({_TAG + key: name})
        self._warn(
            f"{key!r} is both reported to Ray and logged, on different x axes. So its "
            f"{source.lstrip('-')} values are charted as {name!r}"
        )
