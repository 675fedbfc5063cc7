"""The steps that both kinds of `sync` share."""

from __future__ import annotations

import contextlib
import math

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ray_trackers.common.notices import counted, printable, say
from ray_trackers.journal.lines import JournalError, find_journals
from ray_trackers.journal.ownership import end_if_abandoned
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.status import RunStatus, survey
from ray_trackers.pipeline.client.finishing import Outcome, drain
from ray_trackers.pipeline.client.session import Session


def take_stock(checkout: Checkout) -> tuple[list[RunStatus], bool]:
    """End the runs whose writer died, and return all runs and whether each could be read."""
    for journal in find_journals(checkout.root):
        with contextlib.suppress(JournalError, OSError):  # The survey meets the same error.
            end_if_abandoned(journal)
    runs, problems = survey(checkout.root)
    for problem in problems:
        say(checkout.shown(problem))
    for run in runs:
        for damage in run.damage:
            say(checkout.shown(f"{run.journal.path}: {damage}"))
    if checkout.live:
        say(f"left to the process that is still writing them: {counted(len(checkout.live), 'run')}")
    return runs, not problems and not checkout.live


def watch(session: Session, runs: int) -> Outcome:
    """Wait for a session, with a progress bar."""
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TextColumn("runs"), TimeElapsedColumn())
    kinds = printable(", ".join(destination.kind for destination in session.destinations))
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(kinds, total=runs)

        def show() -> None:
            bar.update(task, completed=runs - session.runs_left)

        outcome = drain(session, math.inf, on_tick=show)
        show()
    return outcome
