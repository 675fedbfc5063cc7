"""How our cost grows with the work. Each line is one run, beside one with no tracker."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from dataclasses import replace

import psutil

from benchmarks.measuring import Bench, mlflow_points
from benchmarks.speed import Figures, Row, in_turns, median, time_of_rays, times
from benchmarks.watchers import delays, our_peak_memory
from benchmarks.workload import EXPERIMENT, Workload
from ray_trackers import Tracker
from ray_trackers.sinks import MLflowSink
from tests.support.gate import Gate
from tests.support.processes import logging_processes, supervisors

HEADER = ("Sweep, to MLflow on SQLite", "Time", "Per result", "Driver MB", "Threads", "Open files")
TRIALS_HEADER = (
    *(
        "Trials x results x metrics",
        "No tracker",
        "Ray's",
        "Ours",
        "Times untracked",
        "The SDK alone",
    ),
    *("Our CPU time, a trial", "The SDK's", "From the driver, a trial", "Our peak memory"),
)
DELAY_HEADER = ("Sweep, to MLflow on SQLite", "Median delay", "Longest", "Logging processes")
OUTAGE_HEADER = ("Backlog", "Per log()", "Catching up", "Driver MB", "Logging process MB")


def trials(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    """The first sweep, on which we do worst, is repeated and run with Ray's callback too."""
    worst = Workload(10 if quick else 400, 5, 5, "mlflow")
    untracked, *tracked = in_turns(bench, repeats, [worst])
    ours, bare = (runs[worst] for runs in tracked)
    yield (
        str(worst),
        f"{median(untracked, 'seconds'):.1f} s",
        time_of_rays(bench.measure("ray", worst)),
        f"{median(ours, 'seconds'):.1f} s",
        *(times(each, untracked) for each in (ours, bare)),
        *_costs(worst, ours, bare),
    )
    others = [replace(worst, trackers=each) for each in ("mlflow server", "wandb", "jsonl")]
    for workload in [*others, replace(worst, trials=10 * worst.trials)]:
        ours = [bench.measure("ours", workload, our_peak_memory)]
        bare = [bench.measure("sdk", workload)] if workload in others[:2] else []
        yield (
            str(workload),
            "",
            "",
            f"{ours[0]['seconds']:.1f} s",
            "",
            "",
            *_costs(workload, ours, bare),
        )


def _costs(workload: Workload, ours: list[Figures], bare: list[Figures]) -> Row:
    return (
        f"{1000 * median(ours, 'our_cpu_seconds') / workload.trials:.1f} ms",
        f"{1000 * median(bare, 'sdk_cpu_seconds') / workload.trials:.1f} ms" if bare else "",
        f"{median(ours, 'trial_ms'):.1f} ms",
        f"{max(run['our_pss_mb'] for run in ours):.0f} MB",
    )


def growth(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    """Each cell is ours, and in brackets the same with no tracker."""
    scale = 20 if quick else 1
    many, long = Workload(100 // scale, 5, 5, "mlflow"), Workload(1, 10_000 // scale, 5, "mlflow")
    long = replace(long, buffer=1000)
    rllib_sized = Workload(2, 100 // scale, 225, "mlflow", config_values=436)
    for name, workload in [
        (f"{long.results:,} results in one trial", long),
        (f"{10 * long.results:,} results in one trial", replace(long, results=10 * long.results)),
        (f"{200 // scale} paused trials", replace(many, trials=200 // scale, pauses=True)),
        (f"2 x {rllib_sized.results} RLlib-sized results", rllib_sized),
    ]:
        workload = replace(workload, probes_driver=True)
        none, ours = bench.measure("none", workload), bench.measure("ours", workload)
        peaks = (f"{ours[key]:.0f} ({none[key]:.0f})" for key in ("rss_mb", "threads", "files"))
        seconds = f"{ours['seconds']:.1f} s ({none['seconds']:.1f} s)"
        yield name, seconds, f"{ours['result_ms']:.2f} ms", *peaks


def freshness(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    two = Workload(2, 10 if quick else 40, 20, "mlflow", sleep_seconds=0.5)
    crowd = Workload(64, 60, 5, "mlflow", sleep_seconds=1.5, at_once=64)
    for workload in [two] if quick else [two, crowd]:
        figures = bench.measure("ours", workload, delays)
        waits = (f"{figures[key]:.1f} s" for key in ("median_delay", "max_delay"))
        yield f"{workload.at_once} running trials", *waits, f"{figures['processes']}"


def outage(bench: Bench, repeats: int, quick: bool) -> Iterator[Row]:
    for results in (200, 2_000) if quick else (2_000, 20_000):
        with bench.store(served=True) as (directory, url), Gate(url) as gate:
            gate.mode = "down"
            sink = MLflowSink(gate.url, experiment_name=EXPERIMENT)
            with Tracker(directory / "run", [sink]) as tracker:
                start = time.perf_counter()
                for step in range(results):
                    tracker.log({f"metric{index}": float(step) for index in range(5)})
                per_log = (time.perf_counter() - start) / results
                time.sleep(4)  # The SDK is imported, and the first tries have failed.
                gate.mode, start, peak = "open", time.perf_counter(), 0
                while not tracker.flush(timeout=0.2):
                    [supervisor] = supervisors(os.getpid())
                    peak = max(
                        [peak, *(p.memory_info().rss for p in logging_processes(supervisor))]
                    )
                seconds = time.perf_counter() - start
            if mlflow_points(directory) != 5 * results:
                raise RuntimeError(f"a backlog of {results} results did not land once")
        sizes = (f"{size / 1e6:.0f}" for size in (psutil.Process().memory_info().rss, peak))
        yield f"{results:,} results", f"{1000 * per_log:.3f} ms", f"{seconds:.1f} s", *sizes
