import contextlib

import pytest
from ray import cloudpickle, tune

from ray_trackers import MLflowLoggerCallback, TrackerCallback
from ray_trackers.journal.status import survey
from tests.support import trackers
from tests.support.cluster import report
from tests.support.remote import remote_filesystem
from tests.support.wandb_standin import WandbStandIn

LOSSES = [3, 1, 2]


def train(config):
    for step, loss in enumerate(config.get("losses", LOSSES)):
        report({"loss": loss}, checkpoint=step)


def states(artifacts):
    return [(artifact.files["state.txt"], sorted(artifact.aliases)) for artifact in artifacts]


def checkpoint_files(tracker):
    files = tracker.files(tracker.only_run())
    return {name: data for name, data in files.items() if name.startswith("checkpoint_")}


def test_all_land_although_num_to_keep_deletes_them(sweep, wandb_online, mlflow_http, tmp_path):
    sinks = [wandb_online.sink(), mlflow_http.sink()]
    callback = TrackerCallback(sinks, upload_checkpoints=True, goals={"loss": "min"})
    losses = [*range(9, 0, -1), *range(2, 8)]
    sweep(train, callback, config={"losses": losses}, checkpoint_config={"num_to_keep": 1})

    run = wandb_online.only_run()
    assert run.values("loss") == mlflow_http.only_run().values("loss") == losses
    assert {(a.name, a.type) for a in run.raw.artifacts} == {(f"checkpoint_{run.name}", "model")}
    assert states(run.raw.artifacts) == [
        (b"%d" % step, ["best", "latest"] if step < 9 else ["latest"]) for step in range(15)
    ]
    assert checkpoint_files(mlflow_http) == {
        f"checkpoint_{n:06}/state.txt": b"%d" % n for n in range(15)
    }
    tags = mlflow_http.only_run().tags
    assert (tags["checkpoint.best"], tags["checkpoint.latest"]) == (
        "checkpoint_000008",
        "checkpoint_000014",
    )
    assert len(list(tmp_path.rglob("state.txt"))) == 1  # The snapshots are gone.


@pytest.fixture(scope="module")
def by_policy(tmp_path_factory, mlflow_url, request):
    """One sweep, with a callback for each policy, and for each of those its own trackers."""
    cloudpickle.register_pickle_by_value(request.module)
    root = tmp_path_factory.mktemp("policies")
    with contextlib.ExitStack() as stack:
        callbacks, found = [], {"root": root, "save_artifact": trackers.MLflow(mlflow_url)}
        for policy in ("last", "best", "reference"):
            server = stack.enter_context(WandbStandIn(trackers.WANDB_KEY))
            found[policy] = both = trackers.WandbOnline(server), trackers.MLflow(mlflow_url)
            callbacks.append(TrackerCallback([t.sink() for t in both], upload_checkpoints=policy))
        options = {"save_artifact": True, "log_params_on_trial_end": True}
        callbacks.append(found["save_artifact"].sink(MLflowLoggerCallback, **options))
        [found["trial"]] = tune.run(
            train,
            config={"a": 1},
            callbacks=callbacks,
            metric="loss",
            mode="min",
            checkpoint_config={"num_to_keep": 1},
            storage_path=str(root),
            verbose=0,
        ).trials
        yield found


@pytest.mark.parametrize(("policy", "step"), [("last", 2), ("best", 1)])
def test_one_checkpoint(by_policy, policy, step):
    wandb_online, mlflow_http = by_policy[policy]
    aliases = ["best", "latest"] if policy == "best" else ["latest"]  # W&B's newest is "latest".
    assert states(wandb_online.only_run().raw.artifacts) == [(b"%d" % step, aliases)]
    assert checkpoint_files(mlflow_http) == {f"checkpoint_{step:06}/state.txt": b"%d" % step}
    tags = mlflow_http.only_run().tags
    assert {key: tags[key] for key in tags if key.startswith("checkpoint.")} == {
        f"checkpoint.{'best' if policy == 'best' else 'latest'}": f"checkpoint_{step:06}"
    }
    assert not list(by_policy["root"].rglob("snapshots/*"))


def test_best_needs_a_goal_or_tunes_metric(sweep, jsonl, tmp_path):
    with pytest.raises(ValueError, match="needs goals"):
        sweep(train, TrackerCallback([jsonl.sink()], upload_checkpoints="best"))
    assert not list(tmp_path.rglob("result.json"))


def test_references(by_policy):
    wandb_online, mlflow_http = by_policy["reference"]
    uri = f"file://{by_policy['trial'].checkpoint.path}"

    artifacts = wandb_online.only_run().raw.artifacts
    assert (len(artifacts), artifacts[-1].files) == (3, {"reference.txt": f"{uri}\n".encode()})
    assert mlflow_http.only_run().tags["checkpoint.latest"] == uri


def test_save_artifact_includes_checkpoints_but_no_journal(by_policy):
    mlflow_http = by_policy["save_artifact"]
    run = mlflow_http.only_run()
    files = mlflow_http.files(run)
    assert {"params.json", "result.json", "checkpoint_000002/state.txt"} <= files.keys()
    assert not [name for name in files if "journal" in name]
    assert run.config == {"a": "1"}


def test_from_another_filesystem(sweep, wandb_online, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TRACKERS_SPOOL_DIR", str(tmp_path / "spool"))
    callback = TrackerCallback([wandb_online.sink()], upload_checkpoints=True)
    storage = {
        "storage_path": "bucket",
        "storage_filesystem": remote_filesystem(tmp_path / "remote"),
    }
    sweep(train, callback, checkpoint_config={"num_to_keep": 1}, **storage)

    assert [state for state, _ in states(wandb_online.only_run().raw.artifacts)] == [
        b"0",
        b"1",
        b"2",
    ]
    runs, _ = survey(tmp_path / "remote")
    assert [(run.status, any(s.pending for s in run.deliveries)) for run in runs] == [
        ("finished", False)
    ] * 2
    assert not list((tmp_path / "spool").iterdir())


def test_a_checkpoint_past_the_budget_costs_nothing_else(
    sweep, wandb_online, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_TRACKERS_SNAPSHOT_GIB", "0")
    wandb_online.server.latency = 0.2
    sweep(train, TrackerCallback([wandb_online.sink()], upload_checkpoints=True))

    run = wandb_online.only_run()
    [standing] = survey(tmp_path)[0][1].deliveries
    assert (run.status, run.values("loss"), len(run.raw.artifacts)) == ("finished", LOSSES, 1)
    assert [("budget" in reason, count) for reason, count in standing.dropped.items()] == [
        (True, 2)
    ]


def test_a_path_of_the_trials_own_is_not_taken_for_a_checkpoint_of_ray_train(
    sweep, jsonl, tmp_path, warnings_shown
):
    (own := tmp_path / "pretrained").mkdir()
    (own / "weights").write_text("many")
    callback = TrackerCallback([jsonl.sink()], upload_checkpoints=True)
    sweep(lambda config: {"checkpoint_path": str(own)}, callback)

    assert jsonl.only_run().values("checkpoint_path") == [str(own)]
    assert not [name for name in jsonl.files(jsonl.only_run()) if "weights" in name]
    assert ["checkpoint_path in a result is not uploaded" in w for w in warnings_shown()] == [True]
