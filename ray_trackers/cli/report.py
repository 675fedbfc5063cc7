"""`ray-trackers report`."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.cli.output import chosen_format, is_file, is_terminal, output_options, write

if TYPE_CHECKING:
    from ray_trackers.pages.document import Format
    from ray_trackers.readers.runs import Direction


@contextlib.contextmanager
def _not_collecting() -> Iterator[None]:
    """Curves are many small objects with no cycles. Searching them takes an eighth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def ranking_options(command: Callable[..., None]) -> Callable[..., None]:
    with_mode = click.option(
        "--mode",
        type=click.Choice(["min", "max"], case_sensitive=False),
        help="Which way the metric is better.  [default: the goal's]",
    )
    with_metric = click.option(
        "--metric", metavar="KEY", help="What trials are ranked by.  [default: the goal]"
    )
    return with_metric(with_mode(command))


@click.command(short_help="Show which trial won, what mattered, and what failed.")
@click.argument("path")
@ranking_options
@click.option("--over", metavar="KEY", help="Rank configs by their mean across this key, as seed.")
@output_options
@_not_collecting()
def report(
    path: str,
    metric: str | None,
    mode: Direction | None,
    over: str | None,
    format_name: Format | None,
    output: Path | None,
) -> None:
    """Rank the trials of the sweep at PATH, a directory or a URI such as s3://bucket/sweep.

    It reads our journals and Tune's own files, also while the sweep runs. `--output report.html`
    writes a page with charts, which works offline. Exits 2 on bad input.
    """
    from rich.console import Console

    from ray_trackers.pages.document import printable
    from ray_trackers.pages.terminal import print_tables
    from ray_trackers.readers.errors import ReadError
    from ray_trackers.report.building import build_report
    from ray_trackers.report.formats import RENDERERS
    from ray_trackers.report.tables import document

    try:
        found = build_report(path, metric, mode, over)
    except ReadError as error:
        raise BadInput(printable(str(error))) from None
    chosen = chosen_format(format_name, output)
    if is_terminal(chosen, output):
        console = Console()
        print_tables(document(found, console.width), console)
        return
    write(RENDERERS[chosen](found), output)
    if is_file(output) or chosen != "table":
        # The report may go unread, and CSV has no place for these.
        for note in found.notes:
            click.echo(f"Note: {printable(note)}", err=True)
    if is_file(output):
        click.echo(printable(f"Wrote {output}"), err=True)
