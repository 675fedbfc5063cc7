"""What a Tune callback says when it is passed to Ray Train."""

from __future__ import annotations

import sys

_TRAINS_CONFIG = "ray.train.v2.api.config"


class NotForTrain:
    """`ray.train.RunConfig` refuses a Tune callback without a word on what to use instead.

    All it does with one is `isinstance`, which asks for `__class__` before it answers no.
    """

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if sys._getframe(1).f_globals.get("__name__") == _TRAINS_CONFIG:
            raise ValueError(
                f"{type(self).__name__} is a Ray Tune callback, and belongs in ray.tune.RunConfig. "
                f"With ray.train.RunConfig use ray_trackers.TrainCallback, which takes sinks: "
                f"TrainCallback([MLflowSink(...), WandbSink(...)])."
            )
        return type(self)
