"""What a handle tells a run's host. All values in them are clean already."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ray_trackers.events.flattening import Flat
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.records import Alert, Scalar, Status
from ray_trackers.recording.followed import FlatEvent


@dataclass
class Logged:
    flat: Flat
    step: float | None
    scope: str
    time: float
    #: More values of the same row may follow, as after W&B's `commit=False`.
    is_partial: bool = False


@dataclass
class Followed:
    """Events from TensorBoard's files, of which the run may have some already."""

    events: list[FlatEvent]
    scope: str
    #: The files keep them less exactly than a config does, so they only add to that.
    hparams: dict[str, Any]


@dataclass
class Committed:
    """No more values follow for the partial row."""


@dataclass
class Appended:
    """More rows for the table `key`."""

    key: str
    rows: Captured
    scope: str
    time: float


@dataclass
class Tagged:
    values: dict[str, Scalar]


@dataclass
class Configured:
    config: dict[str, Any]
    #: As MLflow's params are: a value counts as its text, and cannot be changed.
    as_params: bool = False


@dataclass
class Announced:
    """Keys that will be reported to Ray, for the host to keep their names free."""

    keys: list[str]


@dataclass
class Excluded:
    """The texts that `excludes` has hidden in a config, for the host to scrub from other text."""

    texts: set[str]


@dataclass
class Summarised:
    values: dict[str, Scalar]


@dataclass
class Charted:
    name: str
    options: dict[str, Any]


@dataclass
class Alerted:
    #: The host fills in its time and its run.
    alert: Alert


@dataclass
class Dropped:
    key: str
    cause: str
    count: int = 1


@dataclass
class Expected:
    """How a `Tracker`'s run ends, if `close` knows no better."""

    status: Status
    traceback: str | None = None


@dataclass
class ArtifactInfo:
    name: str
    type: str
    aliases: list[str] = field(default_factory=list)
    #: Where in the run's tree the files go. By default each version gets a folder of its own.
    folder: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    #: For the files of MLflow's `log_model`: the model's id, name, params and tags.
    logged_model: dict[str, Any] | None = None


@dataclass
class TransferBegun:
    #: Several artifacts may be under way at once, so each part names its own.
    transfer: str
    artifact: ArtifactInfo
    size_bytes: int


@dataclass
class Chunk:
    """The next bytes of one file."""

    transfer: str
    file: str
    data: bytes


@dataclass
class TransferEnded:
    transfer: str
    #: Why the sender has given it up, if it has.
    error: str | None = None


Message = (
    Logged | Committed | Tagged | Configured | Excluded | Summarised | Charted | Dropped | Expected
    | Appended | Followed | Announced | TransferBegun | Chunk | TransferEnded | Alerted
)  # fmt: skip
