import json
import math
from pathlib import Path

import numpy as np
import pytest

from ray_trackers.training import Statistics


@pytest.fixture
def version_1():
    """A state as the first release wrote it. Never edit the file: checkpoints hold its like."""
    return json.loads((Path(__file__).parent / "fixtures" / "statistics-v1.json").read_text())


def test_a_version_1_state_loads(version_1):
    statistics = Statistics.from_dict(version_1)
    assert statistics.sources == ("web", "code", "total")
    report = statistics.report()
    assert report["loss/total"] == 7
    assert [report[f"run/loss/{source}"] for source in statistics.sources] == [2, 6, 4]
    assert [report[f"run/samples/{source}"] for source in statistics.sources] == [3, 2, 5]
    assert (report["run/tokens/total"], report["run/non_finite/loss/web"]) == (100, 1)


def test_the_state_is_strict_json_of_version_1(version_1):
    statistics = Statistics(np.array(["web", "code"]))
    statistics.record(
        {"loss": np.array([1, 3, math.nan, 5], dtype="float16")},
        np.array(["web", "web", "web", "code"]),
        {"tokens": np.array([10, 20, 30, 40])},
    )
    statistics.report()
    statistics.record({"loss": 7}, ["code"])
    assert json.loads(json.dumps(statistics.as_dict(), allow_nan=False)) == version_1


def test_a_state_shares_nothing_with_its_statistics(version_1):
    statistics = Statistics.from_dict(version_1)
    saved = statistics.as_dict()
    statistics.record({"loss": 1}, ["code"], {"tokens": 1})
    statistics.report()
    assert saved == version_1
    assert saved["run"]["total"]["samples"] == 4


def test_unreported_samples_return_only_to_the_rank_that_saved_them(version_1, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    statistics = Statistics.from_dict(version_1)
    assert statistics.samples()["total"] == 0
    assert statistics.samples(whole_run=True)["total"] == 4


def test_a_source_can_join_on_resume(version_1):
    statistics = Statistics.from_dict(version_1, sources=["web", "books"])
    statistics.record({"loss": 1}, ["books"])
    assert statistics.samples(whole_run=True) == {"web": 3, "code": 2, "books": 1, "total": 6}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*Upgrade ray_trackers"),
        ({"version": None}, r"not from Statistics.as_dict\(\)"),
        ({"sources": "web"}, "damaged.*sources must be a list"),
        ({"run": None}, "damaged"),
        ({"run": {"web": {"samples": 1}}}, "damaged.*metrics"),
        ({"step": {"web": {"samples": -1}}}, "damaged.*sample count of"),
    ],
)
def test_a_state_that_cannot_be_read_says_why(version_1, change, message):
    with pytest.raises(ValueError, match=message):
        Statistics.from_dict(version_1 | change)
