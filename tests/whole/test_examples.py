"""The examples, run as scripts."""

import functools
import json
import sqlite3
from pathlib import Path

import pytest
import ray.tune

from tests.support import trackers
from tests.support.cluster import cluster_address
from tests.support.processes import ROOT, run_command, run_file

pytestmark = pytest.mark.shares_cluster

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    with cluster_address(shared_cluster) as address:
        yield address


@pytest.fixture
def run_sweep(cluster, tmp_path):
    return functools.partial(run_file, cwd=tmp_path, RAY_ADDRESS=cluster)


@pytest.mark.system
def test_the_sweep_in_the_readme(run_sweep, tmp_path, mlflow_db):
    source = (ROOT / "README.md").read_text().split("```")[1].removeprefix("python")
    (script := tmp_path / "sweep.py").write_text(source)
    run_sweep(script)
    mlflow_db.experiment = "parabola"
    assert [run.summary["loss"] for run in mlflow_db.runs()] == [1.1, 0.1]
    offline = map(trackers.WandbOffline, sorted(tmp_path.glob("sweeps/*/objective_*")))
    assert [each.only_run().summary["loss"] for each in offline] == [1.1, 0.1]


@pytest.mark.system
def test_switch_from_ray_and_compare_its_trials(run_sweep, tmp_path, mlflow_db):
    assert "Best config: {'x': 2}" in run_sweep(EXAMPLES / "switch_from_ray.py").stdout
    mlflow_db.experiment = "parabola"
    assert [run.summary["loss"] for run in mlflow_db.runs()] == [1.1, 0.1]
    worse, better = sorted(tmp_path.glob("sweeps/*/objective_*"))
    assert trackers.WandbOffline(better).only_run().summary["loss"] == 0.1
    report = run_command("compare", better, worse, "--fail-if-worse", "loss:min:5%", exit_code=1)
    assert "+1000" in report.stdout.replace(",", "")


@pytest.mark.system
def test_inside_a_trial(run_sweep, tmp_path, mlflow_db):
    run_sweep(EXAMPLES / "inside_a_trial.py")
    mlflow_db.experiment = "gradients"
    parent, *runs = sorted(mlflow_db.runs(), key=lambda run: "trial_name" in run.tags)
    assert parent.tags["best_config/lr"] == "0.1"
    assert [(len(run.series["batch/loss"]), len(run.series["loss"])) for run in runs] == [
        (60, 3)
    ] * 2
    ours = [
        path for path in tmp_path.rglob("*") if {".ray_trackers", "tensorboard"} & {*path.parts}
    ]
    ours += [tmp_path / "mlflow.db", *tmp_path.rglob("run.json"), *tmp_path.rglob("metrics*.jsonl")]
    assert not [path for path in ours if path.is_file() and b"never logged" in path.read_bytes()]


@pytest.mark.system
def test_rl_actors(run_sweep, tmp_path):
    assert "Best arm: 2" in run_sweep(EXAMPLES / "rl_actors.py").stdout
    run = trackers.TensorBoard(tmp_path).read(tmp_path / "runs/bandit/tensorboard")
    keys = ["learner/entropy", *(f"rollout/{n}/reward" for n in range(3))]
    assert [[step for step, _ in run.series[key]] for key in keys] == [list(range(30))] * 4
    assert (run.status, run.values("learner/expected_reward")[-1] > 0.8) == ("finished", True)


@pytest.mark.system
def test_rays_own_mlflow_example_needs_only_its_import_switched(run_sweep, tmp_path, mlflow_http):
    source = (Path(ray.tune.__file__).parent / "examples" / "mlflow_example.py").read_text()
    # Its first sweep, and the query that follows it.
    source = source.partition("    tune_with_setup(mlflow_tracking_uri, finish_fast=args")[0]
    switch = "from ray_trackers import MLflowLoggerCallback\n\n\ndef evaluation_fn"
    (script := tmp_path / "example.py").write_text(source.replace("def evaluation_fn", switch))
    said = run_sweep(script, "--tracking-uri", mlflow_http.uri, timeout=170).stdout
    assert "[5 rows x" in said


@pytest.mark.slow
def test_mlflow_calls(run_sweep, mlflow_db):
    import mlflow

    run_sweep(EXAMPLES / "mlflow_calls.py", timeout=170)
    mlflow_db.experiment = "iris"
    mlflow.set_tracking_uri(mlflow_db.uri)
    assert [run.config["C"] for run in mlflow_db.runs()] == ["0.01", "1.0"]
    for run in mlflow_db.runs():
        assert {"accuracy", "training_score"} <= run.summary.keys()
        assert "weights.json" in mlflow_db.files(run)
        model = mlflow.sklearn.load_model(f"runs:/{run.raw.info.run_id}/model")
        assert str(model.C) == run.config["C"]


@pytest.mark.slow
def test_wandb_calls(run_sweep, tmp_path):
    run_sweep(EXAMPLES / "wandb_calls.py")
    runs = [trackers.WandbOffline(trial).only_run() for trial in tmp_path.glob("sweeps/*/train_*")]
    assert [(len(run.series["batch_loss"]), len(run.series["loss"])) for run in runs] == [
        (30, 3)
    ] * 2
    assert all("batch_loss" in run.raw.metrics for run in runs)


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize(
    ("example", "key"), [("lightning_fit.py", "loss"), ("transformers_trainer.py", "train/loss")]
)
def test_frameworks(tmp_path, example, key):
    run_file(EXAMPLES / example, cwd=tmp_path, timeout=170)
    run = trackers.Jsonl(tmp_path / "runs").only_run()
    assert (run.status, run.values(key)[-1] < run.values(key)[0]) == ("finished", True)
    assert list(run.raw.glob("artifacts/model/v0/*"))


@pytest.mark.slow
@pytest.mark.torch
def test_transformers_asha(run_sweep, tmp_path):
    done = run_sweep(EXAMPLES / "transformers_asha.py", timeout=170)
    assert "none is the best" not in done.stderr
    good, stopped = map(trackers.Jsonl.read, sorted(tmp_path.glob("sweeps/*/train_*_0000?_*")))
    assert [run.values("global_step") for run in (good, stopped)] == [[10, 20, 30, 40], [10, 20]]
    assert (len(good.series["eval_loss"]), len(good.series["train/loss"])) == (4, 8)
    assert [key for key in good.series if key.startswith("eval/") or "--" in key] == []
    states = sorted(good.raw.glob("checkpoint_*/trainer_state.json"))
    assert [json.loads(state.read_text())["global_step"] for state in states] == [10, 20, 30, 40]


def test_sqlite_sink_in_a_script_and_through_an_entry_point(tmp_path):
    run_file(EXAMPLES / "sqlite_sink.py", cwd=tmp_path)
    (package := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[ray_trackers.sinks]\nsqlite = sqlite_sink:SqliteSink"
    )
    path = f"{ROOT}:{EXAMPLES}:{package.parent}"
    run_command("sync", "runs", "--to", "sqlite:copy.db", cwd=tmp_path, PYTHONPATH=path)
    for name in ("points.db", "copy.db"):
        points = sqlite3.connect(tmp_path / name).execute("SELECT step, value FROM points")
        assert points.fetchall() == [(step, 0.5**step) for step in range(5)]
