"""What a trial sends to the driver."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ray_trackers.events.flattening import Flat
from ray_trackers.events.records import Scalar


@dataclass
class Logged:
    flat: Flat
    step: float | None
    scope: str
    time: float
    #: More values of the same row may follow, as after W&B's `commit=False`.
    is_partial: bool = False


@dataclass
class Tagged:
    values: dict[str, Scalar]


@dataclass
class Configured:
    config: dict[str, Any]


@dataclass
class Params:
    """Config as MLflow has it: a value counts as its text, and cannot be changed."""

    config: dict[str, Any]


@dataclass
class Summarised:
    values: dict[str, Scalar]


@dataclass
class Charted:
    name: str
    options: dict[str, Any]


@dataclass
class Excluded:
    texts: set[str]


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
    #: Where in the run's tree the files go. By default each version gets a folder of its own.
    folder: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


ArtifactPart = ArtifactBegun | Chunk | ArtifactEnded
Message = (
    Logged | Tagged | Configured | Params | Summarised | Charted | Excluded | Dropped | ArtifactPart
)
