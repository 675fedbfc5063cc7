"""The same sweeps with no tracker, with ours and with Ray's callbacks."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.measuring import Bench
from benchmarks.watchers import our_peak_memory
from benchmarks.workload import Workload

_SWEEP = "Trials x results x metrics"
OVERHEAD_HEADER = (
    *(_SWEEP, "No tracker", "Ray's", "Ours", "Times untracked", "The SDK alone"),
    *("Our CPU time", "The SDK's", "Our peak memory", "Per result: Ray's", "Ours"),
)
RAYS_HEADER = (_SWEEP, "No tracker", "Ray's", "Ours", "Speed-up", "Per result: Ray's", "Ours")
WATCHING_HEADER = ("Output and system metrics", "Time", "Our CPU time", "The driver's")

_BOTH = "mlflow and wandb"
#: Each shape, and the trackers that it is logged to.
_SHORT = {(4, 100, 20): ("mlflow", "wandb", _BOTH), (40, 5, 5): ("mlflow", "wandb")}
_QUICK = {(2, 20, 20): ("mlflow", "wandb")}
_BUSY = Workload(8, 30, 20, _BOTH, work_seconds=0.5)

Row = tuple[str, ...]
Figures = dict[str, float]


def in_turns(
    bench: Bench, repeats: int, group: list[Workload]
) -> tuple[list[Figures], dict[Workload, list[Figures]], dict[Workload, list[Figures]]]:
    """Run no tracker, ours and the SDK alone, so that a slow spell falls on all alike."""
    untracked, ours, bare = [], defaultdict(list), defaultdict(list)
    for _ in range(repeats):
        untracked.append(bench.measure("none", group[0]))
        for workload in group:
            ours[workload].append(bench.measure("ours", workload, our_peak_memory))
            bare[workload].append(bench.measure("sdk", workload))
    return untracked, ours, bare


def overhead(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    for group in _groups(quick):
        untracked, ours, bare = in_turns(bench, repeats, group)
        for workload, runs in ours.items():
            ray = bench.measure("ray", workload)  # Once, as it takes minutes.
            yield (
                str(workload),
                f"{median(untracked, 'seconds'):.1f} s",
                time_of_rays(ray),
                f"{median(runs, 'seconds'):.1f} s",
                *(times(each, untracked) for each in (runs, bare[workload])),
                f"{median(runs, 'our_cpu_seconds'):.1f} s",
                f"{median(bare[workload], 'sdk_cpu_seconds'):.1f} s",
                f"{max(run['our_pss_mb'] for run in runs):.0f} MB",
                f"{ray['result_ms']:.0f} ms",
                f"{median(runs, 'result_ms'):.2f} ms",
            )


def rays(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    """Like `overhead`, from one run each."""
    for group in _groups(quick):
        none = bench.measure("none", group[0])
        for workload in group:
            yield _beside_rays(bench, workload, none)


def server(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    workload = Workload(*next(iter(_QUICK if quick else _SHORT)), "mlflow server")
    yield _beside_rays(bench, workload, bench.measure("none", workload))


def watching(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    """The CPU-bound sweep with `capture_output` and `system_metrics`, against that without."""
    plain = replace(_BUSY, results=3) if quick else _BUSY
    both = plain, replace(plain, watches=True)
    pairs = [[bench.measure("ours", each) for each in both] for _ in range(repeats)]
    for name, runs in zip(("Off", "On"), map(list, zip(*pairs, strict=True)), strict=True):
        keys = "seconds", "our_cpu_seconds", "driver_cpu_seconds"
        yield name, *(f"{median(runs, key):.1f} s" for key in keys)


def _groups(quick: bool) -> Iterator[list[Workload]]:
    """The sweeps of a group are the same when nothing is tracked."""
    for shape, trackers in (_QUICK if quick else _SHORT).items():
        yield [Workload(*shape, each) for each in trackers]
    if not quick:
        yield [_BUSY]


def _beside_rays(bench: Bench, workload: Workload, none: Figures) -> Row:
    ray, ours = bench.measure("ray", workload), bench.measure("ours", workload)
    return (
        str(workload),
        f"{none['seconds']:.1f} s",
        time_of_rays(ray),
        f"{ours['seconds']:.1f} s",
        f"{ray['seconds'] / ours['seconds']:.1f}x",
        *(f"{each['result_ms']:.2f} ms" for each in (ray, ours)),
    )


def time_of_rays(ray: Figures) -> str:
    missing = f" ({ray['missing']:.0f} points missing)" if ray["missing"] else ""
    return f"{ray['seconds']:.1f} s{missing}"


def times(runs: list[Figures], untracked: list[Figures]) -> str:
    ratios = [a["seconds"] / b["seconds"] for a, b in zip(runs, untracked, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def median(runs: list[Figures], key: str) -> float:
    return statistics.median(run[key] for run in runs)
