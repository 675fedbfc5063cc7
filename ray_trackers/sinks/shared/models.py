"""Whether a newly registered model takes an alias from the version that holds it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ray_trackers.events.records import Artifact


class Holder(NamedTuple):
    """The version that has the alias now."""

    name: str
    #: Its score by the new model's metric, if that is known.
    value: float | None
    #: When a sweep chose it, in seconds since the epoch. None if a person did.
    chosen: float | None


def why_alias_stays(model: Artifact, holder: Holder) -> str | None:
    """Return the end of the sentence "the alias stays with ...", or None if it moves."""
    metric, value = model.metadata.get("metric"), score_in(model.metadata.get("value"))
    if value != holder.value:
        if value is None:
            return f"{holder.name}, as the new version has no {metric} to compare"
        if holder.value is None:
            return f"{holder.name}, which has no {metric} to compare"
        if (holder.value < value) == (model.metadata.get("mode") == "min"):
            return f"{holder.name}, whose {metric} = {holder.value:.6g} is better"
    # Between equals the later choice counts, however late a `sync` delivers the earlier.
    elif holder.chosen is not None and holder.chosen > model.time:
        return f"{holder.name}, which a later sweep chose"
    return None


def score_in(stored: Any) -> float | None:
    """Read a number that a tracker has kept, and that anyone may have edited there."""
    try:
        return None if math.isnan(number := float(stored)) else number
    except (TypeError, ValueError):
        return None
