import re

import pytest

from tests.support.processes import ROOT, run_file


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_quick_benchmark_prints_a_ratio_for_each_tracker():
    table = run_file("-m", "benchmarks", "--quick", cwd=ROOT, timeout=540).stdout
    assert re.findall(r"\| 2 x 20 x 20, (\w+) .* [\d.]+x \|", table) == ["mlflow", "wandb"]
