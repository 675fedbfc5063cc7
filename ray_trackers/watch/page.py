"""The report's page with what `watch` adds, and a script that keeps it up to date."""

from __future__ import annotations

import threading
import time
from dataclasses import replace

from ray_trackers.pages.extra import missing_extra
from ray_trackers.pages.page import asset, render_page
from ray_trackers.report.importance import importance_of
from ray_trackers.report.model import Importance, Parameter, Trial
from ray_trackers.report.page import page_scripts, page_values
from ray_trackers.watch.tables import alerts_table, delivery_table, state_cell
from ray_trackers.watch.watcher import Snapshot

_ALERTS = 200
IMPORTANCE_SECONDS = 10.0


def live_page(snapshot: Snapshot, *, with_scripts: bool) -> str:
    """A page that is open has the scripts already, and they are most of its size."""
    scripts = [*page_scripts(), asset(__package__, "live.js")] if with_scripts else []
    report, advice = snapshot.report, missing_extra("optuna", "plotly")
    if report and advice:
        report = replace(report, notes=[*report.notes, advice])
    return render_page(
        "watch/page.html",
        scripts,
        **(page_values(report) if report else {"report": None}),
        is_live=True,
        place=snapshot.place,
        state=state_cell(snapshot),
        delivery=delivery_table(snapshot),
        alerts=alerts_table(snapshot, _ALERTS),
    )


class BackgroundImportance:
    """Fitting the forest takes longer than a refresh may, so each gets the last one's shares."""

    def __init__(self) -> None:
        self._last = Importance({}, caveat="This is being worked out.")
        self._fitted_to: object = None
        self._due = 0.0

    def __call__(self, trials: list[Trial], parameters: list[Parameter]) -> Importance:
        ranking = [(trial.name, trial.rank, trial.status) for trial in trials]
        if ranking != self._fitted_to and time.monotonic() >= self._due:
            self._fitted_to, self._due = ranking, float("inf")
            threading.Thread(target=self._fit, args=(trials, [*parameters]), daemon=True).start()
        last, keys = self._last, {each.key for each in parameters if not each.is_label}
        return replace(last, shares={key: last.shares[key] for key in last.shares if key in keys})

    def _fit(self, trials: list[Trial], parameters: list[Parameter]) -> None:
        try:
            self._last = importance_of(trials, parameters)
        finally:
            self._due = time.monotonic() + IMPORTANCE_SECONDS
