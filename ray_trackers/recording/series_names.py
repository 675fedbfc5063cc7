"""Keeping a key that comes from two sources from becoming one series on two x axes."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import LOGGED_AXIS, TENSORBOARD_AXIS
from ray_trackers.events.steps import EXACT
from ray_trackers.journal.lines import EncodedRow, to_json
from ray_trackers.recording.recorder import Recorder

#: The sources of values. Each is also the suffix of a key whose name another one has.
LOGGED, REPORTED, TENSORBOARD = "logged", "reported", "tensorboard"
#: For each such key, a tag of the sweep's run says whose the name is, so that a restore knows.
_TAG = "source/"

_Value = TypeVar("_Value")


class SeriesNames:
    """Gives each key to one source, for all runs of a host. Any thread may call it.

    A report has the name if it comes first, or is known to be coming. A tracker cannot take
    points back, so otherwise the name stays with the source that used it first.
    """

    def __init__(self, step_key: str | None, warn: Callable[[str], None]) -> None:
        self._warn, self._lock = warn, threading.RLock()
        sources = {LOGGED_AXIS: LOGGED, TENSORBOARD_AXIS: TENSORBOARD}
        #: What lies on the axis of the reports shares their series.
        self._sources = {axis: source for axis, source in sources.items() if axis != step_key}
        self._owners: dict[str, str] = {}
        self._renamed: dict[str, dict[str, str]] = {LOGGED: {}, REPORTED: {}, TENSORBOARD: {}}
        #: Finds the renamed keys in an encoded row, up to their closing quote.
        self._in_json: re.Pattern[bytes] | None = None
        self._sweep: Recorder | None = None

    def source_of(self, axis: str) -> str:
        return self._sources.get(axis.removesuffix(EXACT), REPORTED)

    def reserve(self, keys: Iterable[str], source: str = REPORTED) -> None:
        """Keep their names for keys that are going to come, unless they are taken."""
        with self._lock:
            for key in keys:
                self._owners.setdefault(key, source)

    def learn_from(self, recorder: Recorder) -> None:
        """Go on with the names in a journal: a run's, or the sweep's own."""
        history = recorder.history
        if history.info.kind == "sweep":
            self._sweep = recorder
            for tag, source in history.tags.items():
                if tag.startswith(_TAG):
                    self.reserve([tag.removeprefix(_TAG)], str(source))
        for axis in sorted(history.keys, key=lambda axis: self.source_of(axis) != REPORTED):
            self.reserve(history.keys[axis], self.source_of(axis))

    def claim(self, goal: str) -> None:
        """Give a reported goal its name in any case, since checkpoints are ranked by it."""
        with self._lock:
            if (source := self._owners.get(goal, REPORTED)) != REPORTED:
                self._owners[goal] = REPORTED
                self._warn(
                    f"the goal {goal!r} was logged before it was first reported, and those "
                    f"points stay in its series. Make it Tune's metric, or log it in a scope"
                )
                self._rename(goal, source)

    def named(self, flat: Flat, axis: str) -> Flat:
        """Return a result on `axis` under the names of its series."""
        source = self.source_of(axis)
        with self._lock:
            return Flat(self._named(flat.values, source), self._named(flat.media, source))

    def encoded(self, rows: list[EncodedRow]) -> list[EncodedRow]:
        """Like `named`, without decoding: a sender shows each key the first time it sends it."""
        source, suffix = self.source_of(LOGGED_AXIS), f"--{LOGGED}".encode()
        with self._lock:
            rows = [(*row[:4], self._named(row[4], source)) if row[4] else row for row in rows]
            if self._in_json is None:
                return rows
            rename = self._in_json.sub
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
        name, owner = f"{key}--{source}", self._owners[key]
        self._renamed[source][key] = name
        if source == LOGGED:
            keys = "|".join(re.escape(to_json(each)[:-1]) for each in self._renamed[LOGGED])
            self._in_json = re.compile(rf'[{{,](?:{keys})(?=":)'.encode())
        if self._sweep:
            self._sweep.tags({_TAG + key: owner})
        self._warn(
            f"{key!r} has {owner} and {source} values, on different x axes. "
            f"So the {source} ones are charted as {name!r}"
        )
