"""A `map` over several processes, for reading many trials."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_PROCESSES = 4
#: Fewer jobs than this are done before processes would pay.
_FEWEST_JOBS = 200
_CHUNK = 25

_job: Callable[[int], Any]


def parallel_map(job: Callable[[int], T], count: int, meanwhile: Callable[[], object]) -> list[T]:
    """Return `job` of each number below `count`. `meanwhile` is called only if there is a wait."""
    # Only a fork hands `job` over for nothing, and only on Linux is it safe.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    if count >= _FEWEST_JOBS and cores > 1:
        fork, processes = multiprocessing.get_context("fork"), min(cores, _MOST_PROCESSES)
        # A sandbox may allow no processes or semaphores.
        with (
            contextlib.suppress(OSError),
            ProcessPoolExecutor(processes, fork, _take, (job,)) as pool,
        ):
            results = pool.map(_do, range(count), chunksize=_CHUNK)
            meanwhile()
            return list(results)
    return list(map(job, range(count)))


def _take(job: Callable[[int], Any]) -> None:
    global _job
    _job = job


def _do(number: int) -> Any:
    return _job(number)
