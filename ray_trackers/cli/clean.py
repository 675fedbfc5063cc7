"""`ray-trackers clean`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.common.notices import counted, printable
from ray_trackers.common.secrets import explain

if TYPE_CHECKING:
    from ray_trackers.sync.cleaning import Cleaning


@click.command(short_help="Free the media, snapshots and spool that every destination has.")
@click.argument("path")
@click.option("--dry-run", is_flag=True, help="Only show what would be freed.")
def clean(path: str, dry_run: bool) -> None:
    """Delete the media and snapshots beside the journals under PATH, once they are delivered.

    PATH is a directory, or a URI such as s3://bucket/sweep, whose spool on this machine goes
    too. Runs that are live or pending stay whole, as do all results and Ray's checkpoints.
    A later `sync --to` cannot send what was deleted. Exits 2 if there is no journal, or
    something cannot be read or deleted.
    """
    from ray_trackers.sync.cleaning import Cleaning
    from ray_trackers.sync.opening import opened_for_status

    try:
        with opened_for_status(path) as checkout:
            cleaning = Cleaning(checkout, dry_run)
            cleaning.run()
    except ValueError as error:
        raise BadInput(printable(explain(error))) from None
    for line in _lines(cleaning):
        click.echo(printable(line))
    for problem in cleaning.problems:
        click.echo(f"Error: {printable(checkout.shown(problem))}", err=True)
    if cleaning.problems:
        sys.exit(BadInput.exit_code)


def _lines(cleaning: Cleaning) -> Iterator[str]:
    from rich.filesize import decimal

    from ray_trackers.sync.cleaning import Reason

    places = cleaning.places
    for place in places:
        name = f"the spool {place.name}" if place.is_spool else place.name
        counts = {"media file": place.media, "snapshot": place.snapshots}
        parts = [counted(number, noun) for noun, number in counts.items() if number]
        outcome = ", ".join([*parts, decimal(place.freed_bytes)])
        yield f"{name}: {f'left, as {place.left.value}' if place.left else outcome}"
    left = {place.left for place in places}
    total = decimal(sum(place.freed_bytes for place in places))
    if None not in left:
        yield "Nothing to free."
    else:
        yield f"Would free {total}." if cleaning.dry_run else f"Freed {total}."
    if any(place.media or place.snapshots for place in places):
        yield "Without these files, `sync --to` sends a new tracker the rest of each run."
    if Reason.PENDING in left:
        yield f"To deliver what is pending: ray-trackers sync {shlex.quote(cleaning.checkout.name)}"
