"""Keeping Ray and the trackers on this machine, for the demo, the tests and the benchmarks."""

from __future__ import annotations

import os
import site
from pathlib import Path

_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then listens on 127.0.0.1 alone.
    "AWS_EC2_METADATA_DISABLED": "true",  # S3 clients ask it for keys and a region.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",  # Its system monitor asks a cloud metadata address.
    "WANDB_BASE_URL": "http://127.0.0.1:9",
    "WANDB_MODE": "offline",
    "HF_HUB_OFFLINE": "1",  # Trackio is built on Hugging Face's client.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Wherever Comet is installed, tensorboardX imports it, and so does each Tune driver.
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_INTERNAL_REPORTING": "false",
    "COMET_AUTO_LOG_ENV_DETAILS": "false",  # It would ask cloud metadata addresses.
    "COMET_URL_OVERRIDE": "http://127.0.0.1:9/clientlib/",
}


def isolated_environment(scratch_home: Path) -> dict[str, str]:
    """Return this process's environment without its trackers, its cluster and its home."""
    # Without this file `ray.init()` asks metadata addresses which cloud it is on.
    (scratch_home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    foreign = (
        "WANDB_",
        "MLFLOW_",
        "COMET_",
        "TRACKIO_",
        "HF_",
        "AWS_",
        "RAY_ADDRESS",
        "XDG_",
        "NETRC",
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    # Packages that were installed with `pip install --user` stay where they are.
    kept.setdefault("PYTHONUSERBASE", site.getuserbase())
    return kept | _SETTINGS | {"HOME": str(scratch_home)}
