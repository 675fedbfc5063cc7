"""A handle knows its run from the moment it is made, and any process can use a copy of it."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ray_trackers.channel import messages
from ray_trackers.channel.outlets import Outlet, RemoteOutlet
from ray_trackers.channel.protocol import Target
from ray_trackers.channel.routes import ray_relay
from ray_trackers.channel.sender import ENDED
from ray_trackers.channel.server import this_server
from ray_trackers.common import limits
from ray_trackers.common.errors import guarded
from ray_trackers.common.notices import Warnings
from ray_trackers.events.cleaning import as_scalar, as_text
from ray_trackers.events.flattening import Flat, flatten_config, flatten_result
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.record import ROW_COUNT
from ray_trackers.events.media.rows import as_rows
from ray_trackers.events.options import clean_config
from ray_trackers.events.records import Alert, AlertKind
from ray_trackers.events.scrubbing import excluded_texts
from ray_trackers.events.selection import Selection
from ray_trackers.recording.followed import flatten_events

if TYPE_CHECKING:
    from ray_trackers.channel.following import Follower
    from ray_trackers.event_files.reading import Event

_warn = Warnings()
_opening = threading.RLock()
_handles: weakref.WeakSet[Handle] = weakref.WeakSet()


class _Group:
    """The outlets whose hosts want the same keys, so that a value is cleaned once for them all."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.config_selection = selection, selection.for_config()
        self.outlets: list[Outlet] = []

    def send(self, message: messages.Message) -> None:
        for outlet in self.outlets:
            outlet.send(message)

    def drop(self, key: str, cause: str) -> None:
        self.send(messages.Dropped(key, cause))

    def append(self, key: str, rows: Captured, scope: str) -> None:
        if rows.meta[ROW_COUNT]:
            self.send(messages.Appended(key, rows, scope, time.time()))

    def clean(self, config: object, selection: Selection) -> dict[str, Any]:
        if texts := excluded_texts(config, selection, self.drop):
            self.send(messages.Excluded(texts))
        return clean_config(config, selection, self.drop)


class Handle:
    """Cleans values for each host of a run. A trial has one for each callback.

    With no host it is false, and does nothing. `kinds` are those of all the hosts' sinks.
    """

    def __init__(self, id: str = "none", kinds: Iterable[str] = ()) -> None:
        self.id, self.kinds = id, set(kinds)
        #: A warning for whoever still logs through it, such as the next trial of a reused actor.
        self.notice: str | None = None
        self._groups: list[_Group] = []
        #: Set in a copy until its first use, when it gets outlets of its own.
        self._inherited: _Shared | None = None
        #: What a child that is being forked will inherit.
        self._for_child: _Shared | None = None
        self._followers: dict[tuple[Path, str], Follower] = {}
        _handles.add(self)

    def __bool__(self) -> bool:
        return bool(self._groups or self._inherited)

    def add(self, outlet: Outlet, includes: list[str], excludes: list[str]) -> None:
        for group in self._groups:
            if (group.selection.includes, group.selection.excludes) == (includes, excludes):
                break
        else:
            self._groups.append(group := _Group(Selection(includes, excludes)))
        group.outlets.append(outlet)

    @property
    def selection(self) -> Selection:
        """It excludes what any host excludes."""
        groups = self._open()
        if len(groups) == 1:
            return groups[0].selection
        return Selection(excludes=[each for group in groups for each in group.selection.excludes])

    def log(
        self,
        values: Mapping[str, Any],
        step: float | None,
        scope: str = "",
        *,
        is_partial: bool = False,
    ) -> Flat:
        """Return the values as one of the hosts gets them."""
        flat, prefix = Flat(), f"{scope}/" if scope else ""
        for group in self._open():
            flat = flatten_result(values, group.selection, group.drop, prefix)
            for outlet in group.outlets:
                outlet.result(flat, step, scope, is_partial)
        return flat

    def log_rows(self, name: str, table: object, scope: str = "") -> None:
        """Append a `Table`'s rows to the table `name`, where a host wants that key."""
        for group in self._open():
            flat = flatten_result({name: table}, group.selection, group.drop, scope and f"{scope}/")
            for key, captured in flat.media.items():
                group.append(key, as_rows(captured), scope)

    def append(self, key: str, rows: Captured, scope: str = "") -> None:
        """Append rows that stand for a file, to which `includes` does not apply."""
        for group in self._open():
            group.append(key, rows, scope)

    def follow(self, directory: Path, scope: str = "", skipped: Container[Path] = ()) -> None:
        """Log the TensorBoard event files under `directory` from a thread of this process.

        Folds may write to one directory, so its files go to the scope that followed it last.
        """
        if self and (directory, scope) not in self._followers:
            from ray_trackers.channel.following import Follower  # It loads numpy and protobuf.

            for earlier in list(self._followers.values()):
                earlier.give_up(directory, skipped)
            self._followers[directory, scope] = Follower(
                directory, lambda e: self._log_events(e, scope), skipped
            )

    def stop_following(self, timeout: float | None = None) -> None:
        """Log the last events. Call it before the run ends."""
        while self._followers:
            self._followers.popitem()[1].stop(timeout)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        for group in self._open():
            flat = flatten_config(group.clean(tags, group.selection))
            group.send(messages.Tagged({key: as_scalar(value) for key, value in flat.items()}))

    def update_config(self, config: object, *, as_params: bool = False) -> None:
        for group in self._open():
            group.send(messages.Configured(group.clean(config, group.config_selection), as_params))

    def update_summary(self, values: Mapping[str, Any]) -> Flat:
        flat = Flat()
        for group in self._open():
            flat = flatten_result(values, group.selection, group.drop)
            group.send(messages.Summarised(flat.values))
            for outlet in group.outlets if flat.media else ():  # A summary shows a key's last row.
                outlet.result(Flat(media=flat.media), None, "", True)
        return flat

    def define_chart(self, name: str, options: dict[str, Any]) -> None:
        for group in self._open():
            if not group.selection.excluded(name):
                group.send(messages.Charted(name, options))

    def alert(self, kind: AlertKind, title: object, text: object, **fields: Any) -> None:
        title, text = (as_text(each)[: limits.MAX_ALERT_CHARACTERS] for each in (title, text))
        if not title.strip():
            raise ValueError("an alert needs a title")
        self.send(messages.Alerted(Alert(time=0.0, kind=kind, title=title, text=text, **fields)))

    def log_files(self, source: Path | Mapping[str, Path], artifact: messages.ArtifactInfo) -> None:
        for group in self._open():
            metadata = clean_config(artifact.metadata, group.config_selection, group.drop)
            for outlet in group.outlets:
                outlet.files(source, replace(artifact, metadata=metadata))

    def send(self, message: messages.Message) -> None:
        for group in self._open():
            group.send(message)

    def drop(self, key: str, cause: str) -> None:
        self.send(messages.Dropped(key, cause))

    def flush(self, timeout: float | None = None) -> bool:
        flushed = [follower.read(timeout) for follower in list(self._followers.values())]
        flushed += [outlet.flush(timeout) for group in self._open() for outlet in group.outlets]
        return all(flushed) and self.notice != ENDED

    def __reduce__(self) -> tuple[Callable[..., Handle], tuple[object, ...]]:
        return _copy, (self.id, self.kinds, self._share())

    def _log_events(self, events: list[Event], scope: str) -> bool:
        """Tell whether the run is still there."""
        hparams = {name: value for event in events for name, value in event.hparams.items()}
        prefix, groups = f"{scope}/" if scope else "", self._open()
        for group in groups:
            flat = list(flatten_events(events, group.selection, group.drop, prefix))
            group.send(messages.Followed(flat, scope, group.clean(hparams, group.config_selection)))
        return not all(outlet.is_closed for group in groups for outlet in group.outlets)

    def _open(self) -> list[_Group]:
        if self.notice:
            _warn(self.notice)
        if self._inherited:
            with _opening:
                if shared := self._inherited:
                    for target in shared.targets:
                        self.add(
                            RemoteOutlet(target, shared.parent_socket),
                            target.includes,
                            target.excludes,
                        )
                    if not shared.targets:
                        self.notice = ENDED
                    self._inherited = None
            return self._open()
        return self._groups

    def _share(self) -> _Shared | None:
        """Return what another process needs to reach the run."""
        if not self:
            return None
        shared = _Shared([])
        with guarded("other processes cannot log to this run", _warn):  # A fork must not fail.
            if self._inherited:
                shared = self._inherited
            else:
                outlets = (outlet for group in self._groups for outlet in group.outlets)
                shared = _Shared([target for outlet in outlets if (target := outlet.target())])
            relay = ray_relay()
            if relay and any(t.address.server.node != relay.node_id() for t in shared.targets):
                shared = _Shared(shared.targets, this_server().socket_for_children())
        return shared


class _Shared(NamedTuple):
    targets: list[Target]
    #: For a child process, which has no Ray: its parent passes its batches on to another node.
    parent_socket: str | None = None


def _copy(id: str, kinds: set[str], shared: _Shared | None) -> Handle:
    handle = Handle(id, kinds)
    handle._inherited = shared
    return handle


def _before_fork() -> None:
    for handle in list(_handles):
        handle._for_child = handle._share()


def _after_fork() -> None:
    global _opening
    _opening = threading.RLock()  # Another thread may have held it.
    for handle in list(_handles):
        handle._groups, handle._inherited, handle._followers = [], handle._for_child, {}


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
