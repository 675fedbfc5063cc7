import re

import pytest

from benchmarks.measuring import Bench
from benchmarks.workload import Workload
from tests.support.processes import ROOT, run_file


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_quick_benchmark_prints_a_ratio_for_each_tracker():
    table = run_file("-m", "benchmarks", "--quick", cwd=ROOT, timeout=540).stdout
    assert re.findall(r"\| 2 x 20 x 20, (\w+) .* [\d.]+x \|", table) == ["mlflow", "wandb"]


@pytest.mark.slow
def test_the_sdks_alone_log_every_point_that_we_do(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    figures = Bench(tmp_path).measure("sdk", Workload(2, 3, 2, "mlflow and wandb"))
    assert figures["missing"] == 0
    assert figures["sdk_cpu_seconds"] > 0
