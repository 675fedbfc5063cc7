"""Kills, stops, refusals, lost and slow replies and stale reads, at seeded random moments.

`CHAOS_FAULTS` and `CHAOS_SEED` choose another run than the short one.
"""

import contextlib
import os
import random
import threading
import time
from collections import Counter

import numpy as np
import psutil
import pytest

from ray_trackers import Image, Tracker
from ray_trackers.common import limits
from ray_trackers.journal.status import survey
from tests.support.processes import logging_processes, supervisors
from tests.support.troubled_proxy import LOSE_REPLY, Reply

FAULTS = int(os.environ.get("CHAOS_FAULTS", 60))
SEED = int(os.environ.get("CHAOS_SEED", 1))
ROLES = ["supervisor", "fork server", "resource tracker", "logging process", "wandb-core"]
REFUSALS = [500, 502, 503, Reply(429, headers=(("Retry-After", "1"),))]


class Chaos:
    def __init__(self, wandb_server):
        self.dice, self.wandb_server = random.Random(SEED), wandb_server
        #: The faults that really struck.
        self.struck = Counter()
        self._armed = {"mlflow": [], "wandb": [], "trackio": []}
        self._deaths = []
        self._timers = []

    def trouble(self, tracker):
        def answer(path, body):
            with contextlib.suppress(IndexError):
                kind, reply = self._armed[tracker].pop()
                self.struck[kind] += 1
                time.sleep(1.0 * (kind == "slow reply"))
                return reply

        return answer

    def strike(self):
        dice = self.dice
        kind = dice.choices(
            ["refused request", "lost reply", "slow reply", "stale reads", "stop", "kill"],
            [6, 5, 4, 1, 3, 2],
        )[0]
        tracker, role, seconds = (
            dice.choice([*self._armed]),
            dice.choice(ROLES),
            dice.uniform(0.2, 3),
        )
        reply = {"refused request": dice.choice(REFUSALS), "lost reply": LOSE_REPLY}.get(kind)
        if kind == "stale reads":
            self.wandb_server.lag = seconds
            self._later(3 * seconds, setattr, self.wandb_server, "lag", 0)
            self.struck[kind] += 1
        elif kind in ("stop", "kill"):
            with contextlib.suppress(psutil.Error, IndexError):
                self._hit(kind, role, seconds)
        elif len(self._armed[tracker]) < 3:
            self._armed[tracker].append((kind, reply))

    def calm(self):
        for timer in self._timers:
            timer.join(30)
        for armed in self._armed.values():
            armed.clear()

    def _hit(self, kind, role, seconds):
        supervisor = supervisors(os.getpid())[-1]
        helpers = [p for p in supervisor.children() if p.status() != psutil.STATUS_ZOMBIE]
        victim = {
            "supervisor": [supervisor],
            "fork server": [p for p in helpers if "forkserver" in " ".join(p.cmdline())],
            "resource tracker": [p for p in helpers if "resource_tracker" in " ".join(p.cmdline())],
            "logging process": logging_processes(supervisor),
            "wandb-core": [p for p in supervisor.children(True) if p.name().startswith("wandb")],
        }[role][0]
        if kind == "stop":
            victim.suspend()
            self._later(seconds, _resume, victim)
        else:
            # More would be a crash loop, which is rightly given up and left to `sync`.
            since = time.monotonic() - limits.CRASH_WINDOW_SECONDS - 5
            recent = [
                r
                for r, at in self._deaths
                if at > since and (r == "supervisor") == (role == "supervisor")
            ]
            if role != "wandb-core" and len(recent) >= limits.MAX_CRASHES - 2:
                return
            victim.kill()
            self._deaths += [(role, time.monotonic())] * (role != "wandb-core")
        self.struck[f"{kind} {role}"] += 1

    def _later(self, seconds, *call):
        self._timers.append(threading.Timer(seconds, call[0], call[1:]))
        self._timers[-1].start()


def _resume(process):
    with contextlib.suppress(psutil.Error):
        process.resume()


@pytest.mark.slow
@pytest.mark.timeout(300 + 2 * FAULTS)
def test_nothing_is_lost_or_doubled(
    tmp_path,
    mlflow_http,
    wandb_online,
    jsonl,
    tensorboard,
    mlflow_behind,
    wandb_behind,
    trackio_local,
    trackio_http,
    proxied,
):
    chaos = Chaos(wandb_online.server)
    sinks = [mlflow_behind(chaos.trouble("mlflow")), wandb_behind(chaos.trouble("wandb"))]
    trackio_url = proxied(trackio_http.url, chaos.trouble("trackio")).url
    sinks += [trackio_local.sink(), trackio_http.sink(server_url=trackio_url)]
    steps, pictures, models = [], 0, []
    with Tracker(tmp_path / "run", [*sinks, jsonl.sink(), tensorboard.sink()]) as tracker:
        while chaos.struck.total() < FAULTS:
            number = len(steps)
            steps.append(number - 5 * (number % 50 == 49))  # Now and then it goes back.
            values = {"number": number, "same": 1}
            if number % 20 == 0:
                values["picture"] = Image(np.full((4, 4), number % 251, np.uint8))
                pictures += 1
            tracker.log(values, steps[-1])
            if number % 60 == 0:
                models.append(f"weights {number}".encode())
                (tmp_path / "weights").write_bytes(models[-1])
                tracker.log_artifact(tmp_path / "weights", "model")
            if number % 2:
                chaos.strike()
            time.sleep(0.1)
        chaos.calm()
    print(
        f"{len(steps):,} results, {pictures} images, {len(models)} artifacts;", dict(chaos.struck)
    )

    if FAULTS >= 500:  # A short run cannot strike each.
        assert all(chaos.struck[f"{kind} {role}"] for kind in ("kill", "stop") for role in ROLES)
    [standings] = [run.deliveries for run in survey(tmp_path / "run")[0]]
    assert [(each.pending, each.dropped) for each in standings] == [(False, {})] * 6
    for each in (mlflow_http, wandb_online, jsonl, tensorboard, trackio_local, trackio_http):
        run = each.only_run()
        assert run.status == "finished"
        assert sorted(run.series["number"], key=lambda p: p[1]) == [
            (s, n) for n, s in enumerate(steps)
        ]
        assert run.values("same") == [1] * len(steps)
    for each in (mlflow_http, wandb_online, jsonl, trackio_local, trackio_http):
        files = each.files(each.only_run())
        assert sum(name.endswith(".png") for name in files) == pictures
        if each is not wandb_online:
            assert sorted(v for name, v in files.items() if name.endswith("weights")) == sorted(
                models
            )
    run = wandb_online.only_run()
    assert all(picture["path"] in run.raw.files for picture in run.values("picture"))
    assert sorted(artifact.files["weights"] for artifact in run.raw.artifacts) == sorted(models)
    assert not list(tmp_path.glob("run/.ray_trackers/*/snapshots/*"))
