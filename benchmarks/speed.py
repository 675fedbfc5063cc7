"""The same sweeps with no tracker, with Ray's callback and with ours."""

from __future__ import annotations

import statistics
from collections.abc import Iterator

from benchmarks.measuring import Bench
from benchmarks.watchers import Watch, peak_memory
from benchmarks.workload import Workload

HEADER = ("Sweep (trials x results x metrics)", "No tracker", "Ray's", "Ours", "Ratio", "Target")
_WHO = ("none", "ray", "ours")

#: Each sweep, how many times faster than Ray's ours should be, and likewise for one result.
_SWEEPS = [
    (Workload(4, 100, 20, "mlflow"), 8, 200),
    (Workload(4, 100, 20, "mlflow server"), 20, None),
    (Workload(4, 100, 20, "wandb"), 3, 100),
    (Workload(40, 5, 5, "mlflow"), 2.5, None),
    (Workload(40, 5, 5, "wandb"), 12, None),
]
_QUICK_SWEEPS = [(Workload(2, 20, 20, trackers), None, None) for trackers in ("mlflow", "wandb")]

Row = tuple[str, ...]


def medians(
    bench: Bench, workload: Workload, repeats: int, watch: Watch | None = None
) -> list[dict[str, float]]:
    """Take turns, so that a slow spell of the machine falls on all alike."""
    rounds = [[bench.measure(each, workload, watch) for each in _WHO] for _ in range(repeats)]
    return [
        {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for runs in zip(*rounds, strict=True)
    ]


def sweeps(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    for workload, target, result_target in _QUICK_SWEEPS if quick else _SWEEPS:
        none, ray, ours = medians(bench, workload, repeats)
        seconds = [f"{each['seconds']:.1f} s" for each in (none, ray, ours)]
        if ray["missing"]:
            seconds[1] += f" ({ray['missing']:.0f} points missing)"
        yield str(workload), *seconds, *_verdict(ray["seconds"] / ours["seconds"], target)
        if result_target or quick:
            costs = [f"{each['result_ms']:.2f} ms" for each in (ray, ours)]
            ratio = ray["result_ms"] / ours["result_ms"]
            yield (
                "  mean time per result in the Tune loop",
                "",
                *costs,
                *_verdict(ratio, result_target),
            )


def memory(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    for trackers in ("mlflow", "wandb"):
        workload = Workload(2, 20, 20, trackers) if quick else Workload(4, 100, 20, trackers)
        none, ray, ours = (
            each["pss_mb"] for each in medians(bench, workload, repeats, peak_memory)
        )
        limit = 300 if trackers == "mlflow" else (ray - none) / 4
        target = "" if quick else f"{limit:.0f} MB: {'met' if ours - none <= limit else 'missed'}"
        added = f"+{ray - none:.0f} MB", f"+{ours - none:.0f} MB"
        yield f"Peak memory, {workload}", f"{none:.0f} MB", *added, "", target


def busy(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    workload = Workload(8, 3 if quick else 30, 20, "mlflow and wandb", work_seconds=0.5)
    none, ray, ours = (each["seconds"] for each in medians(bench, workload, repeats))
    target = "" if quick else f"1.10x: {'met' if ours / none <= 1.10 else 'missed'}"
    seconds = (f"{each:.1f} s" for each in (none, ray, ours))
    yield f"CPU-bound, {workload}", *seconds, f"{ours / none:.2f}x untracked", target


def _verdict(ratio: float, target: float | None) -> tuple[str, str]:
    return f"{ratio:.1f}x", f"{target}x: {'met' if ratio >= target else 'missed'}" if target else ""
