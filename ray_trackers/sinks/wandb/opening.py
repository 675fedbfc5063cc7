"""Calling `wandb.init` for a run that another process made."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import wandb

from ray_trackers.common import limits
from ray_trackers.sinks.shared.contract import FatalError, TransientError
from ray_trackers.sinks.wandb import login
from ray_trackers.sinks.wandb.labels import repair_labels

if TYPE_CHECKING:
    from ray_trackers.sinks.wandb.sink import WandbSink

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
#: What the driver's own run, a W&B agent or W&B Launch set. The first would lend us its core,
#: which keeps a killed process's run "in use". The others would replace the id or the config.
_LAUNCHERS_VARIABLE = re.compile(
    r"WANDB_(SERVICE|SWEEP_\w+|LAUNCH\w*|RESUME\w*|FORK_FROM|RUN_ID|CONFIG(_\d+)?|ARTIFACTS)"
)
#: The core retries a conflict until `init_timeout`, and reports other refusals as they came.
_REFUSED_RUN = re.compile(
    r"previously created and deleted|permission|forbidden|not found|not authorized|is required",
    re.IGNORECASE,
)


def open_run(sink: WandbSink, resume: object, defaults: Mapping[str, Any]) -> Any:
    """Return a `wandb.Run`. The user's own settings win over `defaults`."""
    info, settings = sink.run.info, {**_SETTINGS, **defaults, **sink.settings}
    for variable in filter(_LAUNCHERS_VARIABLE.fullmatch, list(os.environ)):
        del os.environ[variable]
    os.environ |= {"WANDB_BASE_URL": sink.base_url, "WANDB_MODE": sink.mode}
    # The SDK runs git before it reads our settings.
    os.environ["WANDB_DISABLE_GIT"] = str(sink.settings.get("disable_git", True)).lower()
    if sink.key.value:
        os.environ[login.KEY_VARIABLE] = sink.key.value  # Older SDKs save any other to .netrc.
    arguments = {
        "id": info.id,
        "name": info.name,
        "group": sink.group or info.group,
        "project": sink.project,
        "allow_val_change": True,
        "dir": str(sink.run.directory),
        **sink.init,
        "resume": resume,
    }
    arguments = repair_labels(arguments, sink.run.warn)
    extra_config = arguments.get("config")
    if isinstance(extra_config, dict | None):
        arguments["config"] = {**(extra_config or {}), **info.config}
    os.makedirs(arguments["dir"], exist_ok=True)
    try:
        run = wandb.init(**arguments, settings=wandb.Settings(**settings))
    except (ValueError, TypeError, wandb.errors.UsageError) as error:
        raise FatalError(f"wandb.init refuses its arguments: {error}") from error
    except wandb.errors.CommError as error:
        # An outage can give an AuthenticationError too, so only the server's own words count.
        if _REFUSED_RUN.search(str(error)) and "HTTP 5" not in str(error):
            raise FatalError(f"the server refuses the run: {error}") from error
        raise TransientError(str(error)) from error
    if not isinstance(extra_config, dict | None):
        run.config.update(info.config, allow_val_change=True)
    return run
