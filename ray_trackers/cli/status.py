"""`ray-trackers status`."""

from __future__ import annotations

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.common.notices import counted, printable

if TYPE_CHECKING:
    from ray_trackers.pipeline.status import RunStatus, Standing


@click.command(short_help="Show what is delivered, pending and dropped.")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(path: Path, as_json: bool) -> None:
    """Show what each destination holds of each run under PATH, and why not the rest.

    It sends nothing. Exits 2 if there is no journal, or one cannot be read.
    """
    from ray_trackers.pipeline.status import survey

    found, problems = survey(path)
    if not found and not problems:
        raise BadInput(f"{path}: there is no journal in it")
    runs = [_run_fields(run) for run in found if run.standings or run.info.kind != "sweep"]
    pending = any(each["state"] != "delivered" for run in runs for each in run["destinations"])
    if as_json:
        click.echo(json.dumps({"runs": runs, "pending": pending, "errors": problems}, indent=2))
    else:
        for run in runs:
            for line in _lines(run):
                click.echo(printable(line))
        if pending:
            click.echo(f"To deliver what is pending: ray-trackers sync {shlex.quote(str(path))}")
    for problem in problems:
        click.echo(f"Error: {printable(problem)}", err=True)
    if problems:
        sys.exit(BadInput.exit_code)


def _run_fields(run: RunStatus) -> dict[str, Any]:
    from ray_trackers.pipeline.ownership import has_writer

    return {
        "name": run.info.name,
        "id": run.info.id,
        "kind": run.info.kind,
        "directory": str(run.journal.run_directory),
        "status": run.status or ("running" if has_writer(run.journal, run.info) else "abandoned"),
        "damage": [str(damage) for damage in run.damage],
        "destinations": [_standing_fields(standing, run) for standing in run.standings],
    }


def _standing_fields(standing: Standing, run: RunStatus) -> dict[str, Any]:
    cursor = standing.cursor
    # A run that has not ended still owes its final state.
    pending = standing.pending or (run.status is None and standing.until is None)
    return {
        "destination": standing.destination.description,
        "kind": standing.destination.kind,
        "state": "stopped" if cursor.stopped else "pending" if pending else "delivered",
        "delivered": {"results": cursor.results, "artifacts": cursor.artifacts},
        "pending": {"results": standing.pending_results, "artifacts": standing.pending_artifacts},
        "dropped": dict(standing.dropped),
        "error": cursor.error if pending else None,
    }


def _lines(run: dict[str, Any]) -> list[str]:
    from ray_trackers.pipeline.finishing import amount

    lines = [f"{run['name']} ({run['status']})", *(f"  {damage}" for damage in run["damage"])]
    for each in run["destinations"]:
        parts = [
            f"{amount(**each['delivered'])} {'sent' if each['state'] == 'stopped' else 'delivered'}"
        ]
        if any(each["pending"].values()):
            parts.append(f"{amount(**each['pending'])} pending")
        elif each["state"] == "pending":
            parts.append("final state pending")
        if each["dropped"]:
            parts.append(f"{sum(each['dropped'].values()):,} dropped")
        lines.append(f"  {each['destination']}: {', '.join(parts)}")
        if each["error"]:
            lines.append(
                f"    {'stopped' if each['state'] == 'stopped' else 'failing'}: {each['error']}"
            )
        lines += [f"    dropped {counted(n, 'time')}: {why}" for why, n in each["dropped"].items()]
    return lines
