"""Sampling this process's use of the machine from a background thread."""

from __future__ import annotations

import contextlib
import math
import platform
import resource
import shutil
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil

# CPU time is counted in scheduler ticks, so over a shorter span its rate is mostly noise.
_SHORTEST_CPU_SPAN_SECONDS = 0.02


class _Gauge:
    def __init__(self) -> None:
        self.lowest, self.highest = math.inf, -math.inf
        self._total, self._count = 0.0, 0

    def add(self, value: float) -> None:
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)
        self._total, self._count = self._total + value, self._count + 1

    @property
    def mean(self) -> float:
        return self._total / self._count


class Monitor:
    """Measures from its creation until `stop`."""

    def __init__(self, disk: Path, interval_seconds: float) -> None:
        # The block may delete its own output directory, and the mount point outlives that.
        disk = disk.resolve()
        self._disk = next(place for place in [disk, *disk.parents] if place.is_mount())
        self._disk_used = shutil.disk_usage(self._disk).used
        self._process = psutil.Process()
        self._cpus = psutil.cpu_count() or 1
        self._memory, self._available = _Gauge(), _Gauge()
        self._gpus: dict[int, _Gauge] = defaultdict(_Gauge)
        self._busiest = 0.0
        self._peak_before = _lifetime_peak_bytes()
        _wait_for_gpus()
        self._gpu_peaks_before = _per_gpu("max_memory_allocated")
        self._sample_memory()
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._watch, args=(interval_seconds,), name="ray_trackers.profile", daemon=True
        )
        self._start = _clocks()
        self._thread.start()

    def stop(self) -> dict[str, Any]:
        """Return the figures: times in microseconds, sizes in bytes, CPU in % of the machine."""
        try:
            _wait_for_gpus()
            end = _clocks()
        finally:
            self._stopping.set()
            self._thread.join()
        self._sample_memory()
        utilization = self._utilization(self._start, end)
        figures = {
            "cpu_architecture": platform.machine(),
            "cpu_name": _cpu_name(),
            "num_cpu": self._cpus,
            "total_cpu_memory_size": psutil.virtual_memory().total,
            "total_execution_time": (end[0] - self._start[0]) * 1e6,
            "disk_footprint": shutil.disk_usage(self._disk).used - self._disk_used,
            "average_cpu_utilization": utilization,
            "max_cpu_utilization": max(self._busiest, utilization),
            "average_cpu_memory_usage": self._memory.mean,
            "max_cpu_memory_usage": _peak(self._memory, self._peak_before, _lifetime_peak_bytes()),
            "average_global_cpu_memory_available": self._available.mean,
            "min_global_cpu_memory_available": self._available.lowest,
        }
        gpu_peaks = _per_gpu("max_memory_allocated")
        for index, gauge in self._gpus.items():
            before = self._gpu_peaks_before.get(index, 0)
            figures[f"cuda_{index}_max_memory_used"] = _peak(gauge, before, gpu_peaks[index])
            figures[f"cuda_{index}_average_memory_used"] = gauge.mean
        return figures

    def _watch(self, interval_seconds: float) -> None:
        since = self._start
        while not self._stopping.wait(interval_seconds):
            self._sample_memory()
            now = _clocks()
            if now[0] - since[0] >= _SHORTEST_CPU_SPAN_SECONDS:
                self._busiest = max(self._busiest, self._utilization(since, now))
                since = now

    def _sample_memory(self) -> None:
        self._memory.add(self._process.memory_info().rss)
        self._available.add(psutil.virtual_memory().available)
        for index, used in _per_gpu("memory_allocated").items():
            self._gpus[index].add(used)

    def _utilization(self, start: tuple[float, float], end: tuple[float, float]) -> float:
        wall, cpu = end[0] - start[0], end[1] - start[1]
        return min(100.0, cpu / wall / self._cpus * 100) if wall > 0 else 0.0


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def _peak(sampled: _Gauge, lifetime_before: int, lifetime_after: int) -> float:
    """A lifetime peak that rose during the block is the block's, even if no sample saw it."""
    return max(sampled.highest, lifetime_after if lifetime_after > lifetime_before else 0)


def _lifetime_peak_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _cuda() -> Any:
    """Return `torch.cuda` if the user's code has started it. Starting it takes GPU memory."""
    # Another thread may be halfway through importing torch.
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and getattr(cuda, "is_initialized", bool)() else None


def _per_gpu(counter: str) -> dict[int, int]:
    cuda = _cuda()
    return {i: getattr(cuda, counter)(i) for i in range(cuda.device_count())} if cuda else {}


def _wait_for_gpus() -> None:
    """Kernels run after their call returns, and their time belongs to the code that asked."""
    for index, peak in _per_gpu("max_memory_allocated").items():
        if peak:  # Synchronising an unused GPU would create a context on it.
            _cuda().synchronize(index)


def _cpu_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "unknown"
