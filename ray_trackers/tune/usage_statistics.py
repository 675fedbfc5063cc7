"""Keeping our callbacks out of Ray's usage statistics.

To count a sweep's callbacks, Tune imports mlflow and wandb into the driver, even with statistics
turned off, which delays the first trial by a second or two. With none to count, it does not.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any


@functools.cache
def leave_uncounted(kind: type) -> None:
    """Other callbacks are counted as before."""
    usage: Any = sys.modules.get("ray.air._internal.usage")
    count = getattr(usage, "tag_callbacks", None)
    if count is None:  # Only speed is at stake if Ray moves it, so that is not worth a warning.
        return

    def count_the_others(callbacks: Iterable[Any] | None) -> Any:
        return count([callback for callback in callbacks or () if not isinstance(callback, kind)])

    usage.tag_callbacks = count_the_others
