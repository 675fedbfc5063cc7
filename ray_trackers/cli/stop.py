"""`ray-trackers stop`."""

from __future__ import annotations

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.common.notices import printable


@click.command(short_help="Stop one trial of a running sweep.")
@click.argument("path")
@click.argument("trial")
def stop(path: str, trial: str) -> None:
    """End TRIAL, an id or a name, at its next result. The rest of the sweep goes on.

    PATH is the sweep's directory, or a URI such as s3://bucket/sweep. Exits 2 if there is no such
    trial, or if it or its sweep is not running.
    """
    from ray_trackers.common.secrets import explain
    from ray_trackers.sync.stopping import stop_trial

    try:
        name = stop_trial(path, trial)
    except ValueError as error:
        raise BadInput(printable(explain(error))) from None
    click.echo(printable(f"{name} will stop at its next result."))
