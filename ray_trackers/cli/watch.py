"""`ray-trackers watch`."""

from __future__ import annotations

import contextlib
import signal
from typing import TYPE_CHECKING

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.cli.report import ranking_options

if TYPE_CHECKING:
    from ray_trackers.readers.runs import Direction


@click.command(short_help="Follow a sweep while it runs, in the terminal or a browser.")
@click.argument("path")
@ranking_options
@click.option("--serve", is_flag=True, help="Show the report's page live, on 127.0.0.1.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="The port of --serve.  [default: a free one]"
)
def watch(
    path: str, metric: str | None, mode: Direction | None, serve: bool, port: int | None
) -> None:
    """Keep the leaderboard of the sweep at PATH up to date, with alerts and what is undelivered.

    PATH is whatever `report` takes. It runs until Ctrl-C. Into a pipe or a file, it prints each
    change, and ends when the sweep does. Exits 2 on bad input.
    """
    from rich.console import Console

    from ray_trackers.pages.document import printable
    from ray_trackers.readers.errors import ReadError
    from ray_trackers.watch import terminal
    from ray_trackers.watch.watcher import watching

    if port is not None and not serve:
        raise click.UsageError("--port needs --serve")
    # So that `kill` too gives the terminal back, and deletes the copy of a remote sweep.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            if serve:
                _serve(path, metric, mode, port or 0)
                return
            console = Console()
            is_screen = console.is_terminal and not console.is_dumb_terminal
            with watching(path, metric, mode) as watcher:
                (terminal.show if is_screen else terminal.log)(watcher, console)
    except ReadError as error:
        raise BadInput(printable(str(error))) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _serve(path: str, metric: str | None, mode: Direction | None, port: int) -> None:
    from ray_trackers.watch.page import BackgroundImportance
    from ray_trackers.watch.server import PageServer
    from ray_trackers.watch.watcher import watching

    with watching(path, metric, mode, BackgroundImportance()) as watcher:
        try:
            server = PageServer(watcher, port)
        except OSError as error:
            raise BadInput(f"port {port} cannot be used ({error.strerror})") from None
        with server:
            click.echo(f"Open {server.url} in a browser. Ctrl-C ends this, and not the sweep.")
            server.serve_forever()
