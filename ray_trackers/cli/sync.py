"""`ray-trackers sync`."""

from __future__ import annotations

import sys

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.common.notices import printable


@click.command(short_help="Deliver what is pending, or replay a sweep into another tracker.")
@click.argument("path")
@click.option(
    "--to",
    "targets",
    metavar="KIND:TARGET",
    multiple=True,
    help="mlflow:URI, wandb:[ENTITY/]PROJECT, trackio:[DIR/]PROJECT, trackio:URL, "
    "comet:[WORKSPACE/]PROJECT[:DIR], tensorboard:DIR or jsonl:DIR. The last two also take a URI. "
    "Can be repeated.",
)
def sync(path: str, targets: tuple[str, ...]) -> None:
    """Deliver what is pending under PATH, an experiment, trial or Tracker directory, or its URI.

    With --to, replay its runs into that tracker instead; plain Tune results and the logs of
    Lightning, Transformers and TensorBoard work too. It is safe to run twice, or beside a live
    sweep. Exits 1 if anything is left, and 2 on bad input.
    """
    from ray_trackers.common.secrets import explain
    from ray_trackers.sync import deliver_pending, replay

    try:
        complete = replay(path, targets) if targets else deliver_pending(path)
    except ValueError as error:
        raise BadInput(printable(explain(error))) from None
    sys.exit(0 if complete else 1)
