"""The order in which the API key is looked for, and the hooks that Ray's callback also calls."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

from ray_trackers.common.text import read_text
from ray_trackers.sinks.api import explain
from ray_trackers.sinks.wandb.sdk_config import SdkConfig

KEY_VARIABLE = "WANDB_API_KEY"
KEY_HOOK = "WANDB_SETUP_API_KEY_HOOK"
LOCATION_HOOK = "WANDB_POPULATE_RUN_LOCATION_HOOK"
RUN_HOOK = "WANDB_PROCESS_RUN_INFO_HOOK"


def key_from_variable() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def find_key(key_file: str | None, config: SdkConfig, warn: Callable[[str], None]) -> str | None:
    """Return the key; or None for a login by identity token; or raise."""
    if key_file:
        return read_key_file(key_file)
    if key := key_from_variable():
        return key
    if config.has_identity_token:
        return None
    if found := config.key or call_hook(KEY_HOOK, warn):
        return str(found).strip()
    raise ValueError(
        f"no W&B API key was found. Pass api_key or api_key_file, set {KEY_VARIABLE}, or run "
        f"`wandb login`. A key passed as api_key is never stored, so a restore, Ray Client "
        f"and `sync` need one of the other ways."
    )


def read_key_file(path: str) -> str:
    """Return the first line that is not blank. No error quotes the file: it is a secret."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if key := line.strip().strip("'\""):
            if not key.replace("-", "").replace("_", "").isalnum() or not key.isascii():
                raise ValueError(
                    f"api_key_file {path}, line {number}: expected the key alone, which has "
                    f"only letters, digits, '_' and '-'"
                )
            return key
    raise ValueError(f"api_key_file {path} is empty")


def call_hook(variable: str, warn: Callable[[str], None], *arguments: object) -> Any:
    """Call the function whose dotted path is in `variable`, if it is set."""
    if not (path := os.environ.get(variable)):
        return None
    try:
        module, _, name = path.rpartition(".")
        return getattr(importlib.import_module(module), name)(*arguments)
    except Exception as error:
        warn(f"the hook {path} ({variable}) failed: {type(error).__name__}: {explain(error)}")
        return None
