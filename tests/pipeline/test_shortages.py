"""Real processes that run out of descriptors, processes or threads wait for a turn."""

import errno
import subprocess
import threading

import pytest

from ray_trackers import Tracker
from ray_trackers.common import limits
from ray_trackers.sinks import JsonlSink
from tests.support.processes import run_python
from tests.support.trackers import Jsonl


@pytest.mark.slow
def test_64_trackers_under_a_hard_limit_of_256_descriptors(tmp_path):
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        from ray_trackers import Tracker
        from ray_trackers.sinks import JsonlSink

        runs = [Tracker(str(number), [JsonlSink()]) for number in range(64)]
        for step in range(2):
            for run in runs:
                run.log({"loss": step})
            assert all(run.flush(60) for run in runs)
        for run in runs:
            run.close()
    """
    said = run_python(script, cwd=tmp_path).stderr
    assert [line for line in said.splitlines() if "delivered" not in line] == []
    for number in range(64):
        run = Jsonl.read(tmp_path / str(number))
        assert (run.status, run.values("loss")) == ("finished", [0, 1])


def test_a_logging_process_that_gets_no_thread_has_not_crashed(tmp_path, warnings_shown):
    tries = tmp_path / "tries"
    tries.touch()

    class Crowded(JsonlSink):
        def open(self):
            if (size := tries.stat().st_size) < limits.MAX_CRASHES:
                tries.write_bytes(bytes(size + 1))
                threading.stack_size(1 << 50)
                threading.Thread().start()
            super().open()

    with Tracker(tmp_path / "run", [Crowded()]) as run:
        run.log({"loss": 1})
    assert Jsonl.read(tmp_path / "run").values("loss") == [1]
    assert not [text for text in warnings_shown() if "started again" in text]


@pytest.mark.own_supervisor
def test_a_supervisor_is_started_once_there_is_room(tmp_path, monkeypatch, warnings_shown):
    refusals, popen = [OSError(errno.EAGAIN, "no process")] * 20, subprocess.Popen

    def crowded(command, **options):
        if "ray_trackers.pipeline.supervisor" in command and refusals:
            raise refusals.pop()
        return popen(command, **options)

    monkeypatch.setattr(subprocess, "Popen", crowded)
    monkeypatch.setattr(limits, "FIRST_RETRY_SECONDS", 0.01)
    with Tracker(tmp_path, [JsonlSink()]) as run:
        run.log({"loss": 1})
        assert run.flush(60)
    assert (Jsonl.read(tmp_path).values("loss"), refusals) == ([1], [])
    assert ["no process" in text for text in warnings_shown()] == [True]
