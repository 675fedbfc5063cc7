"""`python -m benchmarks.report`: the time and memory that a report on a large sweep takes."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click

from tests.support.sweep_files import random_sweep

HEADER = ["Report on", "Format", "Wall time", "CPU time", "Largest process", "Output"]
_MOST_SECONDS, _MOST_MEGABYTES = 10, 500
_SOURCES = {"Tune's files": (), "one journal each": ("mlflow",), "two each": ("mlflow", "wandb")}


def reports(repeats: int, quick: bool) -> Iterator[list[str]]:
    """Yield a row for each source and format. Raise at the end if any was over its limits."""
    trials, results = (50, 10) if quick else (1000, 100)
    over = []
    for source, journals in _SOURCES.items():
        with tempfile.TemporaryDirectory() as scratch:
            sweep = random_sweep(Path(scratch, "sweep"), trials, results, journals=journals)
            check = Path(scratch, "report.json")
            _measure(sweep, check)
            found = json.loads(check.read_text())
            if len(found["trials"]) != trials or next(iter(found["importance"])) != "lr":
                raise RuntimeError(f"the report on {source} is wrong")
            for name, file in (("table", "report.txt"), ("html", "report.html")):
                output = Path(scratch, file)
                runs = [_measure(sweep, output) for _ in range(repeats)]
                wall, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
                if wall > _MOST_SECONDS or megabytes > _MOST_MEGABYTES:
                    over.append(f"{source} as {name}")
                yield [
                    f"{trials:,} trials of {results} results, {source}",
                    name,
                    f"{wall:.1f} s",
                    f"{cpu:.1f} s",
                    f"{megabytes:.0f} MB",
                    f"{output.stat().st_size / 1e6:.1f} MB",
                ]
    if over:
        raise RuntimeError(f"over {_MOST_SECONDS} s or {_MOST_MEGABYTES} MB: {', '.join(over)}")


def _measure(sweep: Path, output: Path) -> tuple[float, float, float]:
    """Return the wall and CPU time of the whole command, and the peak of its largest process."""
    command = [sys.executable, "-m", "ray_trackers", "report", str(sweep), "-o", str(output)]
    start = time.monotonic()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed:\n{said}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, peak


@click.command()
@click.option("--quick", is_flag=True, help="A small sweep.")
@click.option("--repeats", type=click.IntRange(1), default=3, help="Runs behind each median.")
def main(quick: bool, repeats: int) -> None:
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for row in reports(repeats, quick):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
