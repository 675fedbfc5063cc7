import math
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ray_trackers.compare import compare
from ray_trackers.readers.runs import Row, collect
from tests.support.run_files import base_values, journal, write, write_lines


def series_of(points):
    rows = [Row(step, "step", [("loss", value)]) for step, value in points]
    return collect(Path("metrics.jsonl"), lambda: rows, lambda _: None)["loss"]


@settings(deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 12), st.integers(-5, 5)), min_size=1, max_size=40))
@example([(1, 0), (5, -5), (3, 1), (4, 1), (2, 2), (2, 3), (6, 3)])
def test_a_series_is_what_is_left_when_each_restart_replaces_what_followed(points):
    kept = []
    for step, value in points:
        kept = [point for point in kept if point[0] < step] + [(step, value)]
    series = series_of(points)
    assert list(series.curve()) == kept
    assert series.last == kept[-1]
    assert series.best("min") == min(kept, key=lambda point: point[1])
    assert series.best("max") == max(kept, key=lambda point: point[1])


def test_a_long_curve_is_thinned_but_keeps_its_ends_and_spikes():
    spikes = {0: math.nan, 3_333: 50.0, 7_777: -50.0, 7_778: math.nan, 9_001: 20.0}
    series = series_of((step, spikes.get(step, math.sin(step))) for step in range(20_000))
    curve = dict(series.curve())
    assert 100 < len(curve) <= 402
    assert {0, 3_333, 7_777, 9_001, 19_999} <= curve.keys()
    assert (series.best("max"), series.best("min")) == ((3_333, 50.0), (7_777, -50.0))


def jsonl(directory, steps):
    return write_lines(directory / "metrics.jsonl", ({"step": s, "loss": s / 7} for s in steps))


def progress(directory, steps):
    rows = "".join(f"{step},{step / 7}\n" for step in steps)
    return write(directory / "progress.csv", f"training_iteration,loss\n{rows}")


def journalled(directory, steps):
    return journal(directory, ((step, {"loss": step / 7}) for step in steps)).run_directory


@pytest.mark.parametrize("make", [jsonl, progress, journalled])
def test_memory_stays_flat_at_ten_times_the_size(tmp_path, make):
    tiny = make(tmp_path / "tiny", [1])
    compare(tiny, tiny)  # So that no import counts towards the first peak.
    peaks = []
    for count in (2_000, 20_000):
        path = make(tmp_path / str(count), range(count))
        tracemalloc.start()
        try:
            comparison = compare(path, tiny)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert base_values(comparison)["loss"] == (count - 1) / 7
    # Keeping just one float for each further row would take over 500 kB.
    assert peaks[1] - peaks[0] < 250_000
