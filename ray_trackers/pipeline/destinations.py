"""A destination is a sink's identity: it owns a cursor, and journals name it."""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray_trackers.common.uris import as_identity
from ray_trackers.sinks.base import Sink
from ray_trackers.sinks.registry import sink_class


@dataclass(frozen=True)
class Destination:
    kind: str
    description: str
    options: dict[str, Any]

    @classmethod
    def of(cls, sink: Sink) -> Destination:
        try:
            options = json.loads(as_identity(json.dumps(sink.options(), indent=0)))
        except (TypeError, ValueError) as error:
            raise TypeError(f"{type(sink).__name__}.options() must be JSON: {error}") from None
        return cls(sink.kind, as_identity(sink.describe()), options)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Destination:
        return cls(str(fields["kind"]), str(fields["description"]), dict(fields["options"]))

    @property
    def id(self) -> str:
        """A file name, whatever a journal holds."""
        digest = hashlib.sha256(ascii(self.description).encode()).hexdigest()[:10]
        return f"{re.sub(r'[^A-Za-z0-9_]', '_', self.kind)[:40]}-{digest}"

    def build(self) -> Sink:
        """Rebuild the sink from installed sink classes alone: a journal names no code."""
        return sink_class(self.kind).from_options(self.options)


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
    prepared = [copy.copy(sink) for sink in sinks]
    for sink in prepared:
        sink.prepare(directory)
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
