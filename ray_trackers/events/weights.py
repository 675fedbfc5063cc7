"""What `Tracker.log_weights` logs of a torch model. Only tensor methods are used, never torch."""

from __future__ import annotations

import logging
from typing import Any

from ray_trackers.events.values import Histogram

logger = logging.getLogger(__name__)


def weight_values(model: Any) -> dict[str, object]:
    """Describe each of `model.named_parameters()` under `layer<N>-<name>/`, with N from 1.

    A parameter gives `max`, `min`, `mean` and `std`, or `value` if it is a single number, and
    the histograms `param` and `grad`. One that is empty or unreadable keeps its N.
    """
    if not hasattr(model, "named_parameters"):
        raise TypeError(
            f"log_weights needs a model with named_parameters(), such as a torch.nn.Module, "
            f"not {type(model).__name__}"
        )
    values: dict[str, object] = {}
    unreadable: dict[str, Exception] = {}
    for number, (name, parameter) in enumerate(model.named_parameters(), start=1):
        try:
            for key, value in _describe(parameter).items():
                values[f"layer{number}-{name}/{key}"] = value
        except (RuntimeError, ValueError, TypeError) as error:  # Such as a lazy or meta tensor.
            unreadable[name] = error
    if unreadable:
        name, cause = next(iter(unreadable.items()))
        logger.warning(
            "log_weights left out %d unreadable parameter(s). The first is %r: %s",
            len(unreadable),
            name,
            cause,
        )
    return values


def _describe(parameter: Any) -> dict[str, object]:
    weights = _dense(parameter)
    if weights.numel() == 0:
        return {}
    values: dict[str, object] = {**_summarise(weights), "param": Histogram(weights, optional=True)}
    if parameter.grad is not None:
        values["grad"] = Histogram(_dense(parameter.grad), optional=True)
    return values


def _summarise(weights: Any) -> dict[str, float]:
    if not weights.is_floating_point():
        weights = weights.cpu().double()  # Not every accelerator has doubles.
    elif weights.element_size() < 4:
        weights = weights.float()  # A half-precision result has about three digits.
    if weights.numel() == 1:
        return {"value": weights.item()}
    return {name: getattr(weights, name)().item() for name in ("max", "min", "mean", "std")}


def _dense(tensor: Any) -> Any:
    """Return the tensor's real numbers, zeros included, with no copy in the usual case."""
    tensor = tensor.detach()
    if hasattr(tensor, "to_local"):
        # Reading all of a sharded tensor is a collective, which the other ranks would never join.
        tensor = tensor.to_local()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    tensor = tensor.to_dense()
    return tensor.abs() if tensor.is_complex() else tensor
