"""`ray-trackers compare`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.cli.output import chosen_format, is_terminal, output_options, write

if TYPE_CHECKING:
    from ray_trackers.pages.document import Format


def _parse_goals(_: click.Context, __: click.Parameter, goals: tuple[str, ...]) -> dict[str, str]:
    parsed: dict[str, str] = {}
    for goal in goals:
        name, _colon, direction = (part.strip() for part in goal.rpartition(":"))
        if not name or direction.lower() not in ("min", "max"):
            raise click.BadParameter(f"{goal!r} is not METRIC:min or METRIC:max")
        if parsed.setdefault(name, direction.lower()) != direction.lower():
            raise click.BadParameter(f"{name!r} is given both min and max")
    return parsed


@click.command(short_help="Compare the metrics, config and resource use of two runs.")
@click.argument("base")
@click.argument("experimental")
@click.option("--metric", metavar="NAME", help="The metric that picks a sweep's best trial.")
@click.option(
    "--mode",
    type=click.Choice(["min", "max"], case_sensitive=False),
    help="Which way --metric is better.",
)
@click.option(
    "--at",
    type=click.Choice(["last", "best"], case_sensitive=False),
    default="last",
    show_default=True,
    help="The step at which each metric is taken.",
)
@click.option(
    "--goal",
    "goals",
    metavar="NAME:min|max",
    multiple=True,
    callback=_parse_goals,
    help="Which way another metric is better.",
)
@click.option(
    "--include",
    "includes",
    metavar="GLOB",
    multiple=True,
    help="Show only these metrics, which may be Tune's bookkeeping.",
)
@click.option(
    "--exclude", "excludes", metavar="GLOB", multiple=True, help="Hide metrics and config keys."
)
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Show only these profiled tags.")
@click.option("--dataset", metavar="NAME", help="A label for the report.")
@click.option(
    "--fail-if-worse",
    metavar="RULE",
    multiple=True,
    help="Exit 1 if a metric is worse by more than this: loss:min:5%, accuracy:max:0.01.",
)
@output_options
def compare(format_name: Format | None, output: Path | None, **options: Any) -> None:
    """Show how the run EXPERIMENTAL differs from the run BASE.

    Each is a trial, Tracker, sweep, Lightning, Transformers, Ludwig or profile directory, or a
    file of results in one. --goal, --include, --exclude, --tag and --fail-if-worse can be
    repeated. Exits 1 if a check fails and 2 on bad input.
    """
    from rich.console import Console

    from ray_trackers.compare import CompareError
    from ray_trackers.compare import compare as compare_runs
    from ray_trackers.compare.render.tables import document
    from ray_trackers.pages.document import printable
    from ray_trackers.pages.terminal import print_tables

    try:
        comparison = compare_runs(**options)
    except CompareError as error:
        raise BadInput(printable(str(error))) from None
    chosen = chosen_format(format_name, output)
    if is_terminal(chosen, output):
        print_tables(document(comparison), Console())
    else:
        write(comparison.render(chosen), output)
    if output or chosen != "table":
        # The report may go unread, and CSV has no place for these.
        remarks = [f"Note: {note}" for note in comparison.notes]
        remarks += [f"Failed {c.rule}: {c.detail}" for c in comparison.checks if not c.passed]
        for remark in remarks:
            click.echo(printable(remark), err=True)
    if not comparison.passed:
        sys.exit(1)
