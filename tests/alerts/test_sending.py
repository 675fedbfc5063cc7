"""What reaches the receivers of `alerts=`, and W&B."""

import contextlib
import copy
import logging
import math
import pickle
import re
import signal
import sys
from pathlib import Path

import pytest

from ray_trackers import JsonlLoggerCallback, Tracker, TrackerCallback, setup_wandb
from ray_trackers.sinks import FatalError, JsonlSink, Sink
from ray_trackers.sync import deliver_pending, replay
from tests.support.plain_sweeps import PlainSweep
from tests.support.processes import run_python, wait_until
from tests.support.receiver import TOKEN, Receiver
from tests.support.trackers import WANDB_KEY, files_in


class Refusing(Sink):
    def write(self, records):
        raise FatalError("the key was revoked")


def fail(sweep, name, error):
    trial = sweep.start(sweep.add(name))
    Path(trial.local_path).mkdir(parents=True)
    Path(trial.local_path, "error.txt").write_text(
        f'Traceback (most recent call last):\n  File "train.py", line 3, in f\n    g()\n{error}\n'
    )
    sweep.end(trial, failed=True)


def test_a_sweep_tells_of_its_failures_its_nan_and_its_winner(tmp_path, receiver):
    callback = TrackerCallback([JsonlSink()], alerts=[receiver.url], excludes=["password"])
    sweep = PlainSweep(tmp_path / "sweep", callback, ("loss", "min"))
    for number in range(20):
        fail(sweep, f"oom-{number}", f"MemoryError: batch {number} needs 1.{number} GiB")
    sweep.run("diverged", 1.0, math.nan)
    sweep.run("good", 0.25, password="hunter2hunter2")
    fail(sweep, "other", f"KeyError: hunter2hunter2 at {receiver.url}")
    receiver.wait_for("other")  # While the sweep runs.
    sweep.finish()

    ending = receiver.wait_for("Sweep sweep finished")["message"]
    assert receiver.titles == [
        "Trial oom-0 failed",
        "Trial diverged: loss is NaN at step 2",
        "Trial other failed",
        "19 more like this: Trial oom-19 failed",
        "Sweep sweep finished",
    ]
    assert receiver.messages[0]["message"].startswith("MemoryError: batch 0 needs 1.0 GiB\n")
    assert ending.startswith("23 trials, of which 21 failed\nbest trial: good, loss = 0.25\n")
    assert TOKEN not in str(receiver.messages)
    assert TOKEN.encode() not in b"".join(files_in(tmp_path / "sweep").values())


def test_a_restore_and_a_sync_announce_no_old_news(tmp_path, receiver, monkeypatch, warnings_shown):
    sweep = PlainSweep(tmp_path / "sweep", JsonlLoggerCallback(alerts=receiver.url))
    fail(sweep, "broken", "ValueError: no")
    diverged = sweep.start(sweep.add("diverged"))
    sweep.report(diverged, {"loss": math.nan})
    sweep.finish()
    receiver.wait_for("was interrupted")
    assert len(receiver.messages) == 3

    assert deliver_pending(sweep.directory)
    assert replay(sweep.directory, [f"jsonl:{tmp_path}/again"])
    stored = pickle.dumps(sweep.callback)
    assert TOKEN.encode() not in stored
    sweep.callback = pickle.loads(stored)
    sweep.restore()
    assert any("Put them into RAY_TRACKERS_ALERTS" in text for text in warnings_shown())
    monkeypatch.setenv("RAY_TRACKERS_ALERTS", receiver.url)
    sweep.restore()
    sweep.start(diverged)
    for loss in (1.0, math.nan):
        sweep.report(diverged, {"loss": loss})
    sweep.end(diverged)
    sweep.finish()
    receiver.wait_for("finished")
    assert receiver.titles[3:] == ["Sweep sweep finished"]


def test_users_text_pings_nobody(tmp_path, receiver):
    text = "@channel <!here> <@U01> <at>Ann</at> <b>bold</b> [click](http://127.0.0.1) \x1b[2J"
    with Receiver() as chat:
        urls = [receiver.url, f"mmost://{chat.address}"]
        with (
            contextlib.suppress(RuntimeError),
            Tracker(tmp_path, [JsonlSink()], alerts=urls) as run,
        ):
            run.alert(text, text)
            raise RuntimeError(text)
        wait_until(lambda: len(receiver.messages) == len(chat.messages) == 2)
    assert [each["type"] for each in receiver.messages] == ["warning", "failure"]
    shown = [each["text"] for each in chat.messages]
    shown += [f"{each['title']} {each['message']}" for each in receiver.messages]
    for message in shown:
        assert not re.search(r"@\w|<[!@/\w]|\]\(|\x1b", message)
        assert "@channel <!here>" in message.replace("\N{ZERO WIDTH SPACE}", "")


def test_a_hanging_or_failing_receiver_holds_up_nothing(tmp_path, receiver):
    with Receiver() as hanging, Receiver() as failing:
        hanging.is_answering.clear()
        failing.status = 503
        urls = [f"{hanging.url}?rto=120", failing.url, receiver.url]
        with Tracker(tmp_path / "run", [JsonlSink()], alerts=urls, goals={"loss": "min"}) as run:
            run.alert("First")
            wait_until(lambda: hanging.requests and failing.requests and receiver.messages)
            run.log({"loss": 0.5})
            assert run.flush(60)
        assert receiver.wait_for("finished")["message"].startswith("Best loss: 0.5\n")
        assert hanging.messages == failing.messages == []
        failing.status = 200
        hanging.is_answering.set()
        for each in (hanging, failing):
            each.wait_for("finished")
            assert each.titles == ["First", "Run run finished"]


def test_delivery_that_has_stopped_is_told(tmp_path, receiver):
    with Tracker(tmp_path, [Refusing()], alerts=[receiver.url]):
        assert "the key was revoked" in receiver.wait_for("delivery has stopped")["message"]
    assert f"ray-trackers sync {tmp_path}" in receiver.wait_for("finished")["message"]


def test_a_process_that_is_killed_is_told_of(tmp_path, receiver):
    script = f"""
        import os
        from ray_trackers import Tracker, sinks
        run = Tracker({str(tmp_path / "run")!r}, [sinks.JsonlSink()], alerts={receiver.url!r})
        run.alert("Last words")
        os.kill(os.getpid(), 9)
    """
    run_python(script, exit_code=-signal.SIGKILL)
    assert "ray-trackers sync" in receiver.wait_for("died")["message"]
    assert receiver.titles == ["Last words", "Run run: its process died"]


@pytest.mark.parametrize(
    "url", [f"slack://{TOKEN}/b", f"nothing://{TOKEN}", f"https://127.0.0.1/{TOKEN}", TOKEN, ""]
)
def test_a_malformed_url_raises_at_once_and_is_not_shown(url, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(ValueError, match=r"alerts\[1\] is not a") as raised:
        JsonlLoggerCallback(alerts=["json://127.0.0.1", url])
    assert TOKEN not in f"{raised.value} {raised.value.__context__} {caplog.text}"


def test_the_urls_come_from_yaml_and_outlast_a_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK", url := f"json://127.0.0.1/{TOKEN}")
    (path := tmp_path / "trackers.yaml").write_text("sinks: [jsonl]\nalerts:\n  - ${HOOK}\n")
    settings = copy.deepcopy(TrackerCallback.from_yaml(path))._settings
    assert [each.value for each in settings.alerts] == [url]
    assert TOKEN not in repr(settings)


def test_without_apprise_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ImportError, match=r"ray_trackers\[alerts\]"):
        JsonlLoggerCallback(alerts=["json://127.0.0.1"])


def test_wandb_alert_reaches_wandb_too_and_a_replay_does_not(
    tmp_path, receiver, wandb_online, monkeypatch
):
    import wandb

    for name in [*dir(wandb)]:  # `setup_wandb` replaces some of them.
        monkeypatch.setattr(wandb, name, getattr(wandb, name))
    with Tracker(tmp_path, [wandb_online.sink()], alerts=[receiver.url]) as run:
        setup_wandb(tracker=run)
        wandb.alert("Low accuracy", "It is 0.1", wandb.AlertLevel.WARN, wait_duration=300)
        run.alert("Not for W&B")
        with pytest.raises(ValueError, match="level must be"):
            wandb.alert("Low accuracy", "", "LOUD")
    [alert] = wandb_online.only_run().raw.alerts
    sent = [alert[key] for key in ("title", "text", "severity", "waitDuration")]
    assert sent == ["Low accuracy", "It is 0.1", "WARN", 300_000]
    assert f"{wandb_online.server.url}/" in receiver.wait_for("finished")["message"]
    assert receiver.titles[:2] == ["Low accuracy", "Not for W&B"]

    monkeypatch.setenv("WANDB_BASE_URL", wandb_online.server.url)
    monkeypatch.setenv("WANDB_API_KEY", WANDB_KEY)
    monkeypatch.setenv("WANDB_MODE", "online")
    assert replay(tmp_path, ["wandb:another"])
    assert len(wandb_online.only_run().raw.alerts) == 1
