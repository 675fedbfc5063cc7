"""What a trial sends to the driver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import Scalar


@dataclass
class Logged:
    flat: Flat
    step: float | None
    scope: str
    time: float


@dataclass
class Tagged:
    values: dict[str, Scalar]


@dataclass
class Configured:
    config: dict[str, Any]


@dataclass
class Dropped:
    key: str
    cause: str


@dataclass
class ArtifactBegun:
    name: str
    size_bytes: int


@dataclass
class Chunk:
    """The next bytes of one file of the artifact that was begun last."""

    file: str
    data: bytes


@dataclass
class ArtifactEnded:
    type: str
    aliases: list[str]


Letter = Logged | Tagged | Configured | Dropped | ArtifactBegun | Chunk | ArtifactEnded
