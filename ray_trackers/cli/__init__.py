"""The `ray-trackers` command. Each part imports what it needs late, so `--help` is instant."""

from __future__ import annotations

import click

from ray_trackers import __version__
from ray_trackers.cli.clean import clean
from ray_trackers.cli.compare import compare
from ray_trackers.cli.demo import demo
from ray_trackers.cli.report import report
from ray_trackers.cli.status import status
from ray_trackers.cli.stop import stop
from ray_trackers.cli.sync import sync
from ray_trackers.cli.watch import watch


@click.group(
    commands=[clean, compare, demo, report, status, stop, sync, watch],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def main() -> None:
    """Experiment tracking that never slows, stops or loses your sweep."""
