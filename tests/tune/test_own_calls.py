"""One sweep whose trials call `mlflow` and `wandb` in a reused actor, and what landed of it."""

import json
import logging
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from ray import cloudpickle, tune

from ray_trackers import TrackerCallback, setup_mlflow, setup_wandb
from ray_trackers.own_calls.copies import Copies
from tests.support import trackers
from tests.support.cluster import report
from tests.support.processes import run_python
from tests.support.wandb_standin import WandbStandIn


def error_of(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return str(error)


def call_mlflow(config):
    n = config["n"]
    mlflow = setup_mlflow(config, experiment_name="elsewhere", tags={"team": "vision"})
    mlflow.set_tracking_uri("sqlite:///elsewhere.db")
    run_id = mlflow.active_run().info.run_id
    mlflow.log_params(config)
    mlflow.log_params({"depth": 3, "code": "007"})
    mlflow.log_param("depth", 4)
    with mlflow.start_run():
        for step in range(3):
            mlflow.log_metric("m", 10 * n + step, step=step, synchronous=step == 0)
        mlflow.set_tag("phase", f"warm {n}")
        with mlflow.start_run(run_name="fold 1", nested=True):
            mlflow.log_param("depth", 5)
            mlflow.log_metric("m", -1)
            mlflow.log_text("inner", "note.txt")
    Path("plots").mkdir(exist_ok=True)
    Path("plots/a.txt").write_text(f"a{n}")
    mlflow.log_artifact("plots/a.txt")
    mlflow.log_artifact("plots", artifact_path="deep/er")
    mlflow.log_artifacts("plots", artifact_path="flat")
    mlflow.log_dict({"n": n}, "facts/n.json")
    mlflow.log_image(np.zeros((4, 4, 3), "uint8"), key="seen", step=2, synchronous=False)
    for row in range(2):
        mlflow.log_table({"n": [n], "row": [row]}, "table.json")
    mlflow.end_run("FAILED")
    mlflow.log_metrics({"late": n})
    client = mlflow.MlflowClient()
    client.log_metric(run_id, "by_client", n)
    client.delete_tag(run_id, "phase")
    return {
        "id": run_id,
        "history": [point.value for point in client.get_metric_history(run_id, "m")],
        "facts": mlflow.artifacts.load_dict(f"runs:/{run_id}/facts/n.json"),
        "errors": [
            error_of(mlflow.search_runs),
            error_of(client.get_run, "0" * 32),
            error_of(client.get_registered_model, "resnet"),
            error_of(mlflow.log_artifact, "missing"),
            error_of(mlflow.log_artifact, "plots", "../out"),
        ],
    }


def call_wandb(config):
    import wandb

    # Logging processes stage files in the usual place meanwhile.
    os.environ["WANDB_DATA_DIR"] = str(Path.home() / f"data-of-{os.getpid()}")
    n, staging = config["n"], Path(wandb.env.get_data_dir(), "artifacts", "staging")
    run = setup_wandb(config, project="p", api_key="unused")
    axis = run.define_metric("epoch")
    wandb.define_metric("val/*", step_metric=axis, summary="min")
    for step in range(5):
        (run if step % 2 else wandb).log({"w": 10 * n + step})
        report({"loss": step})
    run.log({"epoch": 1}, commit=False)
    run.log({"val": {"loss": 0.5}})
    run.log({"picture": wandb.Image(np.zeros((4, 4, 3), "uint8"))}, step=20)
    run.summary["best"] = n
    wandb.summary.update({"nested": {"f1": 0.25}})
    run.config.update({"width": 8}, allow_val_change=True)
    wandb.config.heads = 2
    Path("weights").write_text(f"w{n}")
    artifact = wandb.Artifact(f"net-{n}", "model", metadata={"epoch": 3})
    artifact.add_file("weights", name="inner/weights")
    artifact.add_reference(Path("weights").absolute().as_uri(), name="pointer")
    run.log_artifact(artifact, aliases=["best"]).wait()
    wandb.log_artifact("weights", name=f"plain-{n}", type="dataset")
    wandb.save("weigh*")
    run.log_code()
    with wandb.init(project="other", config={"again": True}) as again:
        again.log({"joined": n})
    wandb.finish()
    run.log({"after_finish": n}, commit=False)
    return {
        "id": run.id,
        "read": [run.config.n, wandb.config["heads"], run.summary["w"], "heads" in run.config],
        "error": error_of(run.use_artifact, "net:latest"),
        "staged": [str(path) for path in staging.glob("*")],
    }


def log_late(config, mlflow_id, run):
    """Have a thread log once the actor is in its next trial, and a forked child at once."""
    import mlflow

    def late():
        next_trial.wait(60)
        run.log({"leftover_w": config["n"]})
        mlflow.MlflowClient().log_metric(mlflow_id, "leftover_m", config["n"])

    if (child := os.fork()) == 0:
        run.log({"forked_w": config["n"]})
        mlflow.log_metric("forked_m", config["n"])
        os._exit(0)
    os.waitpid(child, 0)
    if config["n"] == 0:
        sys.leftover = next_trial, thread = threading.Event(), threading.Thread(target=late)
        thread.start()
    else:
        sys.leftover[0].set()
        sys.leftover[1].join(60)


def train(config):
    said = []  # Not a buffering handler, which MLflow 2 empties when it is imported.
    logging.getLogger("ray_trackers").addFilter(lambda record: not said.append(record))
    seen = {"mlflow": call_mlflow(config), "wandb": call_wandb(config), "pid": os.getpid()}
    log_late(config, seen["mlflow"]["id"], sys.modules["wandb"].run)
    seen["said"] = [record.getMessage() for record in said]
    Path(config["out"], f"{config['n']}.json").write_text(json.dumps(seen))


@pytest.fixture(scope="module")
def swept(tmp_path_factory, mlflow_store, request):
    cloudpickle.register_pickle_by_value(request.module)
    root, mlflow = tmp_path_factory.mktemp("own"), trackers.MLflow(mlflow_store)
    with WandbStandIn(trackers.WANDB_KEY) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)  # MLflow puts artifacts there.
        wandb, jsonl = trackers.WandbOnline(server), trackers.Jsonl(root / "lines")
        sinks = [mlflow.sink(), wandb.sink(), jsonl.sink()]
        config = {"n": tune.grid_search([0, 1]), "out": str(root), "layers": (1, 2)}
        analysis = tune.run(
            train,
            config=config | {"db": {"password": "hush-hush"}},
            callbacks=[TrackerCallback(sinks, excludes=["password"])],
            storage_path=str(root / "sweep"),
            reuse_actors=True,
            max_concurrent_trials=1,
            verbose=0,
        )
    seen = [json.loads((root / f"{n}.json").read_text()) for n in range(2)]
    ids = [trial.trial_id for trial in analysis.trials]
    return {
        "mlflow": mlflow,
        "wandb": wandb,
        "jsonl": jsonl,
        "seen": seen,
        "ids": ids,
        "root": root,
    }


def test_each_trial_of_a_reused_actor_has_one_run(swept):
    assert len({seen["pid"] for seen in swept["seen"]}) == 1
    for name in ("mlflow", "wandb", "jsonl"):
        assert [run.status for run in swept[name].runs()] == ["finished"] * 2
    assert swept["mlflow"].client.get_experiment_by_name("elsewhere") is None


def test_a_leftover_thread_and_a_forked_child_log_to_their_own_trial(swept):
    runs = swept["jsonl"].runs()
    for kind in "mw":
        assert [run.values(f"leftover_{kind}") for run in runs] == [[0], []]
        assert [run.values(f"forked_{kind}") for run in runs] == [[0], [1]]


def test_mlflows_metrics_params_and_tags(swept):
    for n, run in enumerate(swept["mlflow"].runs()):
        assert run.series["m"] == [(step, 10 * n + step) for step in range(3)]
        assert [run.values(key) for key in ("late", "by_client", "fold_1/m")] == [[n], [n], [-1]]
        params = {"n": str(n), "depth": "3", "code": "007", "fold_1/depth": "5"}
        assert params.items() <= run.config.items()
        assert (run.tags["phase"], run.tags["team"]) == (f"warm {n}", "vision")
        assert "worker" not in run.tags["mlflow.source.name"]
        assert not [key for key in [*run.series, *run.tags] if key.startswith("config/")]
    assert swept["wandb"].runs()[0].config["depth"] == 3


def test_mlflows_files_are_where_it_would_put_them(swept):
    for n, run in enumerate(swept["mlflow"].runs()):
        # From the disk, as MLflow 2 cannot download the names that its `log_image` makes.
        files = trackers.files_in(run.raw.info.artifact_uri.removeprefix("file://"))
        for name in ("a.txt", "deep/er/plots/a.txt", "flat/a.txt"):
            assert files[name] == f"a{n}".encode()
        assert (json.loads(files["facts/n.json"]), files["fold_1/note.txt"]) == ({"n": n}, b"inner")
        assert json.loads(files["table.json"])["data"] == [[n, 0], [n, 1]]
        assert len([name for name in files if name.startswith("images/seen")]) == 2
    assert swept["jsonl"].files(swept["jsonl"].runs()[0])["artifacts/a.txt"] == b"a0"


def test_a_trial_reads_back_what_it_logged_and_nothing_of_the_one_before(swept):
    for n, seen in enumerate(swept["seen"]):
        assert seen["mlflow"]["history"] == [10 * n + step for step in range(3)]
        assert seen["mlflow"]["facts"] == {"n": n}
        assert seen["wandb"]["read"] == [n, 2, 10 * n + 4, True]
        assert (seen["wandb"]["id"], seen["wandb"]["staged"]) == (swept["ids"][n], [])


def test_wandbs_rows_and_tunes_reports_share_the_run(swept):
    for n, run in enumerate(swept["wandb"].runs()):
        assert (run.values("w"), run.values("loss")) == (
            [10 * n + i for i in range(5)],
            [*range(5)],
        )
        assert np.diff([step for step, _ in run.series["w"]]).tolist() == [1] * 4
        [row] = [row for row in run.raw.history if "val/loss" in row]
        assert (row["epoch"], run.series["picture"][0][0]) == (1, 20)
        assert (run.values("joined"), run.values("after_finish")) == ([n], [n])
        assert (run.summary["best"], run.summary["nested/f1"]) == (n, 0.25)
        assert {"width": 8, "heads": 2, "again": True}.items() <= run.config.items()


def test_wandbs_artifacts_and_chart_rules(swept):
    for n, run in enumerate(swept["wandb"].runs()):
        artifacts = {each.name: each for each in run.raw.artifacts}
        net, weights = artifacts[f"net-{n}"], f"w{n}".encode()
        assert (net.type, net.files) == ("model", {"inner/weights": weights})
        assert ("best" in net.aliases, net.metadata["epoch"]) == (True, 3)
        assert artifacts[f"plain-{n}"].files == {"weights": weights}
        assert artifacts[f"run-{swept['ids'][n]}-files"].files == {"weights": weights}
    rule = {"name": "val/*", "options": {"step_metric": "epoch", "summary": "min"}}
    assert [line for line in journal_lines(swept) if rule.items() <= line.items()]


def test_what_is_not_served_is_named(swept):
    first = swept["seen"][0]
    names = ["experiment_name", "set_tracking_uri", "delete_tag", "project", "log_code"]
    names += ["wandb.init"]
    assert len(first["said"]) == len(names)
    assert all(name in text for name, text in zip(names, first["said"], strict=True))
    names = ["search_runs", "0" * 32, "get_registered_model", "missing", "../out"]
    assert all(name in text for name, text in zip(names, first["mlflow"]["errors"], strict=True))
    assert "use_artifact" in first["wandb"]["error"]
    lost = {line["reason"].split(":")[0] for line in journal_lines(swept) if "reason" in line}
    assert lost == {"'db'", "'depth'", "'net-0/pointer'", "'net-1/pointer'"}


def test_excludes_hold_for_a_dict_that_mlflow_has_printed(swept):
    assert "hush-hush" not in json.dumps(journal_lines(swept))


def journal_lines(swept):
    journals = swept["root"].glob("sweep/*/*/.ray_trackers/*/journal.jsonl")
    return [json.loads(line) for file in journals for line in file.read_text().splitlines()]


def test_the_oldest_copies_make_way_but_not_tables_or_the_newest(tmp_path):
    copies, file, back = Copies(kept_bytes=25), tmp_path / "file", tmp_path / "back"
    file.write_bytes(b"0123456789")
    for name in ("table.json", "a", "in/b", "in/b", "in/deep/c"):
        copies.add({name: file})
    assert copies.listing("") == {"table.json": 10, "in": None}
    assert (copies.listing("in"), copies.restore("a", back)) == ({"b": 10, "deep": None}, False)
    file.write_bytes(large := np.random.default_rng(0).bytes(9 << 20))
    copies.add({"large": file})
    assert list(copies.listing("")) == ["table.json", "large"]
    assert (copies.restore("large", back), back.read_bytes()) == (True, large)


def test_the_plugin_that_every_import_of_mlflow_loads_imports_nothing():
    script = """
        import ray_trackers, sys
        before = set(sys.modules)
        import ray_trackers.own_calls.mlflow_plugin
        print(*sorted(set(sys.modules) - before), "ray" in sys.modules)
    """
    own_calls = "ray_trackers.own_calls"
    loaded = [own_calls, f"{own_calls}.mlflow_plugin", "False"]
    assert run_python(script).stdout.split() == loaded
