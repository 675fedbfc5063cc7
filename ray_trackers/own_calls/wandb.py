"""`setup_wandb`: a W&B run that is a trial's or a `Tracker`'s own."""

from __future__ import annotations

import importlib
from typing import Any

from ray_trackers.own_calls.current import Current, bind, renewed, say_unused, unserved, warn
from ray_trackers.tracker import Tracker

#: What `wandb.init` makes of the run's methods, where the installed release has them.
_FUNCTIONS = (
    *("log", "define_metric", "save", "log_artifact", "log_model", "watch", "unwatch", "alert"),
    *("use_artifact", "use_model", "link_model", "mark_preempting", "config", "summary"),
    "pin_config_keys",
)
#: These only say how to reach W&B or how to reopen a run, and no trial does either.
_NEEDLESS = ("reinit", "resume", "allow_val_change", "anonymous", "force")


def setup_wandb(
    config: object = None,
    api_key: str | None = None,
    api_key_file: str | None = None,
    rank_zero_only: bool = True,
    *,
    tracker: Tracker | None = None,
    **kwargs: Any,
) -> Any:
    """Return a W&B run for `tracker`, or this trial or Train run. `wandb.log` leads to it too.

    Its calls go through the journal, so they need no key and wait for no server. The callback or
    sink sets up the run: of `wandb.init`'s arguments, only those about the config are used.
    With no `tracker`, and no callback of ours that logs to W&B, this is Ray's `setup_wandb`.
    """
    if (current := bind("wandb", tracker, rank_zero_only)) is None:
        from ray.air.integrations import wandb as rays

        return rays.setup_wandb(config, api_key, api_key_file, rank_zero_only, **kwargs)
    return _join(_take_over(current), "setup_wandb", config=config, **kwargs)


def _take_over(current: Current) -> Any:
    import wandb

    from ray_trackers.own_calls.wandb_run import WandbRun

    run = _activate(WandbRun(current.now))
    #: The runs that `wandb.init` has named, by their trial and name.
    named: dict[Current, dict[str, Any]] = {}
    real_init = getattr(wandb.init, "_real_init", wandb.init)

    def init(*arguments: Any, **options: Any) -> Any:
        if wandb.init is not init:  # The caller has kept this name from an earlier setup.
            return wandb.init(*arguments, **options)
        if current.local_run and current.local_run.is_closed:  # So a new run is wanted.
            wandb.run, wandb.init = None, real_init
            return real_init(*arguments, **options)
        present = renewed(current.now())
        if present is not current.now():
            _take_over(present)
            return wandb.init(*arguments, **options)
        joined = run
        if name := options.get("name"):
            runs = named.setdefault(present, {})
            if name not in runs:  # The first is the run itself, and later ones stay apart from it.
                runs[name] = WandbRun(present.inside(name).now) if runs else run
            if (joined := runs[name]) is not run:
                del options["name"]
        return _join(_activate(joined), "wandb.init", *arguments, **options)

    vars(init)["_real_init"] = real_init
    wandb.init = init
    return run


def _activate(run: Any) -> Any:
    import wandb

    wandb.run = run
    for name in _FUNCTIONS:
        setattr(wandb, name, getattr(run, name))
    return run


def _patch_libraries(options: dict[str, Any]) -> None:
    """Take the options that act on this process, where a callback or a sink could not use them."""
    import wandb

    settings = options.get("settings")
    in_settings = getattr(settings, "sync_tensorboard", None)
    if isinstance(settings, dict):
        in_settings = settings.get("sync_tensorboard")
    syncs = [options.pop(name, None) for name in ("sync_tensorboard", "tensorboard")]
    if any([*syncs, in_settings]) and not wandb.patched["tensorboard"]:
        importlib.import_module("wandb.integration.tensorboard").patch()
    if options.pop("monitor_gym", None) and not wandb.patched["gym"]:
        importlib.import_module("wandb.integration.gym").monitor()
    if options.pop("save_code", None):
        warn(unserved("The argument `save_code` of wandb.init"))


def _join(run: Any, call: str, *arguments: object, config: object = None, **options: Any) -> Any:
    wanted = options.pop("config_include_keys", None)
    unwanted = options.pop("config_exclude_keys", None) or ()
    _patch_libraries(options)
    options |= dict(zip(("entity", "project"), arguments, strict=False))
    say_unused(call, {name: value for name, value in options.items() if name not in _NEEDLESS})
    run.config.begin(config, lambda key: key not in unwanted and (not wanted or key in wanted))
    return run
