"""`ray-trackers status`."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.common.notices import counted, printable
from ray_trackers.common.secrets import explain

if TYPE_CHECKING:
    from ray_trackers.journal.remote.checkout import Checkout
    from ray_trackers.journal.status import DeliveryStatus, RunStatus


@click.command(short_help="Show what is delivered, pending and dropped.")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(path: str, as_json: bool) -> None:
    """Show what each destination holds of each run under PATH, and why not the rest.

    PATH is a directory, or a URI such as s3://bucket/sweep. It sends nothing. Exits 2 if there
    is no journal, or one cannot be read.
    """
    try:
        place, runs, problems, needs_sync = _look_at(path)
    except ValueError as error:
        raise BadInput(printable(explain(error))) from None
    pending = any(each["state"] != "delivered" for run in runs for each in run["destinations"])
    if as_json:
        click.echo(json.dumps({"runs": runs, "pending": pending, "errors": problems}, indent=2))
    else:
        for run in runs:
            for line in _lines(run):
                click.echo(printable(line))
        if needs_sync:
            click.echo(f"To deliver what is pending: ray-trackers sync {shlex.quote(place)}")
        elif pending:
            click.echo("It is still running, and delivers what is pending by itself.")
    for problem in problems:
        click.echo(f"Error: {printable(problem)}", err=True)
    if problems:
        sys.exit(BadInput.exit_code)


def _look_at(location: str) -> tuple[str, list[dict[str, Any]], list[str], bool]:
    """Return the location as shown, its runs, what could not be read, and whether to `sync`."""
    from ray_trackers.journal.ownership import has_writer
    from ray_trackers.journal.status import survey
    from ray_trackers.sync.opening import opened_for_status

    writers: dict[tuple[Path, str], bool] = {}

    def is_live(run: RunStatus) -> bool:
        """A sweep also delivers its trials that have ended. Asking a live writer takes a moment."""
        directory = run.journal.run_directory
        key = (directory.parent if run.info.sweep else directory, run.journal.directory.name)
        if key not in writers:
            writers[key] = has_writer(run.journal, run.info)
        return writers[key] or directory in checkout.live

    with opened_for_status(location) as checkout:
        found, problems = survey(checkout.root)
        if not found and not problems:
            raise ValueError(f"{checkout.name}: there is no journal in it")
        shown = [run for run in found if run.deliveries or run.info.kind != "sweep"]
        runs = [_run_fields(run, checkout, is_live) for run in shown]
        needs_sync = any(
            each["state"] == "stopped" or (each["state"] == "pending" and not is_live(run))
            for run, fields in zip(shown, runs, strict=True)
            for each in fields["destinations"]
        )
        return checkout.name, runs, [checkout.shown(problem) for problem in problems], needs_sync


def _run_fields(
    run: RunStatus, checkout: Checkout, is_live: Callable[[RunStatus], bool]
) -> dict[str, Any]:
    return {
        "name": run.info.name,
        "id": run.info.id,
        "kind": run.info.kind,
        "directory": checkout.shown(run.journal.run_directory),
        "status": run.status or ("running" if is_live(run) else "abandoned"),
        "damage": [str(damage) for damage in run.damage],
        "destinations": [_delivery_fields(delivery, run, checkout) for delivery in run.deliveries],
    }


def _delivery_fields(
    delivery: DeliveryStatus, run: RunStatus, checkout: Checkout
) -> dict[str, Any]:
    from ray_trackers.sinks.links import links_to

    cursor, place = delivery.cursor, checkout.shown(run.journal.run_directory)
    links = links_to(delivery.destination, run.info, cursor.state, place)
    where = (
        {"run_id": links.run_id, "url": links.run_url, "command": links.command} if links else {}
    )
    # A run that has not ended still owes its final state.
    pending = delivery.pending or (run.status is None and delivery.until is None)
    return {
        "destination": delivery.destination.description,
        "kind": delivery.destination.kind,
        **where,
        "state": "stopped" if cursor.stopped else "pending" if pending else "delivered",
        "delivered": {"results": cursor.results, "artifacts": cursor.artifacts},
        "pending": {"results": delivery.pending_results, "artifacts": delivery.pending_artifacts},
        "dropped": dict(delivery.dropped),
        "error": cursor.error if pending else None,
    }


def _lines(run: dict[str, Any]) -> list[str]:
    from ray_trackers.pipeline.client.finishing import amount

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
        if each.get("run_id"):
            where = each["url"] or each["command"]
            lines.append(f"    run {each['run_id']}" + (f": {where}" if where else ""))
        elif each.get("url"):
            lines.append(f"    {each['url']}")
        if each["error"]:
            lines.append(
                f"    {'stopped' if each['state'] == 'stopped' else 'failing'}: {each['error']}"
            )
        lines += [f"    dropped {counted(n, 'time')}: {why}" for why, n in each["dropped"].items()]
    return lines
