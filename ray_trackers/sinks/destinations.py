"""From the sinks that a user passes to the destinations that a journal names, and back."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ray_trackers.common.ray_folders import check_outlives_job
from ray_trackers.common.uris import as_identity
from ray_trackers.journal.destination import Destination
from ray_trackers.sinks.registry import sink_class
from ray_trackers.sinks.shared.contract import Sink

#: The names of options that hold a path, and of those that hold a file to read or mere text.
_PATH = re.compile(r"(dir|directory|folder|root|path|file|filename)$")
_NO_OUTPUT = re.compile(r"key|token|cert|credential|secret|config|template|notes|(?<!file)_name$")
_RELATIVE_SQLITE = re.compile(r"sqlite[\w+]*:///([^/:].*)")


def destination_of(sink: Sink) -> Destination:
    try:
        options = json.loads(as_identity(json.dumps(sink.options(), indent=0)))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{type(sink).__name__}.options() must be JSON: {error}") from None
    return Destination(sink.kind, as_identity(sink.describe()), options)


def sink_for(destination: Destination) -> Sink:
    """Rebuild a sink from installed sink classes alone: a journal names no code."""
    return sink_class(destination.kind).from_options(destination.options)


def check_sinks(sinks: Iterable[Sink]) -> list[Sink]:
    """Check a user's `sinks` argument."""
    checked: list[Sink] = [sinks] if isinstance(sinks, Sink) else list(sinks)
    if not checked:
        raise ValueError("sinks is empty: name at least one, such as JsonlSink()")
    for sink in checked:
        if not isinstance(sink, Sink):
            raise TypeError(f"sinks must hold Sink instances, such as JsonlSink(), not {sink!r}")
    return checked


def prepare_sinks(sinks: Iterable[Sink], directory: Path | None = None) -> list[Sink]:
    """Return prepared copies, so that the user's sinks can serve another sweep later."""
    if directory is not None:
        check_outlives_job(directory, "the Tracker's directory")
    prepared = [copy.copy(sink) for sink in sinks]
    for sink in prepared:
        sink.prepare(directory)
        for name, location in _locations(sink):
            check_outlives_job(location, f"{type(sink).__name__}'s {name}")
    for sink in prepared:
        others = [other for other in prepared if other is not sink and other.kind == sink.kind]
        if any(other.describe() == sink.describe() for other in others):
            raise ValueError(f"two sinks have one destination: {as_identity(sink.describe())}")
        if others and sink.is_exclusive():
            raise ValueError(
                f"two {sink.kind} sinks cannot share a logging process, which holds one "
                f"login for them. Give each a callback of its own."
            )
    return prepared


def _locations(sink: Sink) -> Iterator[tuple[str, str]]:
    """Yield the options that say where a sink writes, as far as their names and values tell."""
    options = sink.options()
    if sink.kind == "wandb" and getattr(sink, "mode", None) != "offline":
        return  # Its directory holds only what is on the way to the server.
    for name, value in options.items():
        if not isinstance(value, str) or _NO_OUTPUT.search(name):
            continue
        if relative_database := _RELATIVE_SQLITE.fullmatch(value):
            yield name, relative_database[1]
        elif value.startswith(("/", "./", "file:/", "sqlite:", "sqlite+")) or (
            value and _PATH.search(name)
        ):
            yield name, value
