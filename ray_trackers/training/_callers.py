"""What a framework does not pass to its loggers, but has on the call stack."""

from __future__ import annotations

import inspect
from typing import Any


def variable_of_caller(name: str, packages: str | tuple[str, ...]) -> Any:
    """Return the local `name` of the nearest calling function in `packages` that has one."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(packages) and name in frame.f_locals:
            return frame.f_locals[name]
    return None
