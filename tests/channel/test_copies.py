"""A `Tracker` in other processes of its machine. `tests/cluster` has those of Ray."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from ray_trackers import Text, Tracker
from ray_trackers.channel import sender as sender_module
from ray_trackers.common import limits
from ray_trackers.events import records
from ray_trackers.journal import lines
from ray_trackers.journal.status import survey
from ray_trackers.sinks import JsonlSink, WandbSink
from tests.support import journals
from tests.support.processes import environment, run_python, wait_until
from tests.support.trackers import WANDB_KEY, Jsonl, files_in


@pytest.fixture(autouse=True)
def warnings_not_yet_shown(monkeypatch):
    monkeypatch.setattr(sender_module._warn, "_seen", set())


def copy_of(tracker, *, as_in_ray=True):
    """A Ray worker's copy does not wait for each call."""
    copy = pickle.loads(pickle.dumps(tracker))
    sender_of(copy)._waits_for_each = not as_in_ray
    return copy


def sender_of(copy):
    return copy._handle._open()[0].outlets[0].sender


def dropped(directory):
    return survey(directory)[0][0].deliveries[0].dropped


def count_to_five(tracker):
    for number in range(5):
        tracker.log({"n": number})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_that_end_without_notice_lose_nothing(method, tmp_path):
    script = f"""
        import multiprocessing, os, sys
        from ray_trackers import Tracker
        from ray_trackers.sinks import JsonlSink

        with Tracker(".", [JsonlSink()]) as run:
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                rows = [(run.scope(name), {{"n": n}}, n) for name in "ab" for n in range(5)]
                pool.starmap(Tracker.log, rows, chunksize=5)
            if not os.fork():
                run.log({{"forked": 1}})
                run.close("failed")
                os._exit(0)
            os.wait()
            run.log({{"forked": 2}})
        assert "ray" not in sys.modules
    """
    run_python(script, cwd=tmp_path)
    run, five = Jsonl.read(tmp_path), [(n, n) for n in range(5)]
    assert run.series == {"a/n": five, "b/n": five, "forked": [(0, 1), (1, 2)]}
    assert run.status == "finished"


def test_a_copy_can_do_all_that_the_original_can_and_carries_no_secret(tmp_path):
    sinks = [JsonlSink(), WandbSink("p", api_key=WANDB_KEY, mode="disabled")]
    Path("model").mkdir()
    Path("model/empty").touch()
    Path("model/weights").write_bytes(weights := os.urandom(3 << 20))
    options = {"config": {"password": "hunter22"}, "excludes": ["password"]}
    with Tracker(tmp_path, sinks, goals={"eval/loss": "min"}, **options) as run:
        data = pickle.dumps(run.scope("eval"))
        assert [word for word in (WANDB_KEY, "hunter22") if word.encode() in data] == []
        copy = copy_of(run.scope("eval"))
        for loss in (3, 1, float("nan"), 2):
            copy.log({"loss": loss, "password": 1})
        copy.log({"command": "login hunter22"})
        copy.log({"sample": Text("hello")}, step=7.5)
        copy.set_tags({"phase": "late"})
        copy.update_config({"lr": 0.1})
        copy.log_artifact("model", aliases=["best"])
        copy.close("failed")
        run.log({"after": 1})

    landed, files = Jsonl.read(tmp_path), files_in(tmp_path)
    assert landed.series == {
        "eval/loss": [(0, 3), (1, 1), (2, "NaN"), (3, 2)],
        "eval/command": [(4, "login ***")],
        "eval/sample": [(7.5, "hello")],
        "after": [(0, 1)],
    }
    assert (landed.status, landed.tags) == ("finished", {"phase": "late"})
    assert landed.summary == {"best/eval/loss": 1, "best_step/eval/loss": 1}
    assert (files["artifacts/model/v0/weights"], files["artifacts/model/v0/empty"]) == (
        weights,
        b"",
    )


def test_a_row_that_its_sender_encoded_is_the_same_line():
    values = {'é"': float("nan"), "b": None, "c": 10**20}
    result = records.Result(time=1.25, number=7, step=-3, scope='a/"é', values=values)
    scope, encoded = (lines.to_json(each).encode() for each in (result.scope, values))
    assert lines.result_line(1.25, 7, -3, scope, encoded) == lines._encode(result)


def test_the_end_waits_for_a_backlog_which_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 50_000)
    run, sizes = Tracker(tmp_path, [JsonlSink()]), []
    handler = run._run._run.messages
    take = handler.take
    monkeypatch.setattr(handler, "take", lambda *batch: time.sleep(0.05) or take(*batch))
    copy = copy_of(run)
    for number in range(2000):
        copy.log({"n": number})
        sizes.append(sender_of(copy)._backlog_bytes)
    run.close()
    assert Jsonl.read(tmp_path).values("n") == list(range(2000))
    assert 40_000 < max(sizes) < 51_000


def test_a_sender_that_never_stops_holds_up_no_end_and_is_told_once(tmp_path, warnings_shown):
    run, stop, logged = Tracker(tmp_path, [JsonlSink()]), threading.Event(), []
    copy = copy_of(run)

    def log_for_ever():
        while not stop.wait(0.001):
            copy.log({"n": len(logged)})
            logged.append(True)

    (thread := threading.Thread(target=log_for_ever)).start()
    wait_until(lambda: len(logged) > 50)
    before = len(logged)
    run.close()
    wait_until(warnings_shown)
    stop.set()
    thread.join(30)
    landed = Jsonl.read(tmp_path).values("n")
    assert (landed, len(landed) >= before) == (list(range(len(landed))), True)
    assert ["this run has ended" in text for text in warnings_shown()] == [True]
    assert not copy.flush()


def test_a_batch_whose_reply_is_lost_lands_once(tmp_path):
    with Tracker(tmp_path, [JsonlSink()]) as run:
        copy = copy_of(run)
        for number in range(3):
            copy.log({"n": number})
            assert copy.flush()
            route = sender_of(copy)._route

            def lose_reply(request, call=route.call):
                call(request)
                raise ConnectionError

            route.call = lose_reply
    assert Jsonl.read(tmp_path).values("n") == [0, 1, 2]


def test_a_relay_that_is_slow_to_start_is_waited_for(tmp_path, monkeypatch, warnings_shown):
    connect, attempts = sender_module.connect, []

    def as_on_a_busy_cluster(*address):
        attempts.append(address)
        if len(attempts) == 1:
            raise ConnectionError("there is no relay yet")
        route = connect(*address)
        route.call = lambda request, call=route.call: time.sleep(2) or call(request)
        return route

    monkeypatch.setattr(sender_module, "connect", as_on_a_busy_cluster)
    monkeypatch.setattr(limits, "UNREACHABLE_SECONDS", 1)
    with Tracker(tmp_path, [JsonlSink()]) as run:
        copy_of(run).log({"n": 1})
    assert (Jsonl.read(tmp_path).values("n"), warnings_shown()) == ([1], [])


def test_what_goes_wrong_costs_only_itself(tmp_path, monkeypatch):
    Path("weights").write_bytes(weights := os.urandom(3 << 20))
    with Tracker(tmp_path, [JsonlSink()]) as run:
        copy = copy_of(run)
        sender = sender_of(copy)
        send_message = sender.send_message

        def with_trouble_in_between(message):
            if getattr(message, "data", None):  # As another thread might, during an upload.
                copy.log({"long": "x" * (limits.MAX_TEXT_CHARACTERS + 1), "n": 1})
                sender.send(b"not a pickle", 12)
            return send_message(message)

        monkeypatch.setattr(sender, "send_message", with_trouble_in_between)
        copy.log_artifact("weights")
        assert not copy.flush()
        copy.log({"n": 2})
        assert copy.flush()

    assert files_in(tmp_path)["artifacts/weights/v0/weights"] == weights
    assert Jsonl.read(tmp_path).values("n") == [1, 1, 1, 2]
    counts = {reason.split(":")[0]: count for reason, count in dropped(tmp_path).items()}
    assert counts == {"'long'": 3, "'log'": 3}


@pytest.fixture
def host(tmp_path):
    """Another process, with a `Tracker` of which this one has a copy."""
    script = (
        "import pickle, time, ray_trackers; run = ray_trackers.Tracker('.');"
        "print(pickle.dumps(run).hex(), flush=True); time.sleep(120)"
    )
    options = {"cwd": tmp_path, "env": environment(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **options) as process:
        process.copy = copy_of(pickle.loads(bytes.fromhex(process.stdout.readline())))
        yield process
        process.kill()


def test_flushed_means_journalled_and_a_dead_host_blocks_nobody(host, tmp_path, warnings_shown):
    count_to_five(host.copy)
    assert host.copy.flush()
    host.kill()
    host.wait(30)
    assert [row.values["n"] for row in journals.records(tmp_path, records.Result)] == [*range(5)]

    began = time.monotonic()
    count_to_five(host.copy)
    host.copy.log_artifact(__file__)
    assert not host.copy.flush(None)
    assert time.monotonic() - began < 3
    assert ["its host has died" in text for text in warnings_shown()] == [True]


def test_a_host_that_hangs_is_waited_for_only_so_long_and_counts_the_rest(
    host, tmp_path, monkeypatch, warnings_shown
):
    monkeypatch.setattr(limits, "BACKLOG_BYTES", 10_000)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.5)
    host.send_signal(signal.SIGSTOP)
    for number in range(100):
        host.copy.log({"n": number})
    assert not host.copy.flush()
    host.send_signal(signal.SIGCONT)
    [loss] = wait_until(lambda: journals.records(tmp_path, records.Loss))
    landed = [row.values["n"] for row in journals.records(tmp_path, records.Result)]
    assert (landed, loss.count > 0) == (list(range(100 - loss.count)), True)
    assert ["does not answer" in text for text in warnings_shown()] == [True]


def die_with_a_backlog(tracker):
    copy = copy_of(tracker)
    copy.log({"n": 0})
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_host_says_when_a_sender_died_while_logging(tmp_path, warnings_shown):
    with Tracker(tmp_path, [JsonlSink()]) as run:
        child = multiprocessing.get_context("fork").Process(target=die_with_a_backlog, args=[run])
        child.start()
        child.join(60)
    assert Jsonl.read(tmp_path).values("n") == [0]
    assert ["has died, so its last values may be missing" in w for w in warnings_shown()] == [True]
