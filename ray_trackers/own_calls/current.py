"""The run that a tracker's call belongs to, and what both trackers' setups share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray_trackers.common.notices import Warnings
from ray_trackers.events.structures import fields_of
from ray_trackers.tune.trial_tracker import attached_kinds, current_context, trial_tracker

warn = Warnings()


class Current:
    """Make one for each call: in a reused actor, a module or a run outlives its trial."""

    def __init__(self) -> None:
        self.tracker = trial_tracker()
        self.handle = self.tracker._handle
        self.id, self.selection, self.drop = self.handle.id, self.handle.selection, self.handle.drop


def is_ours(kind: str, rank_zero_only: bool) -> bool:
    """Tell whether we serve a tracker's calls here, or leave them to Ray's own setup."""
    if kind not in attached_kinds():
        return False
    here = current_context()
    if here and here.rank > 0 and not rank_zero_only:
        warn(f"setup_{kind}: rank_zero_only=False is not served. Only rank 0 logs to the run.")
    return True


def log_config(config: object) -> None:
    """Add to the run's config, without what the driver leaves out of a trial's."""
    current = Current()
    fields = fields_of(config, current.selection.mentioned_in)
    if fields is not None:
        config = {key: value for key, value in fields.items() if key != "callbacks"}
    if config is not None:
        current.tracker.update_config(config)


def say_unused(call: str, arguments: Mapping[str, Any]) -> None:
    if names := [name for name, value in arguments.items() if value is not None]:
        warn(f"{call}: the callback sets up the run, so give it these instead: {', '.join(names)}")


def unserved(call: str, instead: str = "") -> str:
    return f"{call} is not served inside a trial that logs through ray_trackers. {instead}".strip()
