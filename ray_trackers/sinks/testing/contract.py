"""What every sink must do, checked by reading its destination."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from ray_trackers.common.secrets import Secret
from ray_trackers.events.records import Scalar, Status
from ray_trackers.sinks.shared.contract import Sink
from ray_trackers.sinks.testing.driver import Driver
from ray_trackers.sinks.testing.script import PICTURE_SIZE, WEIGHTS, Script


@dataclass
class Landed:
    """What a destination holds of one run. Leave repeats in: the tests look for them."""

    #: The (step, value) pairs of each key, in any order.
    points: Mapping[str, Sequence[tuple[int, object]]]
    #: "finished", "failed" or "interrupted", if the run shows one of these.
    status: str | None = None
    #: The content of each stored file, in any order. Pictures count if they are PNG.
    files: Collection[bytes] = ()


class SinkContract(ABC):
    """Subclass it as `TestSomething`, with `make_sink` and `read_back`, and pytest does the rest.

    A flag takes away one check, not a test: a sink must still pass over what it cannot hold.
    """

    #: The endings that the destination can show.
    statuses: Collection[Status] = ("finished", "failed", "interrupted")
    holds_images: bool = True
    holds_artifacts: bool = True
    #: Each must land or be counted as dropped. Add what the destination is known to refuse.
    awkward_values: Mapping[str, Scalar] = {
        "nan": math.nan,
        "infinite": -math.inf,
        "acc@5 (é)": 1001,
        "../a//b": 1002,
        "k" * 300: 1003,
    }

    @abstractmethod
    def make_sink(self, directory: Path) -> Sink:
        """Return a sink whose destination is empty. `directory` is new for each test."""

    @abstractmethod
    def read_back(self, directory: Path) -> Sequence[Landed]:
        """Return every run that the destination holds, read without the sink's help."""

    @pytest.fixture
    def driver(self, tmp_path: Path) -> Iterator[Driver]:
        self._directory = tmp_path / "destination"
        self._directory.mkdir()
        # A sink may set variables, as it has a process to itself.
        with mock.patch.dict(os.environ), contextlib.ExitStack() as self._cleanup:
            self._sink = self.make_sink(self._directory)
            self._sink.prepare(None)
            yield self._new_run(tmp_path)

    def test_options_rebuild_the_sink_and_hold_no_secret(self, driver: Driver) -> None:
        sink = self._sink
        options = json.dumps(sink.options())
        rebuilt = type(sink).from_options(json.loads(options))
        assert rebuilt.describe() == sink.describe(), "`sync` would deliver somewhere else"
        secrets = {k: v.value for k, v in vars(sink).items() if isinstance(v, Secret)}
        shown = [k for k, value in secrets.items() if value and value in options + sink.describe()]
        assert not shown, "the journal would hold a secret"

    def test_runs_with_one_name_stay_apart_and_show_how_they_ended(
        self, driver: Driver, tmp_path: Path
    ) -> None:
        endings: list[Status] = ["failed", "interrupted"]
        drivers = [driver, self._new_run(tmp_path)]
        for step, (driver, status) in enumerate(zip(drivers, endings, strict=True)):
            driver.script.report(step)
            driver.script.note_facts()
            driver.script.end(status)
            driver.deliver()
        runs = sorted(self.read_back(self._directory), key=_losses)
        assert len(runs) == 2, "each run must land as a run of its own"
        for run, driver, status in zip(runs, drivers, endings, strict=True):
            self._check(run, driver.script, status)

    def test_a_run_goes_on_after_a_pause_and_after_its_end(self, driver: Driver) -> None:
        script = driver.script
        script.report(10)
        driver.deliver()
        script.report(20)
        script.end("interrupted")
        driver.deliver()
        script.begin()
        script.report(10)  # A retry starts from an earlier checkpoint.
        script.report(15)
        self._finish(driver)

    def test_a_replay_repeats_and_loses_nothing(self, driver: Driver) -> None:
        script = driver.script
        script.report(1)
        driver.write(then_crash=True)  # There is no cursor yet.
        script.report(2)
        driver.write()
        script.save_model()
        script.report_picture(3)
        driver.write(then_crash=True)
        script.report(4)  # So the replay's batch is not the same as the first one.
        script.save_model()
        driver.write(then_crash=True)
        self._finish(driver)

    def test_uploads_and_closing_can_be_repeated(self, driver: Driver) -> None:
        driver.script.report_picture(1)
        driver.script.save_model()
        driver.script.end("finished")
        driver.write()
        driver.upload(then_crash=True)
        driver.write()
        driver.upload()
        driver.close(then_crash=True)
        driver.deliver()
        self._check(self._only_run(), driver.script, "finished")

    def test_files_can_follow_once_the_run_is_closed(self, driver: Driver) -> None:
        driver.script.report_picture(1)
        driver.script.save_model()
        driver.script.end("failed")
        driver.write()
        driver.close()
        if driver.owes_files:
            driver.deliver()
        self._check(self._only_run(), driver.script, "failed")

    def test_a_refused_value_costs_only_itself(self, driver: Driver) -> None:
        driver.script.report(1)
        driver.script.report(2, {**self.awkward_values, "note": "text", "ok": True, "no": None})
        driver.script.report(3)
        run = self._finish(driver)
        # A sink may repair a key, so a value is looked for under every name.
        landed = [value for points in run.points.values() for _, value in points]
        missing = [
            key
            for key, value in self.awkward_values.items()
            if not run.points.get(key) and value not in landed
        ]
        assert len(missing) <= len(driver.dropped), f"dropped in silence: some of {missing}"

    def test_media_of_any_kind_costs_no_other_value(self, driver: Driver) -> None:
        driver.script.report_picture(1)
        driver.script.report_other_media(2)
        driver.script.report_picture(3)
        self._finish(driver)
        assert driver.dropped or not self.holds_images, "a damaged picture was dropped in silence"

    def _new_run(self, directory: Path) -> Driver:
        driver = Driver(self._sink, Script(directory))
        self._cleanup.callback(driver.abort)
        return driver

    def _finish(self, driver: Driver) -> Landed:
        driver.script.end("finished")
        driver.deliver()
        self._check(run := self._only_run(), driver.script, "finished")
        return run

    def _only_run(self) -> Landed:
        runs = self.read_back(self._directory)
        assert len(runs) == 1, "a run must land as one run, however often it is opened"
        return runs[0]

    def _check(self, run: Landed, script: Script, status: Status) -> None:
        assert _losses(run) == sorted(script.losses), "each result must land once"
        if status in self.statuses:
            assert run.status == status, "the run must show its last status"
        if self.holds_images:
            assert _greys(run) == script.greys, "each picture must land once"
        if self.holds_artifacts:
            weights = sorted(content for content in run.files if content.startswith(WEIGHTS))
            assert weights == script.weights, "each artifact must land once"


def _losses(run: Landed) -> list[tuple[int, object]]:
    return sorted((step, value) for step, value in run.points.get("loss", ()))


def _greys(run: Landed) -> list[int]:
    pictures = (Image.open(io.BytesIO(data)) for data in run.files if data.startswith(b"\x89PNG"))
    return sorted(each.convert("L").tobytes()[0] for each in pictures if each.size == PICTURE_SIZE)
