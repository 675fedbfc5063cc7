"""Measuring a process and all that descend from it, on their own node.

This module is pickled by value with `gpus`, and must import nothing else of ours.
"""

from __future__ import annotations

import contextlib
import glob
import math
import os
import time
from typing import Any

import psutil

from ray_trackers.cluster.watching.gpus import MEGABYTE, measure_gpus

#: To work out shares of pages takes the kernel 30 ms for each GB. So while the same processes
#: keep about the same size, the last answer is carried forward for this long.
_CARRY_SECONDS, _SAME_SIZE = 9.0, 0.05


def measure(
    pid: int, own_gpus: list[str], nvml: Any, last: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the `values` to chart, and the CPU seconds so far, of which two readings give a rate.

    `own_gpus` are the indexes or UUIDs of those that Ray gave to this process alone. `last` is
    the `sharing` of the previous reading.
    """
    started, tree = time.thread_time(), _tree(psutil.Process(pid))
    cpu_seconds, resident = 0.0, 0
    for process in tree:
        with contextlib.suppress(psutil.Error):
            cpu_seconds += sum(process.cpu_times()[:4])  # With the children that have ended.
            resident += process.memory_info().rss
    sharing = _sharing(tree, resident, last)
    memory = max(0, resident - sharing["excess"])
    of_gpus, gpu_problems = measure_gpus(nvml, {process.pid for process in tree}, own_gpus)
    values = {
        "system_memory_usage_megabytes": memory / MEGABYTE,
        "system_memory_usage_percentage": 100 * memory / psutil.virtual_memory().total,
        **of_gpus,
    }
    return {
        "values": values,
        "gpu_problems": gpu_problems,
        "sharing": sharing,
        "at": time.monotonic(),
        "cpu_seconds": cpu_seconds,
        "cpus": psutil.cpu_count() or 1,
        "cost_seconds": time.thread_time() - started,
    }


def _tree(root: psutil.Process) -> list[psutil.Process]:
    """Most Linux kernels list each thread's children. psutil would read all of the node's."""
    if not os.path.exists(f"/proc/{root.pid}/task/{root.pid}/children"):
        return [root, *root.children(recursive=True)]
    tree = {root.pid: root}
    unread = [root.pid]
    while unread:
        for listing in glob.glob(f"/proc/{unread.pop()}/task/*/children"):
            with contextlib.suppress(OSError, psutil.Error), open(listing, "rb", 0) as file:
                for child in set(map(int, file.read().split())) - tree.keys():
                    tree[child] = psutil.Process(child)
                    unread.append(child)
    return list(tree.values())


def _sharing(
    tree: list[psutil.Process], resident: int, last: dict[str, Any] | None
) -> dict[str, Any]:
    """Shared pages count in shares, or each forked data loader would count its parent again."""
    pids, now = {process.pid for process in tree}, time.monotonic()
    if (
        last
        and last["pids"] == pids
        and now < last["at"] + _CARRY_SECONDS
        and math.isclose(resident, last["resident"], rel_tol=_SAME_SIZE)
    ):
        return last
    excess = 0
    for process in tree if psutil.LINUX else ():
        with contextlib.suppress(psutil.Error):
            memory = process.memory_full_info()
            excess += memory.rss - memory.pss
    return {"pids": pids, "at": now, "resident": resident, "excess": excess}
