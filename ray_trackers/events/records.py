"""The records that make up a run. `docs/journal.md` gives their form on disk."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ray_trackers.events.media.record import Media as Media
from ray_trackers.events.steps import EXACT

Scalar = bool | int | float | str | None
Status = Literal["finished", "failed", "interrupted"]
AlertKind = Literal["failure", "nan", "stall", "delivery", "end", "user", "wandb"]
AlertLevel = Literal["info", "warning", "error"]

CHECKPOINT = "checkpoint"
TRIAL_DIRECTORY = "trial_directory"
LOGGED_MODEL = "logged_model"
REGISTERED_MODEL = "registered_model"
#: The axes of what is logged, and of what comes from event files. The second is named as in W&B.
LOGGED_AXIS, TENSORBOARD_AXIS = "step", "global_step"
#: The scope and the axis of what `system_metrics` measures.
SYSTEM, SYSTEM_AXIS = "system", "system/seconds"


@dataclass(kw_only=True)
class RunInfo:
    """Who a run is. It is fixed when the run's journal is created."""

    #: Unique to this run, so a sink can find again what it created for it.
    key: str
    #: Tune's trial id, or a short random id.
    id: str
    name: str
    #: Seconds since the epoch.
    started: float
    #: A "sweep" run holds no results. It stands for the whole experiment.
    kind: Literal["run", "trial", "sweep"] = "run"
    group: str | None = None
    #: The first config: nested, cleaned, and without what `excludes` hides.
    config: dict[str, Any] = field(default_factory=dict)
    goals: dict[str, str] = field(default_factory=dict)
    #: What launched the run: `user`, `source`, and `commit` inside a git checkout.
    origin: dict[str, str] = field(default_factory=dict)
    #: The `key` of the sweep that a trial belongs to.
    sweep: str | None = None
    #: The cluster's callback made it, so the script may make a run of its own under this `id`.
    cluster_wide: bool = False


@dataclass(kw_only=True)
class Record:
    """One line of a journal. A replay hands a sink the very same record again."""

    #: Seconds since the epoch, when it was reported.
    time: float
    #: Its line in the journal, when a sink's `write` gets it. It is not stored.
    line: int = field(default=0, compare=False, repr=False)


@dataclass(kw_only=True)
class Result(Record):
    """One `tune.report` or `Tracker.log`."""

    #: Counts the run's results from 1 and never goes back, unlike `step`.
    number: int
    step: int
    #: The name of what `step` counts, such as "training_iteration".
    axis: str = "step"
    #: The `Tracker.scope` it came from. Keys already start with `<scope>/`.
    scope: str = ""
    values: dict[str, Scalar] = field(default_factory=dict)
    media: dict[str, Media] = field(default_factory=dict)
    #: If it comes from TensorBoard's files: up to which byte each is now read, by the file's id.
    event_offsets: dict[str, int] = field(default_factory=dict)

    @property
    def is_system(self) -> bool:
        """Tell whether it is a sample of resource use, which nobody reported."""
        return self.axis == SYSTEM_AXIS and self.scope == SYSTEM

    @property
    def appends_rows(self) -> bool:
        """Tell whether it comes from `log_rows`, which takes no step of its own."""
        return bool(self.media) and all(media.appends for media in self.media.values())

    def as_reported(self) -> tuple[str, float, dict[str, Scalar]]:
        """Return the axis, step and values for a destination whose steps may have a fraction."""
        exact = self.values.get(self.axis) if self.axis.endswith(EXACT) else None
        if not isinstance(exact, int | float):
            return self.axis, self.step, self.values
        values = {key: value for key, value in self.values.items() if key != self.axis}
        return self.axis.removesuffix(EXACT), exact, values


@dataclass(kw_only=True)
class Config(Record):
    """How the config now differs from what the journal held, by flat key.

    A value that the run's own code has changed is in both fields: it replaces the first one
    wherever a tracker allows that.
    """

    added: dict[str, Any] = field(default_factory=dict)
    changed: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Tags(Record):
    """Facts about the run that are not charted. The last value of each counts."""

    values: dict[str, Scalar]


@dataclass(kw_only=True)
class Summary(Record):
    """Figures for the whole run, such as best values. The last value of each counts."""

    #: The step that it was reached at, or the last summary's if that is higher.
    step: int
    values: dict[str, Scalar]


@dataclass(kw_only=True)
class Artifact(Record):
    """One version of a named set of files, or a reference to where they are."""

    #: Grows with each artifact of the run.
    number: int = 0
    name: str
    type: str
    #: Where a store that is a plain tree of files puts this version; "" is its root.
    folder: str
    #: "checkpoint" and "trial_directory" come from Tune, "file" from `log_artifact`,
    #: "logged_model" from MLflow's `log_model`, and "registered_model" from `register_model`.
    source: str = "file"
    aliases: list[str] = field(default_factory=list)
    #: A directory with the files, or None for a reference. Absolute when a sink gets it.
    path: str | None = None
    #: Where the original is kept.
    uri: str | None = None
    size_bytes: int = 0
    step: int | None = None
    #: The user's own JSON, for a tracker that has a place for it.
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Candidate(Artifact):
    """The artifact to upload when the run ends, unless a later candidate replaces it."""


@dataclass(kw_only=True)
class BestCheckpoint(Record):
    """The run's best checkpoint so far, which is registered if the run turns out the best."""

    #: The checkpoint's directory, relative to the run's in storage.
    folder: str
    #: None if its result lacks the metric.
    value: float | None = None
    step: int | None = None


@dataclass(kw_only=True)
class Output(Record):
    """Whole lines that the run printed."""

    text: str


@dataclass(kw_only=True)
class ChartRule(Record):
    """How to chart a key, or the keys of a glob: the arguments of W&B's `define_metric`."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class Failure(Record):
    """An attempt failed. The run may still be retried."""

    attempt: int
    traceback: str


@dataclass(kw_only=True)
class Alert(Record):
    """Something that is worth a person's attention. A sweep's own run has those of its trials."""

    #: "user" comes from `Tracker.alert`, and "wandb" from `wandb.alert`.
    kind: AlertKind
    #: One line that stands alone.
    title: str
    text: str = ""
    level: AlertLevel = "warning"
    #: The `id` and the `name` of the run that it is about.
    run_id: str = ""
    run_name: str = ""
    #: For how long the user's further alerts of this title are held back.
    wait_seconds: float = 60.0

    @property
    def is_users(self) -> bool:
        return self.kind in ("user", "wandb")


@dataclass(kw_only=True)
class Open(Record):
    """A writer took up the run, and owes what follows to these destinations."""

    destinations: list[dict[str, Any]]
    attempt: int = 1


@dataclass(kw_only=True)
class Loss(Record):
    """Something was reported that the journal could not take."""

    reason: str
    count: int = 1


@dataclass(kw_only=True)
class End(Record):
    """The run is over, unless an `Open` follows."""

    status: Status


#: The types that came with version 2 of the journal. A sink gets only those that it asks for.
SINCE_VERSION_2 = (ChartRule, BestCheckpoint, Output, Alert)
