import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ray_trackers.cli.compare import compare
from tests.support.run_files import pair, tune_trial, write

ROOT = Path(__file__).parents[2]


def run(*arguments):
    return CliRunner().invoke(compare, list(map(str, arguments)), catch_exceptions=False)


def python(*arguments, cwd=ROOT, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, timeout=60, check=True
    )


@pytest.fixture
def runs(tmp_path):
    return pair(tmp_path, {"loss": 1.0}, {"loss": 1.1})


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ([], 0, "+10%"),
        (["--fail-if-worse", "loss:min:10%"], 0, "passed"),
        (["--fail-if-worse", "loss:min:5%"], 1, "failed"),
        (["--fail-if-worse", "loss:min:5%", "--format", "csv"], 1, "Failed loss:min:5%: 1 to 1.1"),
        (["--fail-if-worse", "loss"], 2, "is not a rule"),
        (["--fail-if-worse", "\x1b[2Jacc:max"], 2, "\\x1b[2Jacc:max: the runs have no"),
        (["--goal", "loss:MAX"], 0, "1 better"),
        (["--goal", "loss"], 2, "is not METRIC:min or METRIC:max"),
    ],
)
def test_the_exit_code(runs, arguments, code, said):
    result = run(*runs, *arguments)
    assert result.exit_code == code
    assert said in result.output


def test_bad_files_exit_2(runs, tmp_path):
    damaged = write(tmp_path / "metrics.jsonl", '{"loss": \n{"loss": 1}\n')
    for arguments, cause in [
        ([runs[0], damaged], "metrics.jsonl, line 1: not valid JSON"),
        ([runs[0], tmp_path / "absent"], "absent: no such file or directory"),
        ([runs[0], "s3://bucket/run"], "only local paths"),
        ([*runs, "--output", damaged / "report.md"], "report.md: cannot be written"),
    ]:
        result = run(*arguments)
        assert result.exit_code == 2
        assert cause in result.output


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("report.html", [], "<!doctype html>"),
        ("report.md", [], "## `new/metrics.jsonl` against `base/metrics.jsonl`"),
        ("report.CSV", [], "dataset,"),
        ("report", [], "Base "),
        ("report.txt", ["--format", "json"], "{"),
    ],
)
def test_the_report_is_saved_even_when_a_check_fails(runs, tmp_path, name, options, start):
    output = tmp_path / "reports" / name
    assert run(*runs, "--output", output, "--fail-if-worse", "loss:min", *options).exit_code == 1
    assert output.read_text(encoding="utf-8").startswith(start)


def test_the_options_reach_the_comparison(tmp_path):
    for name, gaps in {"a": [1, 9], "b": [2, 3]}.items():
        tune_trial(tmp_path / name, [{"gap": gap, "other": 0} for gap in gaps])
    options = ["--metric=gap", "--mode=min", "--at=best", "--include=gap", "--dataset=toy"]
    document = json.loads(run(tmp_path, tmp_path / "b", *options, "--format=json").stdout)
    assert (document["base"]["name"], document["dataset"]) == ("a", "toy")
    assert [(row["base"], row["experimental"]) for row in document["metrics"]] == [(1, 2)]


def test_it_imports_nothing_heavy_and_keeps_notes_out_of_piped_output(tmp_path):
    runs = pair(tmp_path, {"损失": 1, "phase": "warm"}, {"损失": 2})
    script = """
import sys
from ray_trackers.cli.compare import compare
assert "ray_trackers.compare" not in sys.modules
compare(sys.argv[1:], standalone_mode=False)
assert not {"mlflow", "numpy", "pandas", "ray", "torch", "wandb"} & sys.modules.keys()
"""
    result = python("-c", script, *runs, "--format=csv", PYTHONIOENCODING="ascii")
    _header, row = result.stdout.decode().splitlines()
    assert row.startswith(",,损失,1,2,1,100.0,")
    assert b"left out what is text, not a number: phase" in result.stderr


def test_the_example_runs(tmp_path):
    result = python(ROOT / "examples" / "compare_runs.py", cwd=tmp_path, PYTHONUTF8="1")
    assert b"Resource use of train" in result.stdout
    assert "<svg" in (tmp_path / "compare_example" / "report.html").read_text(encoding="utf-8")
