"""`python -m benchmarks watch`: what a refresh of `ray-trackers watch` takes on a large sweep."""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ray_trackers.events import records
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.ownership import writer_lock
from ray_trackers.watch.page import live_page
from ray_trackers.watch.terminal import screen
from ray_trackers.watch.watcher import watching
from tests.support.live_sweeps import DESTINATION
from tests.support.sweep_files import random_sweep

HEADER = ["Watching", "Step", "Wall time", "CPU time"]
_MOST_SECONDS = 1.0
_RUNNING = 64
_SOURCES = {"Tune's files": (), "one journal each": ("jsonl",)}


def refreshes(repeats: int, quick: bool) -> Iterator[list[str]]:
    """Yield a row for each source and step. Raise at the end if a refresh took too long."""
    trials, results = (80, 10) if quick else (1000, 100)
    over = []
    for source, journals in _SOURCES.items():
        with tempfile.TemporaryDirectory() as scratch:
            sweep = random_sweep(Path(scratch, "sweep"), trials, results, journals=journals)
            for step, times in _steps(sweep, journals, results, 3 * repeats):
                wall, cpu = map(statistics.median, zip(*times, strict=True))
                if wall > _MOST_SECONDS and len(times) > 1:
                    over.append(f"{source}, {step}")
                what = f"{trials:,} trials of {results} results, {source}"
                yield [what, step, f"{wall:.2f} s", f"{cpu:.2f} s"]
    if over:
        raise RuntimeError(f"over {_MOST_SECONDS} s: {'; '.join(over)}")


def _steps(sweep: Path, names: tuple[str, ...], step: int, repeats: int) -> Iterator[tuple]:
    directories = sorted(sweep.glob("train_*"))
    for journal in (Journal.of(each, name) for each in directories for name in names):
        _reopen(journal, ends=journal.run_directory not in directories[:_RUNNING])
    tunes_files = [*sweep.glob("*.json"), *sweep.glob("*/*.json")]
    wall, cpu = time.monotonic(), time.process_time()
    with writer_lock(Journal.of(sweep, "jsonl")), watching(str(sweep)) as watcher:
        yield "first look", [(time.monotonic() - wall, time.process_time() - cpu)]
        views = {
            "terminal": lambda: screen(watcher.refresh(), 120, 50),
            "page": lambda: live_page(watcher.refresh(), with_scripts=False),
        }
        for saves_state in (False, True):
            for name, view in views.items():
                times = []
                for _ in range(repeats):
                    step += 1
                    for directory in directories[:_RUNNING]:
                        _report(directory, names, step)
                    for file in tunes_files if saves_state else ():
                        file.touch()  # Tune copies them all to storage, changed or not.
                    times.append(_timed(view))
                    if watcher.snapshot.report.best.value != -step:
                        raise RuntimeError("a refresh missed a result")
                yield name + ", after Tune has saved its state" * saves_state, times


def _reopen(journal: Journal, *, ends: bool) -> None:
    journal.append(records.Open(time=time.time(), destinations=[vars(DESTINATION)]))
    if ends:
        journal.append(records.End(time=time.time(), status="finished"))
    journal.close()
    cursor = CursorFile(journal, DESTINATION.id)
    cursor.path.parent.mkdir()
    cursor.save(Cursor(vars(DESTINATION), journal.size()))


def _report(directory: Path, names: tuple[str, ...], step: int) -> None:
    values = {"loss": -step, "training_iteration": step}
    with (directory / "result.json").open("a") as file:
        print(json.dumps(values), file=file)
    counts = {"number": step, "step": step, "axis": "training_iteration"}
    for journal in (Journal.of(directory, name) for name in names):
        journal.append(records.Result(time=time.time(), values=values, **counts))
        journal.close()


def _timed(view: Callable[[], object]) -> tuple[float, float]:
    wall, cpu = time.monotonic(), time.process_time()
    view()
    return time.monotonic() - wall, time.process_time() - cpu
