"""Which way is better, for metrics whose names leave no doubt."""

from __future__ import annotations

import re

from ray_trackers.readers.runs import Direction

_LOWER = re.compile(r"\b([cw]er|err(or)?|fid|latency|loss|map?e|r?mse|nll|perplexity|ppl)\b")
_HIGHER = re.compile(
    r"\b(acc(uracy)?|au(c|prc|roc)|bleu|dice|f1|hits|m?iou|jaccard|mrr|ndcg|precision|psnr|r2"
    r"|recall|returns?|rewards?|rouge[12l]?|specificity|ssim|throughput)\b"
)
# These turn a measure into a setting, a spread or its opposite: `loss_scale`, `neg_mean_loss`.
_DOUBTFUL = re.compile(
    r"\b(coeff?|count|delta|grad|mixed|neg|num|scale|std(dev)?|steps|td|threshold"
    r"|var(iance)?|weight|(best|at) .*(epoch|iteration|step))\b"
)
_SPLITS = re.compile(r"dev|eval|test|train(ing)?|val(id|idation)?", re.IGNORECASE)
# RLlib reports one of these for each policy or agent, under that one's name.
_PER_AGENT = re.compile(r"policy_reward_(min|max|mean)|(agent|module)_episode_returns_mean")


def words(name: str) -> list[str]:
    """Split a name into whole words, so that `sentiment` is never taken for a `time`."""
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower())


def guess_direction(name: str) -> Direction | None:
    # The measure is the last part of `eval/loss`, and the first of `loss/eval`.
    parts = [part for part in name.split("/") if not _SPLITS.fullmatch(part)]
    if len(parts) > 1 and _PER_AGENT.fullmatch(parts[-2]):
        return "max"
    measure = " ".join(words(parts[-1])) if parts else ""
    lower, higher = bool(_LOWER.search(measure)), bool(_HIGHER.search(measure))
    if lower == higher or _DOUBTFUL.search(measure):
        return None
    return "min" if lower else "max"
