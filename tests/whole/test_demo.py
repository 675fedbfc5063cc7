"""The demo, from a package that was built and installed outside the checkout."""

import os
import re
import shutil
import time

import pytest

from tests.support import trackers
from tests.support.pages import Page
from tests.support.processes import ROOT, commit_all, run_file

SOURCES = ["setup.cfg", "setup.py", "pyproject.toml", "README.md"]


def wheel(source):
    run_file("-m", "build", "--wheel", "--no-isolation", source)
    [built] = source.glob("dist/*.whl")
    return built


def git_url(source):
    commit_all(source)
    return f"git+file://{source}"


@pytest.mark.timed
@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_demo(tmp_path, package):
    source, site, results = tmp_path / "source", tmp_path / "site", tmp_path / "results"
    shutil.copytree(ROOT / "ray_trackers", source / "ray_trackers")
    for name in SOURCES:
        shutil.copy(ROOT / name, source)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    run_file("-m", "pip", "install", *options, package(source))
    shutil.rmtree(source)
    assert (site / "ray_trackers" / "py.typed").exists()

    start = time.monotonic()
    done = run_file(site / "bin" / "ray-trackers", "demo", "--dir", results, PYTHONPATH=str(site))
    assert time.monotonic() - start < 60
    assert len(re.findall(r"results and 8 artifacts of 8 runs delivered\n", done.stderr)) == 4
    assert not os.listdir()
    assert float(re.search(r"accuracy ([\d.]+)%", done.stdout)[1]) > 90
    assert done.stdout.endswith(f"{(results / 'report.html').as_uri()}\n")
    ranked = Page((results / "report.html").read_text(encoding="utf-8")).data["trials"]
    assert len(ranked) == 8
    assert {trial["status"] for trial in ranked} == {"finished", "stopped early"}
    assert f"Best trial: {ranked[0]['name']} " in done.stdout

    mlflow = trackers.MLflow(f"sqlite:///{results}/mlflow.db")
    mlflow.experiment = "spirals"
    others = trackers.WandbOffline(results), trackers.TensorBoard(results / "tensorboard")
    lines = trackers.Jsonl(results / "jsonl").runs()
    expected = [pytest.approx(run.values("validation/loss")) for run in lines]
    assert len({len(run.values("validation/loss")) for run in lines}) > 1  # ASHA stopped some.
    for tracker in (mlflow, *others):
        assert [run.values("validation/loss") for run in tracker.runs()[:8]] == expected
