"""`profile`: record what a block of code costs, in Ludwig's layout, keys and units."""

from __future__ import annotations

import functools
import inspect
import itertools
import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ray_trackers.compare.model.findings import SYSTEM
from ray_trackers.compare.resources import RUN_FILE

if TYPE_CHECKING:
    from ray_trackers.compare.monitor import Monitor

_Function = TypeVar("_Function", bound=Callable[..., Any])


class profile:
    """Record the wall time, CPU, memory, disk and GPU use of a `with` block or a function.

    Each use writes `<output_dir>/system_resource_usage/<tag>/run_<n>.json`, counting from 0.
    Blocks may nest, and threads and processes may share a tag. Memory and CPU are sampled
    every `interval_seconds`, for this process alone.
    """

    def __init__(
        self, tag: str, output_dir: str | os.PathLike[str], *, interval_seconds: float = 0.1
    ) -> None:
        if not isinstance(tag, str) or tag in ("", ".", "..") or "/" in tag or "\0" in tag:
            raise ValueError(f"the tag names a directory, so it cannot be {tag!r}")
        if not interval_seconds > 0:
            raise ValueError(f"interval_seconds must be above 0, not {interval_seconds!r}")
        self._tag = tag
        self._output_dir = output_dir
        self._interval_seconds = interval_seconds
        self._running: list[tuple[Path, Monitor]] = []

    def __enter__(self) -> None:
        from ray_trackers.compare.monitor import Monitor  # Spares `compare` the import of psutil.

        # Made now, so that a bad directory raises before the work, and a `chdir` does no harm.
        folder = Path(self._output_dir).expanduser().absolute() / SYSTEM / self._tag
        folder.mkdir(parents=True, exist_ok=True)
        self._running.append((folder, Monitor(folder, self._interval_seconds)))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        folder, monitor = self._running.pop()
        try:
            figures = {"code_block_tag": self._tag, **monitor.stop()}
            _save(folder, figures | {"failed": True} if kind else figures)
        except (OSError, RuntimeError) as fault:
            # A full disk or a failed GPU must not replace the block's own result or error.
            warnings.warn(f"The profile {self._tag!r} was not saved: {fault}", stacklevel=2)

    def __call__(self, function: _Function) -> _Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"{function.__name__} is a generator, whose work happens after it returns. "
                "Put `with profile(...)` around the loop that consumes it."
            )
        # Each call gets its own, because calls in several threads end in any order.
        fresh = functools.partial(
            profile, self._tag, self._output_dir, interval_seconds=self._interval_seconds
        )

        def profiled(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return function(*args, **kwargs)

        async def profiled_coroutine(*args: Any, **kwargs: Any) -> Any:
            with fresh():
                return await function(*args, **kwargs)

        wrapper = profiled_coroutine if inspect.iscoroutinefunction(function) else profiled
        return cast(_Function, functools.wraps(function)(wrapper))


def _save(folder: Path, figures: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    taken = [int(match[1]) for name in os.listdir(folder) if (match := RUN_FILE.fullmatch(name))]
    for number in itertools.count(max(taken, default=-1) + 1):
        path = folder / f"run_{number}.json"
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(json.dumps(figures, indent=4, sort_keys=True) + "\n")
        except FileExistsError:
            continue  # Another thread or process took this number.
        except OSError:
            path.unlink(missing_ok=True)
            raise
        return
