"""`python -m benchmarks`: prints Markdown tables."""

from __future__ import annotations

import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import channel, growth, report, speed, watch
from benchmarks.measuring import Bench
from ray_trackers.common.isolation import isolated_environment

_PARTS = {
    "overhead": (speed.OVERHEAD_HEADER, speed.overhead),
    "rays": (speed.RAYS_HEADER, speed.rays),
    "server": (speed.RAYS_HEADER, speed.server),
    "watching": (speed.WATCHING_HEADER, speed.watching),
    "trials": (growth.TRIALS_HEADER, growth.trials),
    "growth": (growth.HEADER, growth.growth),
    "freshness": (growth.DELAY_HEADER, growth.freshness),
    "outage": (growth.OUTAGE_HEADER, growth.outage),
    "channel": (channel.HEADER, channel.channel),
    "report": (report.HEADER, lambda _, repeats, quick: report.reports(repeats, quick)),
    "watch": (watch.HEADER, lambda _, repeats, quick: watch.refreshes(repeats, quick)),
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--quick", is_flag=True, help="Small sweeps, run once. Only `rays` by default.")
@click.option("--repeats", type=click.IntRange(1), help="Runs behind each median.  [default: 3]")
def main(parts: tuple[str, ...], quick: bool, repeats: int | None) -> None:
    """Run the same sweeps with no tracker, with Ray's callbacks and with ours."""
    repeats = repeats or (1 if quick else 3)
    packages = ", ".join(f"{name} {version(name)}" for name in ("ray", "mlflow", "wandb"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {packages}")
    with tempfile.TemporaryDirectory() as scratch:
        isolated = isolated_environment(Path(scratch))
        os.environ.clear()
        os.environ.update(isolated)
        bench, header = Bench(Path(scratch)), None
        for part in parts or (["rays"] if quick else _PARTS):
            if header != _PARTS[part][0]:
                header = _PARTS[part][0]
                print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
            for row in _PARTS[part][1](bench, repeats, quick):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
