"""No GPU is at hand, so NVIDIA's library answers with made-up figures in its own structures."""

import os
import subprocess
import sys

import pynvml
import pytest

from ray_trackers.cluster.watching.sampler import UsageSampler
from ray_trackers.cluster.watching.usage import measure
from ray_trackers.events.records import Result
from tests.support.recording import journalled, recorder_in


@pytest.fixture
def nvml(monkeypatch):
    me = os.getpid()

    def running(device):
        users = [(1, 7 * 10**9), *([(me, 10**9)] if device == 1 else [])]
        return [pynvml.c_nvmlProcessInfo_t(pid=pid, usedGpuMemory=used) for pid, used in users]

    def no_power(device):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    sample = pynvml.c_nvmlProcessUtilizationSample_t
    answers = {
        "Count": lambda: 2,
        "HandleByIndex": lambda index: index,
        "UUID": lambda device: f"GPU-{device}abc",
        "MaxMigDeviceCount": lambda device: 0,
        "MemoryInfo": lambda device: pynvml.c_nvmlMemory_t(total=10**10, used=(7 + device) * 10**9),
        "UtilizationRates": lambda device: pynvml.c_nvmlUtilization_t(gpu=90),
        "PowerUsage": no_power,
        "ComputeRunningProcesses": running,
        "ProcessUtilization": lambda d, since: [
            sample(pid=1, smUtil=60),
            sample(pid=me, smUtil=30),
        ],
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    return pynvml


@pytest.mark.parametrize(
    ("own", "megabytes", "busy"),
    [([], 1000, 30), (["1"], 8000, 90), (["GPU-1abc"], 8000, 90), (["GPU-1"], 8000, 90)],
)
def test_a_shared_gpu_counts_by_process_and_an_own_one_whole(nvml, own, megabytes, busy):
    values = measure(os.getpid(), own, nvml)["values"]
    assert {key: value for key, value in values.items() if key.startswith("gpu")} == {
        "gpu_0_memory_usage_megabytes": megabytes,
        "gpu_0_memory_usage_percentage": megabytes / 100,
        "gpu_0_utilization_percentage": busy,
    }


@pytest.fixture
def mig(nvml, monkeypatch):
    """The second GPU has instances in two of its seven places, and denies its own memory."""

    def instance(gpu, index):
        if index not in (0, 2):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return 10 + index

    def memory(device):
        if device == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return pynvml.c_nvmlMemory_t(total=5 * 10**9, used=device * 10**8)

    def not_supported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    ours = [pynvml.c_nvmlProcessInfo_t(pid=os.getpid(), usedGpuMemory=10**9)]
    answers = {
        "MaxMigDeviceCount": lambda gpu: 7 if gpu == 1 else not_supported(),
        "MigDeviceHandleByIndex": instance,
        "UUID": lambda device: f"{'MIG' if device > 1 else 'GPU'}-{device}abc",
        "GpuInstanceId": lambda device: device - 7,
        "ComputeInstanceId": lambda device: 0,
        "MemoryInfo": memory,
        "ComputeRunningProcesses": lambda device: ours if device in (1, 12) else [],
        "ProcessUtilization": not_supported,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    return pynvml


@pytest.mark.parametrize(
    ("own", "megabytes"),
    [(["MIG-12abc"], 1200), (["MIG-10"], 1000), (["MIG-GPU-1abc/5/0"], 1200), ([], 1000)],
)
def test_a_mig_instance_has_its_own_memory(mig, own, megabytes):
    reading = measure(os.getpid(), own, mig)
    assert reading["gpu_problems"] == []
    assert {key: value for key, value in reading["values"].items() if key.startswith("gpu")} == {
        "gpu_0_memory_usage_megabytes": megabytes,
        "gpu_0_memory_usage_percentage": megabytes / 50,
    }


def test_an_own_gpu_that_cannot_be_measured_is_named(mig, tmp_path):
    sampler = UsageSampler(recorder_in(tmp_path), lambda key: False, "", (said := []).append)
    sampler.add(reading := measure(os.getpid(), ["MIG-ff", "GPU-", "1", "0"], mig))
    sampler.add(measure(os.getpid(), ["0"], False))
    causes = ["no devices as 'MIG-ff'", "2 devices as 'GPU-'", "'1' (Insuff", "lacks nvidia-ml-py"]
    assert [cause in text for cause, text in zip(causes, said, strict=True)] == [True] * 4
    assert {key[:5] for key in reading["values"] if key.startswith("gpu")} == {"gpu_3"}


FORKS = """
import os
held, (reader, writer) = [b"x" * 100_000_000], os.pipe()
while order := input():
    if order == "fork" and not os.fork():
        os.close(writer)
        os._exit(len(os.read(reader, 1)))  # When its parent has ended.
    held += [b"x" * 100_000_000] if order == "grow" else []
    print(flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells shares of pages")
def test_a_fork_does_not_count_twice_and_growth_shows_at_once():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sizes, last = [], None
    with subprocess.Popen([sys.executable, "-c", FORKS], **pipes) as process:
        for order in ("wait", "wait", "fork", "grow"):
            print(order, file=process.stdin, flush=True)
            process.stdout.readline()
            reading = measure(process.pid, [], None, last)
            sizes.append(reading["values"]["system_memory_usage_megabytes"])
            last = reading["sharing"]
        process.communicate("\n", timeout=30)
    assert [size - sizes[0] for size in sizes] == pytest.approx([0, 0, 0, 100], abs=10)
    assert len(last["pids"]) == 2


def usage(at, cpu_seconds, cost_seconds=0.0):
    return {"values": {"a": 1, "b": 2}, "gpu_problems": [], "cpus": 4, **locals()}


def test_samples_have_an_axis_of_their_own_and_heed_excludes(tmp_path):
    sampler = UsageSampler(recorder := recorder_in(tmp_path), "system/b".__eq__, "", print)
    sampler.add(usage(10.0, 5.0))
    sampler.add(usage(12.0, 8.0))
    sampler.finish()
    [sample] = journalled(recorder, Result)
    rates = {"system/cpu_utilization_percentage": 37.5, "system/cpu_cores_used": 1.5}
    assert (sample.is_system, sample.values) == (True, {"system/a": 1, **rates})
    assert recorder.next_step("") == recorder.next_step("system") == 0


def test_a_process_that_was_measured_once_has_its_size(tmp_path):
    sampler = UsageSampler(recorder := recorder_in(tmp_path), lambda key: False, "", print)
    sampler.add(usage(10.0, 5.0))
    sampler.finish()
    assert [each.values for each in journalled(recorder, Result)] == [
        {"system/a": 1, "system/b": 2}
    ]
