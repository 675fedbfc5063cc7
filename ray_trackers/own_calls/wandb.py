"""`setup_wandb`: a W&B run that is the trial's own."""

from __future__ import annotations

import functools
from typing import Any

from ray_trackers.own_calls.current import is_ours, say_unused

#: What `wandb.init` makes of the run's methods, where the installed release has them.
_FUNCTIONS = (
    *("log", "define_metric", "save", "log_artifact", "log_model", "watch", "unwatch", "alert"),
    *("use_artifact", "use_model", "link_model", "mark_preempting", "config", "summary"),
)
#: These only say how to reach W&B or how to reopen a run, and no trial does either.
_NEEDLESS = ("reinit", "resume", "allow_val_change", "anonymous", "force")


def setup_wandb(
    config: object = None,
    api_key: str | None = None,
    api_key_file: str | None = None,
    rank_zero_only: bool = True,
    **kwargs: Any,
) -> Any:
    """Return the W&B run of this trial or Train run. `wandb.log` and its like lead to it too.

    Its calls go through the callback's journal, so they need no key and wait for no server. The
    callback sets up the run: of `wandb.init`'s arguments, only those about the config are used.
    If no callback of ours logs to W&B, this is Ray's `setup_wandb`.
    """
    if not is_ours("wandb", rank_zero_only):
        from ray.air.integrations import wandb as rays

        return rays.setup_wandb(config, api_key, api_key_file, rank_zero_only, **kwargs)
    import wandb

    from ray_trackers.own_calls.wandb_run import WandbRun

    run = wandb.run = WandbRun()
    for name in _FUNCTIONS:
        setattr(wandb, name, getattr(run, name))
    wandb.init = functools.partial(_join, run, "wandb.init")
    return _join(run, "setup_wandb", config=config, **kwargs)


def _join(run: Any, call: str, *arguments: object, config: object = None, **options: Any) -> Any:
    wanted = options.pop("config_include_keys", None)
    unwanted = options.pop("config_exclude_keys", None) or ()
    options |= dict(zip(("entity", "project"), arguments, strict=False))
    say_unused(call, {name: value for name, value in options.items() if name not in _NEEDLESS})
    run.config.begin(config, lambda key: key not in unwanted and (not wanted or key in wanted))
    return run
