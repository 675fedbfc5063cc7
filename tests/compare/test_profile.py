import asyncio
import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ray_trackers.compare import compare, profile
from tests.support.run_files import by_name

MIB = 2**20


def saved(directory, tag):
    paths = sorted((directory / "system_resource_usage" / tag).iterdir())
    assert [path.name for path in paths] == [f"run_{n}.json" for n in range(len(paths))]
    return [json.loads(path.read_text()) for path in paths]


def test_time_is_in_microseconds_and_work_shows_as_cpu_use(tmp_path):
    started = time.perf_counter()
    with profile("block", tmp_path):
        time.sleep(0.2)
    elapsed = time.perf_counter() - started
    with profile("block", tmp_path, interval_seconds=0.03):
        until = time.process_time() + 0.1
        while time.process_time() < until:
            pass
    idle, busy = saved(tmp_path, "block")
    assert idle["code_block_tag"] == "block"
    assert 0.2e6 <= idle["total_execution_time"] <= elapsed * 1e6
    cores = busy["average_cpu_utilization"] / 100 * busy["num_cpu"]
    assert cores * busy["total_execution_time"] >= 0.09e6
    assert idle["average_cpu_utilization"] < busy["average_cpu_utilization"]
    assert busy["average_cpu_utilization"] <= busy["max_cpu_utilization"] <= 100
    assert by_name(compare(tmp_path, tmp_path).resources)["num_runs"].base == 2


def test_a_memory_spike_between_samples_is_the_peak_of_its_block_alone(tmp_path):
    # In a grandchild, because a process starts with the lifetime peak of its parent.
    script = f"""
import os
from ray_trackers.compare import profile
if os.fork():
    raise SystemExit(os.wait()[1])
for size in (100 * {MIB}, 0):
    with profile("spike", {str(tmp_path)!r}, interval_seconds=60):
        len(b"x" * size)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    spike, calm = saved(tmp_path, "spike")
    assert 90 * MIB < spike["max_cpu_memory_usage"] - spike["average_cpu_memory_usage"] < 110 * MIB
    assert calm["max_cpu_memory_usage"] - calm["average_cpu_memory_usage"] < 10 * MIB


def test_the_disk_footprint_is_the_growth_of_the_file_system(tmp_path, monkeypatch):
    disk = SimpleNamespace(used=5_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    with profile("save", tmp_path):
        disk.used += 1_234
    assert saved(tmp_path, "save")[0]["disk_footprint"] == 1_234


def test_gpu_memory_is_recorded_once_torch_uses_a_gpu(tmp_path, monkeypatch):
    synchronised = []
    cuda = SimpleNamespace(
        is_initialized=lambda: False,
        device_count=lambda: 2,
        memory_allocated=[100, 0].__getitem__,
        max_memory_allocated=[900, 0].__getitem__,
        synchronize=synchronised.append,
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    for starts_cuda in (False, True, True):
        with profile("train", tmp_path):
            cuda.is_initialized = starts_cuda.__bool__
    without, first, later = saved(tmp_path, "train")
    assert not [key for key in without if key.startswith("cuda")]
    assert (first["cuda_0_max_memory_used"], first["cuda_0_average_memory_used"]) == (900, 100)
    assert later["cuda_0_max_memory_used"] == 100
    assert set(synchronised) == {0}


def test_a_decorated_function_is_recorded_for_each_call_in_any_thread(tmp_path):
    together = threading.Barrier(4)

    @profile("call", tmp_path)
    def double(number):
        together.wait(timeout=30)
        return 2 * number

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(double, range(4), timeout=60)) == [0, 2, 4, 6]
    assert (double.__name__, len(saved(tmp_path, "call"))) == ("double", 4)
    assert "ray_trackers.profile" not in {thread.name for thread in threading.enumerate()}


def test_a_coroutine_is_timed_to_its_end_and_a_generator_is_refused(tmp_path):
    @profile("wait", tmp_path)
    async def wait():
        return await asyncio.sleep(0.05, "done")

    assert asyncio.run(asyncio.wait_for(wait(), 30)) == "done"
    assert saved(tmp_path, "wait")[0]["total_execution_time"] > 0.04e6
    with pytest.raises(TypeError, match="is a generator"):
        profile("loop", tmp_path)(lambda: (yield))


def test_an_error_passes_through_and_marks_the_run(tmp_path):
    with pytest.raises(KeyError), profile("broken", tmp_path):
        raise KeyError
    assert saved(tmp_path, "broken")[0]["failed"] is True


def test_a_profile_that_cannot_be_saved_warns_and_keeps_the_result(tmp_path):
    @profile("lost", tmp_path / "out")
    def replace_the_directory():
        shutil.rmtree(tmp_path / "out")
        (tmp_path / "out").touch()
        return "result"

    with pytest.warns(UserWarning, match="'lost' was not saved"):
        assert replace_the_directory() == "result"


@pytest.mark.parametrize("tag", ["", "..", "a/b", None])
def test_a_tag_must_be_one_directory_name(tmp_path, tag):
    with pytest.raises(ValueError, match="names a directory"):
        profile(tag, tmp_path)
