"""Calling `wandb.init` in a logging process, on behalf of a run in the user's process."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import wandb

from ray_trackers.common import limits
from ray_trackers.common.compatibility import unsupported
from ray_trackers.sinks.api import FatalError, TransientError
from ray_trackers.sinks.wandb import login
from ray_trackers.sinks.wandb.core import drop_unfit_core
from ray_trackers.sinks.wandb.fields import WandbSinkFields
from ray_trackers.sinks.wandb.labels import repair_labels, run_id_of
from ray_trackers.sinks.wandb.sdk_config import LAUNCHERS_VARIABLE, refusal

_SETTINGS = {
    # These would describe the logging process, not the trial.
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "silent": True,
    # The default of 15 s would keep results from view for that long.
    "x_file_stream_transmit_interval": 1.0,
    "x_file_stream_retry_wait_max_seconds": limits.LONGEST_RETRY_SECONDS,
    "init_timeout": 30.0,
    # In a SageMaker job the SDK would take the job's id, and add its hyperparameters.
    "sagemaker_disable": True,
}
#: The sink has settled these. Left as None, they would be filled in from the environment and
#: the settings files of whoever delivers the run.
_UNSET = {"entity": "", "job_type": "", "notes": "", "tags": ()}
#: The core retries a conflict until `init_timeout`, and reports other refusals as they came.
_REFUSED_RUN = re.compile(
    r"previously created and deleted|permission|forbidden|not found|not authorized|is required",
    re.IGNORECASE,
)


def open_run(sink: WandbSinkFields, resume: object, defaults: Mapping[str, Any]) -> Any:
    """Return a `wandb.Run`. The user's own settings win over `defaults`."""
    info = sink.run.info
    settings = _supported({**_SETTINGS, **defaults}, sink.run.warn) | sink.settings
    for variable in filter(LAUNCHERS_VARIABLE.fullmatch, list(os.environ)):
        del os.environ[variable]
    os.environ |= {"WANDB_BASE_URL": sink.base_url, "WANDB_MODE": sink.mode}
    os.environ.pop("WANDB_APP_URL", None)
    if sink.app_url:
        os.environ["WANDB_APP_URL"] = sink.app_url
    # The SDK runs git before it reads our settings.
    os.environ["WANDB_DISABLE_GIT"] = str(sink.settings.get("disable_git", True)).lower()
    if sink.key.value:
        os.environ[login.KEY_VARIABLE] = sink.key.value  # Older SDKs save any other to .netrc.
    arguments = {
        **_UNSET,
        "id": run_id_of(sink.init, info),
        "name": info.name,
        "group": sink.group or info.group or sink.default_group or "",
        "project": sink.project,
        "allow_val_change": True,
        "dir": str(sink.run.directory),
        **sink.init,
        "resume": resume,
    }
    if entity := sink.run.state.get("entity"):  # Another key may have another default entity.
        arguments["entity"] = entity
    arguments = repair_labels(arguments, sink.run.warn)
    extra_config = arguments.get("config")
    if isinstance(extra_config, dict | None):
        arguments["config"] = {**(extra_config or {}), **info.config}
    os.makedirs(arguments["dir"], exist_ok=True)
    drop_unfit_core()
    try:
        run = wandb.init(**arguments, settings=wandb.Settings(**settings))
    except (ValueError, TypeError, wandb.errors.UsageError) as error:
        raise FatalError(f"wandb.init refuses its arguments: {refusal(error)}") from None
    except wandb.errors.CommError as error:
        # An outage can give an AuthenticationError too, so only the server's own words count.
        if _REFUSED_RUN.search(str(error)) and "HTTP 5" not in str(error):
            raise FatalError(f"the server refuses the run: {error}") from error
        raise TransientError(str(error)) from error
    if not isinstance(extra_config, dict | None):
        run.config.update(info.config, allow_val_change=True)
    return run


def _supported(settings: Mapping[str, Any], warn: Callable[[str], None]) -> dict[str, Any]:
    """Leave out the settings that this SDK lacks. Those that start with `x_` are internal to it."""
    defaults = wandb.Settings()
    if gone := [name for name in settings if not hasattr(defaults, name)]:
        warn(unsupported("wandb", f"setting {', '.join(gone)}"))
    return {name: value for name, value in settings.items() if name not in gone}
