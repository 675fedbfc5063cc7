"""The aliases of a registered model. In W&B, a new version takes each one that it comes with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ray_trackers.sinks.api import Artifact, Receipt
from ray_trackers.sinks.shared.models import Holder, score_in, why_alias_stays
from ray_trackers.sinks.wandb.server import ArtifactVersion, UnknownQueryError


def settle_aliases(
    model: Artifact, find: Callable[[str, str], ArtifactVersion | None]
) -> tuple[Artifact, Receipt]:
    """Return a model with only the aliases that it earns, and what to say once it is uploaded."""
    earned, outcomes = [], ["a version is logged"]
    for alias in model.aliases:
        outcome = f"is now {model.name}:{alias}"
        try:
            held = find(model.name, alias)
        except UnknownQueryError as error:
            held, outcome = None, f"{outcome}, with no comparison ({error})"
        if held and (reason := why_alias_stays(model, _holder(held, model))):
            outcomes.append(f":{alias} stays with {reason}")
        else:
            earned.append(alias)
            outcomes.append(outcome)
    settled = replace(model, aliases=earned, metadata=model.metadata | {"chosen": model.time})
    return settled, Receipt(", and ".join(outcomes))


def _holder(version: ArtifactVersion, model: Artifact) -> Holder:
    """If a version was not chosen by `model`'s metric, its run's summary stands in."""
    metric, summary = model.metadata.get("metric"), version.summary
    if version.metadata.get("metric") == metric:
        value = version.metadata.get("value")
    else:
        value = summary.get(f"best/{metric}", summary.get(str(metric)))
    return Holder(f"v{version.number}", score_in(value), score_in(version.metadata.get("chosen")))
