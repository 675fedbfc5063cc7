"""Measuring a process and all that descend from it, on their own node.

This module is pickled by value, and must import nothing of ours: a node may not have us installed.
"""

from __future__ import annotations

import contextlib
import glob
import math
import os
import time
from typing import Any

import psutil

_MEGABYTE = 1e6  # As MLflow has it.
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
    values = {
        "system_memory_usage_megabytes": memory / _MEGABYTE,
        "system_memory_usage_percentage": 100 * memory / psutil.virtual_memory().total,
        **(_gpus(nvml, {process.pid for process in tree}, own_gpus) if nvml else {}),
    }
    return {
        "values": values,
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


def _gpus(nvml: Any, pids: set[int], own: list[str]) -> dict[str, float]:
    # Numbered as the trial counts them, so that trials on different GPUs share one chart.
    used: dict[int, dict[str, float]] = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):
            device = nvml.nvmlDeviceGetHandleByIndex(index)
            names = str(index), nvml.nvmlDeviceGetUUID(device)
            if mine := [number for number, name in enumerate(own) if name in names]:
                used[mine[0]] = _whole_gpu(nvml, device)
            elif not own and (share := _share_of_gpu(nvml, device, pids)):
                used[len(used)] = share
    return {f"gpu_{n}_{name}": value for n, gpu in used.items() for name, value in gpu.items()}


def _whole_gpu(nvml: Any, device: Any) -> dict[str, float]:
    """This works in a container too, where NVIDIA's library knows only the host's pids."""
    memory = nvml.nvmlDeviceGetMemoryInfo(device)
    figures = _gpu_memory(memory.used, memory.total)
    with contextlib.suppress(nvml.NVMLError):
        figures["utilization_percentage"] = nvml.nvmlDeviceGetUtilizationRates(device).gpu
    with contextlib.suppress(nvml.NVMLError):
        figures["power_usage_watts"] = nvml.nvmlDeviceGetPowerUsage(device) / 1000
    return figures


def _share_of_gpu(nvml: Any, device: Any, pids: set[int]) -> dict[str, float]:
    ours = [each for each in nvml.nvmlDeviceGetComputeRunningProcesses(device) if each.pid in pids]
    if not ours:
        return {}
    used = sum(each.usedGpuMemory or 0 for each in ours)
    figures = _gpu_memory(used, nvml.nvmlDeviceGetMemoryInfo(device).total)
    with contextlib.suppress(nvml.NVMLError):
        samples = nvml.nvmlDeviceGetProcessUtilization(device, int((time.time() - 1) * 1e6))
        latest = {each.pid: each.smUtil for each in samples if each.pid in pids}
        figures["utilization_percentage"] = min(100, sum(latest.values()))
    return figures


def _gpu_memory(used: int, total: int) -> dict[str, float]:
    return {
        "memory_usage_megabytes": used / _MEGABYTE,
        "memory_usage_percentage": 100 * used / total,
    }


def start_nvml() -> Any:
    """Return NVIDIA's library, or False where it or a driver is missing."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        return False
    return pynvml
