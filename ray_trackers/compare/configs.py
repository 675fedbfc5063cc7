"""How two flat configs differ."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ray_trackers.common.secrets import HIDDEN, redact_value
from ray_trackers.compare.model.findings import ConfigDiff, Side

# Tune saves an object as its repr, whose address is new in every process.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SECRET = re.compile(
    r"(^|[^a-z])(api_?key|password|secret(_key|_access_key)?|(access|api|auth|hf|hub)_token)$",
    re.IGNORECASE,
)

#: Transformers saves `<HUB_TOKEN>` in place of a token, also where there is none.
_PLACEHOLDER = re.compile(r"(<[A-Z_]+>)?")


def diff_configs(base: Mapping[str, Any], experimental: Mapping[str, Any]) -> list[ConfigDiff]:
    diffs = []
    for name in sorted(base.keys() | experimental.keys()):
        only_in: Side | None = None
        if name not in base or name not in experimental:
            only_in = "base" if name in base else "experimental"
        elif _same(base[name], experimental[name]):
            continue
        old, new = shown(name, base.get(name)), shown(name, experimental.get(name))
        diffs.append(ConfigDiff(name, old, new, only_in))
    return diffs


def shown(name: str, value: Any) -> Any:
    # Reports end up in pull requests and CI logs.
    if isinstance(value, list):
        return [shown(name, item) for item in value]
    if isinstance(value, str):
        is_secret = _SECRET.search(name) and not _PLACEHOLDER.fullmatch(value)
        return HIDDEN if is_secret else redact_value(value)
    return value


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, str) and isinstance(second, str):
        return without_addresses(first) == without_addresses(second)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, bool) != isinstance(second, bool):
        return False
    both_nan = first != first and second != second
    return bool(first == second or both_nan)
