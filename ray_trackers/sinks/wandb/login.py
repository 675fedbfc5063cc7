"""Finding the API key as Ray's callback does, without importing the SDK or storing the key."""

from __future__ import annotations

import configparser
import contextlib
import importlib
import netrc
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from ray_trackers.common.secrets import explain
from ray_trackers.common.text import read_text

KEY_VARIABLE = "WANDB_API_KEY"
KEY_HOOK = "WANDB_SETUP_API_KEY_HOOK"
LOCATION_HOOK = "WANDB_POPULATE_RUN_LOCATION_HOOK"
RUN_HOOK = "WANDB_PROCESS_RUN_INFO_HOOK"
HOSTED_URL = "https://api.wandb.ai"


def find_key(key_file: str | None, base_url: str, warn: Callable[[str], None]) -> str | None:
    """Return the key; or None for a login by identity token; or raise."""
    if key_file:
        return read_key_file(key_file)
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        return key
    if os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return None
    if key := _logged_in_key(base_url) or call_hook(KEY_HOOK, warn):
        return str(key).strip()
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


def configured(setting: str) -> str | None:
    """Return a setting from the environment, or from what `wandb login` or `offline` saved."""
    if value := os.environ.get(f"WANDB_{setting.upper()}"):
        return value
    system = os.environ.get("WANDB_CONFIG_DIR") or os.path.expanduser("~/.config/wandb")
    root = os.environ.get("WANDB_DIR") or "."
    parser = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error, UnicodeError):
        folders = (system, os.path.join(root, "wandb"), os.path.join(root, ".wandb"))
        parser.read([os.path.join(folder, "settings") for folder in folders])
    return parser.get("default", setting, fallback=None)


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


def _logged_in_key(base_url: str) -> str | None:
    address = urlsplit(base_url)
    for path in [os.environ["NETRC"]] if "NETRC" in os.environ else ["~/.netrc", "~/_netrc"]:
        with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeError):
            hosts = netrc.netrc(os.path.expanduser(path)).hosts
            if entry := hosts.get(address.netloc) or hosts.get(address.hostname or ""):
                return entry[2]
    return None
