import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.processes import run_file

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each of two real gloo processes saw. They start once, since torch is slow to load."""
    directory = tmp_path_factory.mktemp("gloo")

    def run(rank):
        done = run_file(
            Path(__file__).with_name("two_ranks.py"),
            rank,
            directory / "rendezvous",
            cwd=directory,
            GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        )
        return json.loads(done.stdout.splitlines()[-1])

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def test_the_process_group_gives_the_rank(ranks):
    assert [seen["rank"] for seen in ranks] == [0, 1]


@pytest.mark.parametrize("way", ["torch", "fabric", "fabric_method"])
def test_ranks_that_saw_different_keys_get_one_report(ranks, way):
    step = {
        "loss/web": 2,
        "loss/code": 10,
        "loss/total": 4,
        "aux/code": 4,
        "aux/total": 4,
        "samples/web": 3,
        "samples/code": 1,
        "samples/total": 4,
        "tokens/total": 90,
        "padding_tokens/total": 10,
    }
    expected = {
        "step_seconds": 2,
        "data_seconds": 0.5,
        "samples_per_second": 2,
        "tokens_per_second": 45,
        "padding_ratio": 0.1,
        **step,
        **{f"run/{key}": value for key, value in step.items()},
    }
    assert [seen[way] for seen in ranks] == [expected, expected]


def test_fabric_needs_one_collective(ranks):
    assert [seen["collectives"] for seen in ranks] == [["gloo:all_gather"]] * 2


@pytest.mark.parametrize("way", ["torch_long", "fabric_long"])
def test_a_long_message_reaches_a_rank_that_recorded_nothing(ranks, way):
    assert ranks[0][way] == ranks[1][way]
    assert [ranks[0][way][f"metric{number}/web"] for number in range(500)] == list(range(500))


def test_a_fabric_of_one_device_reports_its_own_process(ranks):
    assert ranks[0]["fabric_alone"]["samples/total"] == 3


def test_loading_rank_0s_checkpoint_everywhere_counts_nothing_twice(ranks):
    for seen in ranks:
        assert seen["resumed"]["samples/total"] == 1
        assert seen["resumed"]["run/samples/total"] == 5
        assert seen["resumed"]["run/loss/total"] == 5


def test_rank_0_describes_sharded_weights_without_the_other_ranks(ranks):
    assert ranks[0]["shard_max"] == 1
