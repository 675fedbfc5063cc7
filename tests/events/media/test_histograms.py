import pickle
import sys
from collections import deque

import numpy as np
import pandas as pd
import pytest

from ray_trackers import Histogram
from ray_trackers.events.media.recognition import capture
from ray_trackers.sinks.shared.encoding import inline


@pytest.mark.parametrize(
    "numbers",
    [
        [1, 2.5],
        (1, 2.5),
        deque([1, 2.5]),
        [np.int8(1), np.array(2.5)],
        np.array([1, 2.5], np.float16),
        np.array([1, 2.5], object),
        pd.Series([1, 2.5]),
    ],
)
def test_a_short_list_needs_no_file(store, numbers):
    media = store(numbers)
    assert (media.kind, media.path, inline(media)) == ("histogram", None, [1, 2.5])


def test_a_small_matrix_keeps_its_rows(store):
    assert inline(store(np.eye(2, dtype=int))) == [[1, 0], [0, 1]]


def test_a_list_with_gaps_is_still_json(store):
    media = store([1, float("nan"), float("-inf")])
    assert inline(media) == [1, "NaN", "-Infinity"]
    assert "NaN" in media.meta["notes"][0]


@pytest.mark.parametrize("wrap", [Histogram, lambda values: values], ids=["wrapped", "bare"])
def test_bins_agree_with_numpy(store, wrap):
    values = np.random.default_rng(0).normal(size=(300, 500))
    counts, edges = np.histogram(values, 64)
    bins = inline(store(wrap(values)))
    assert bins["counts"] == counts.tolist()
    assert bins["edges"] == pytest.approx(edges)
    assert (bins["sum"], bins["sum_squares"]) == pytest.approx((values.sum(), (values**2).sum()))


def test_a_large_histogram_travels_as_its_bins():
    assert len(pickle.dumps(Histogram(np.arange(1_000_000)))) < 2000


def test_values_that_are_not_finite_are_counted_apart(store):
    media = store(Histogram([0, np.nan, 4, np.inf, 4], bins=2))
    assert inline(media) == {
        "counts": [1, 2],
        "edges": [0, 2, 4],
        "sum": 8,
        "sum_squares": 32,
        "non_finite": 2,
    }
    assert "NaN" in media.meta["notes"][0]


def test_masked_values_are_not_counted(store):
    assert inline(store(Histogram(np.ma.array([1, 2, 99], mask=[0, 0, 1]), 1)))["edges"] == [1, 2]


@pytest.mark.parametrize(
    "values",
    [
        [0.0, 0.0],
        [1e30, 1e30],
        [1.0, np.nextafter(1.0, 2)],
        [0.0, 5e-324],
        [sys.float_info.max] * 2,
        [-sys.float_info.max, sys.float_info.max],
        [True, False],
        np.array([-65504, 65504], np.float16),
        np.array([2**63 - 1, 2**63 - 2]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_range_gets_rising_edges_and_loses_no_value(store, values):
    bins = inline(store(Histogram(values)))
    assert sum(bins["counts"]) == 2
    assert bins["edges"] == sorted(set(bins["edges"]))


def test_only_a_histogram_that_says_so_is_optional():
    assert capture(Histogram([1], optional=True)).optional
    assert not capture(Histogram([1])).optional


@pytest.mark.torch
def test_parameters_and_lists_of_losses(store):
    import torch

    weights = torch.nn.Parameter(torch.tensor([[1, 2], [2, 3]], dtype=torch.bfloat16))
    assert inline(store(Histogram(weights, bins=2)))["counts"] == [1, 3]
    assert inline(store([weights.sum(), weights.max()])) == [8, 3]
