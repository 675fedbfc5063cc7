import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_trackers.training import Statistics


@pytest.fixture
def statistics():
    return Statistics(["web", "code"])


def test_total_is_always_present_and_only_once():
    assert Statistics([]).samples() == {"total": 0}
    assert Statistics(["total", "web", "web"]).sources == ("web", "total")


def test_a_batch_mean_weighs_as_much_as_its_samples(statistics):
    statistics.record({"loss": 1}, ["web", "web", "code"])
    statistics.record({"loss": 5}, ["code"])
    assert statistics.means() == {"web": {"loss": 1}, "code": {"loss": 3}, "total": {"loss": 2}}
    assert statistics.samples() == {"web": 2, "code": 2, "total": 4}


def test_values_for_each_sample_go_to_their_own_source(statistics):
    statistics.record(
        {"loss": np.array([1, 8, 3])}, ["web", "code", "web"], {"tokens": [5, 7, 6], "retries": 2}
    )
    assert statistics.means() == {"web": {"loss": 2}, "code": {"loss": 8}, "total": {"loss": 4}}
    assert statistics.counters() == {
        "web": {"tokens": 11},
        "code": {"tokens": 7},
        "total": {"tokens": 18, "retries": 2},
    }


def test_a_metric_of_4_in_one_of_two_records_averages_4(statistics):
    statistics.record({"loss": 1, "aux": 4}, ["web"])
    statistics.record({"loss": 3}, ["web"])
    assert statistics.means()["web"] == {"loss": 2, "aux": 4}
    report = statistics.report()
    assert (report["aux/total"], report["run/aux/total"]) == (4, 4)


def test_a_sample_of_no_particular_source_counts_once(statistics):
    statistics.record({"loss": [1, 3]}, ["total", "web"], {"tokens": [10, 20]})
    assert statistics.samples() == {"web": 1, "code": 0, "total": 2}
    assert statistics.means()["total"] == {"loss": 2}
    assert statistics.counters()["total"] == {"tokens": 30}


def test_the_callers_arguments_are_not_modified():
    names, metrics, sources, counters = ["web"], {"loss": [1, 2]}, ["web", "web"], {"tokens": 3}
    Statistics(names).record(metrics, sources, counters)
    assert (names, sources) == (["web"], ["web", "web"])
    assert (metrics, counters) == ({"loss": [1, 2]}, {"tokens": 3})


def test_a_report_ends_the_step_and_the_run_goes_on(statistics):
    statistics.record({"loss": 1}, ["web"], {"tokens": 10})
    statistics.report()
    statistics.record({"loss": 3}, ["code"], {"tokens": 20})
    statistics.counters()["total"].clear()

    assert statistics.means() == {"web": {}, "code": {"loss": 3}, "total": {"loss": 3}}
    assert statistics.means(whole_run=True)["total"] == {"loss": 2}
    assert statistics.counters()["total"] == {"tokens": 20}
    assert statistics.counters(whole_run=True)["total"] == {"tokens": 30}


def test_the_whole_report(statistics):
    statistics.record({"loss": 6}, ["code"], {"tokens": 50})
    statistics.report()
    statistics.record({"loss": 3}, ["web", "web"], {"tokens": 30, "padding_tokens": 10})
    assert statistics.report(epoch=0, lr=0.1, step_seconds=0.5, data_seconds=0.125) == {
        "epoch": 0,
        "lr": 0.1,
        "step_seconds": 0.5,
        "data_seconds": 0.125,
        "samples_per_second": 4,
        "tokens_per_second": 60,
        "padding_ratio": 0.25,
        "loss/web": 3,
        "loss/total": 3,
        "samples/web": 2,
        "samples/code": 0,
        "samples/total": 2,
        "tokens/total": 30,
        "padding_tokens/total": 10,
        "run/loss/web": 3,
        "run/loss/code": 6,
        "run/loss/total": 4,
        "run/samples/web": 2,
        "run/samples/code": 1,
        "run/samples/total": 3,
        "run/tokens/total": 80,
        "run/padding_tokens/total": 10,
    }


def test_a_steady_100_tokens_a_second_reads_100_at_every_step(statistics):
    rates = []
    for _ in range(3):
        statistics.record({}, ["web"], {"tokens": 100})
        rates.append(statistics.report(step_seconds=1)["tokens_per_second"])
    assert rates == [100, 100, 100]


@pytest.mark.parametrize("seconds", [0, -1, None])
def test_a_step_time_of_zero_or_less_gives_no_throughput(statistics, seconds):
    statistics.record({}, ["web"], {"tokens": 100})
    assert not [key for key in statistics.report(step_seconds=seconds) if "per_second" in key]


def test_an_empty_batch_gives_no_mean_and_no_padding_ratio(statistics):
    statistics.record({"loss": []}, [], {"tokens": 0, "padding_tokens": 0})
    assert not {"padding_ratio", "loss/total"} & set(statistics.report(step_seconds=1))


@pytest.mark.parametrize("overflow", [math.nan, math.inf, -math.inf])
def test_an_overflow_shows_in_its_step_and_spares_the_run(statistics, overflow):
    statistics.record({"loss": [overflow, 2]}, ["web", "code"])
    report = statistics.report()
    assert math.isnan(report["loss/total"])
    assert (report["loss/code"], report["non_finite/loss/web"]) == (2, 1)

    statistics.record({"loss": 4}, ["web"])
    report = statistics.report()
    assert (report["loss/total"], report["run/loss/total"]) == (4, 3)
    assert report["run/non_finite/loss/total"] == 1


def test_counters_stay_exact_past_what_a_float_holds(statistics):
    statistics.record({}, ["web"], {"tokens": np.int64(2**53)})
    statistics.record({}, ["web"], {"tokens": np.array([1])})
    assert statistics.report()["run/tokens/total"] == 2**53 + 1


BAD_RECORDS = [
    ({"loss": 1}, ["web", "wbe"], None, ValueError, "Unknown source 'wbe'.*'web', 'code'"),
    ({"loss": 1}, "web", None, TypeError, "sources must be a list of names"),
    ({"loss": 1}, [0], None, TypeError, "source must be a non-empty string, not 0"),
    ({"loss": 1}, [], None, ValueError, "sources is empty"),
    ({"loss": 1, "aux": None}, ["web"], None, TypeError, r"metrics\['aux'\] must be a number"),
    ({"loss": [1, 2, 3]}, ["web", "web"], None, ValueError, "3 values for 2 samples"),
    ({"loss": np.ones((2, 2))}, ["web", "web"], None, TypeError, "must be a number"),
    ({"loss": 1}, ["web"], ["tokens"], TypeError, "stats_to_sum must map names to numbers"),
    ({"loss": 1}, ["web"], {"tokens": math.nan}, ValueError, "must be finite"),
    ({"tokens": 1}, ["web"], None, ValueError, "'tokens' cannot be in both"),
    ({"new": 1}, ["web"], {"new": 1}, ValueError, "'new' cannot be in both"),
    ({"loss": 1}, ["web"], {"samples": 1}, ValueError, "needs another name"),
    ({"run/loss": 1}, ["web"], None, ValueError, "needs another name"),
    ({3: 1}, ["web"], None, TypeError, "name in metrics must be a non-empty string"),
]


@pytest.mark.parametrize(("metrics", "sources", "counters", "error", "message"), BAD_RECORDS)
def test_a_bad_record_raises_before_anything_changes(
    statistics, metrics, sources, counters, error, message
):
    statistics.record({"loss": 2}, ["web"], {"tokens": 5})
    before = statistics.as_dict()
    with pytest.raises(error, match=message):
        statistics.record(metrics, sources, counters)
    assert statistics.as_dict() == before


@pytest.mark.parametrize("gather", [lambda message: message, lambda _: None, lambda _: [1, 2]])
def test_a_gather_that_returns_something_else_is_named_and_loses_nothing(gather):
    statistics = Statistics(["web"], gather=gather)
    statistics.record({"loss": 1}, ["web"])
    with pytest.raises(TypeError, match="gather must return a list of every rank's message"):
        statistics.report()
    assert statistics.samples(whole_run=True)["total"] == 1


def test_gather_must_be_usable():
    with pytest.raises(TypeError, match="function or a Lightning Fabric, not str"):
        Statistics(["web"], gather="gloo")


SAMPLE = st.tuples(
    st.sampled_from(["web", "code"]),
    st.dictionaries(st.sampled_from(["loss", "aux"]), st.integers(-1000, 1000)),
)


@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(st.lists(SAMPLE, max_size=5), min_size=1, max_size=4))
def test_any_split_over_ranks_gives_the_plain_means_in_one_gather(ranks):
    messages = []

    def gather(message):
        messages.append(message)
        return list(messages)

    for samples in ranks:
        statistics = Statistics(["web", "code"], gather=gather)
        for source, metrics in samples:
            statistics.record(metrics, [source])
        report = statistics.report()  # The last rank sees every message.

    assert len(messages) == len(ranks)
    for source in statistics.sources:
        seen = [metrics for rank in ranks for of, metrics in rank if source in (of, "total")]
        assert report[f"samples/{source}"] == len(seen)
        for name in ("loss", "aux"):
            values = [metrics[name] for metrics in seen if name in metrics]
            assert report.get(f"{name}/{source}") == (np.mean(values) if values else None)
