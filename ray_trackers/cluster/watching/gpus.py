"""Measuring a process's GPUs with NVIDIA's library, NVML.

This module is pickled by value, and must import nothing of ours: a node may not have us installed.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

MEGABYTE = 1e6  # As MLflow has it.


class _Device(NamedTuple):
    """A GPU, or one MIG instance of a GPU."""

    handle: Any
    uuid: str
    #: What else `CUDA_VISIBLE_DEVICES` may call it.
    alias: str
    is_instance: bool = False
    has_instances: bool = False


def start_nvml() -> Any:
    """Return NVIDIA's library, or False where it or a driver is missing."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
        return False
    return pynvml


def measure_gpus(nvml: Any, pids: set[int], own: list[str]) -> tuple[dict[str, float], list[str]]:
    """Return the figures, and why any of the `own` GPUs has none."""
    if not nvml:
        return {}, ["their node lacks nvidia-ml-py or NVIDIA's driver"] if own else []
    # Numbered as the trial counts them, so that trials on different GPUs share one chart.
    used: dict[int, dict[str, float]] = {}
    devices, problems = list(_devices(nvml)), []
    for number, name in enumerate(own):
        # CUDA also takes the start of a UUID, if only one device has it.
        named = [each for each in devices if each.alias == name or each.uuid.startswith(name)]
        if len(named) != 1:
            problems.append(f"NVIDIA's library knows {len(named) or 'no'} devices as {name!r}")
            continue
        try:
            used[number] = _whole(nvml, named[0])
        except nvml.NVMLError as error:
            problems.append(f"NVIDIA's library cannot measure {name!r} ({error})")
    for device in () if own else devices:
        with contextlib.suppress(nvml.NVMLError):
            if not device.has_instances and (share := _share(nvml, device.handle, pids)):
                used[len(used)] = share
    figures = {f"gpu_{n}_{key}": value for n, gpu in used.items() for key, value in gpu.items()}
    return figures, problems


def _devices(nvml: Any) -> Iterator[_Device]:
    for index in range(nvml.nvmlDeviceGetCount()):
        with contextlib.suppress(nvml.NVMLError):  # A container may be denied some of them.
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            instances = list(_instances(nvml, handle, uuid := nvml.nvmlDeviceGetUUID(handle)))
            yield _Device(handle, uuid, str(index), has_instances=bool(instances))
            yield from instances


def _instances(nvml: Any, gpu: Any, uuid: str) -> Iterator[_Device]:
    try:
        count = nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)
    except nvml.NVMLError:
        return
    for index in range(count):
        with contextlib.suppress(nvml.NVMLError):  # Not every place has an instance.
            handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
            ids = (
                nvml.nvmlDeviceGetGpuInstanceId(handle),
                nvml.nvmlDeviceGetComputeInstanceId(handle),
            )
            older_name = f"MIG-{uuid}/{ids[0]}/{ids[1]}"
            yield _Device(handle, nvml.nvmlDeviceGetUUID(handle), older_name, is_instance=True)


def _whole(nvml: Any, device: _Device) -> dict[str, float]:
    """This works in a container too, where NVIDIA's library knows only the host's pids."""
    memory = nvml.nvmlDeviceGetMemoryInfo(device.handle)
    figures = _memory(memory.used, memory.total)
    if not device.is_instance:  # NVML has neither figure for one.
        with contextlib.suppress(nvml.NVMLError):
            figures["utilization_percentage"] = nvml.nvmlDeviceGetUtilizationRates(
                device.handle
            ).gpu
        with contextlib.suppress(nvml.NVMLError):
            figures["power_usage_watts"] = nvml.nvmlDeviceGetPowerUsage(device.handle) / 1000
    return figures


def _share(nvml: Any, handle: Any, pids: set[int]) -> dict[str, float]:
    ours = [each for each in nvml.nvmlDeviceGetComputeRunningProcesses(handle) if each.pid in pids]
    if not ours:
        return {}
    used = sum(each.usedGpuMemory or 0 for each in ours)
    figures = _memory(used, nvml.nvmlDeviceGetMemoryInfo(handle).total)
    with contextlib.suppress(nvml.NVMLError):
        samples = nvml.nvmlDeviceGetProcessUtilization(handle, int((time.time() - 1) * 1e6))
        latest = {each.pid: each.smUtil for each in samples if each.pid in pids}
        figures["utilization_percentage"] = min(100, sum(latest.values()))
    return figures


def _memory(used: int, total: int) -> dict[str, float]:
    return {
        "memory_usage_megabytes": used / MEGABYTE,
        "memory_usage_percentage": 100 * used / total,
    }
