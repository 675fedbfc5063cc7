"""What the driver does in a trial's process before the trial's first step."""

from __future__ import annotations

import weakref
from typing import Any

import ray.train

#: The actors that have had it, from any callback. A reused one keeps it for its next trial.
_prepared: weakref.WeakSet[Any] = weakref.WeakSet()


def prepare_process(trial: Any) -> None:
    if (actor := trial.temporary_state.ray_actor) is None or actor in _prepared:
        return
    _prepared.add(actor)
    has_train_v2 = hasattr(ray.train, "UserCallback")

    # Defined here so that it is pickled by value: a trial's node need not have this package.
    def prepare(trainable: object) -> None:
        import functools
        import importlib.util
        import os
        import sys

        def wrap(name: str) -> None:
            """Let `trial_tracker` see the trial's end. If it is not loaded, nothing changes."""
            method = getattr(type(trainable), name)

            @functools.wraps(method)
            def wrapped(self: object, *args: Any, **kwargs: Any) -> Any:
                call = functools.partial(method, self, *args, **kwargs)
                module = sys.modules.get("ray_trackers.tune.trial_tracker")
                around = getattr(module, "around_trials_end", None)
                return around(self, name, call) if around else call()

            if not getattr(method, "ends_tracking", False):
                vars(wrapped)["ends_tracking"] = True
                setattr(type(trainable), name, wrapped)

        wrap("cleanup")
        wrap("reset_config")

        # Each trainer that the trial fits then takes this callback.
        ours = "ray_trackers.ray_train.inside_tune.InsideTune"
        given = os.environ.get("RAY_TRAIN_CALLBACKS", "")
        packages = ["ray_trackers", "ray_trackers.ray_train"]
        if has_train_v2 and ours not in given and all(map(importlib.util.find_spec, packages)):
            os.environ["RAY_TRAIN_CALLBACKS"] = f"{given},{ours}".lstrip(",")

    # With no result, Ray has no error to print should the actor die first.
    actor.__ray_call__.options(num_returns=0).remote(prepare)
