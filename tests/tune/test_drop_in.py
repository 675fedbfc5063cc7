"""Our callbacks in place of Ray's."""

import inspect
import json
import os
import sys
import textwrap
import threading

import numpy as np
import pytest
from ray import tune
from ray.air._internal import usage
from ray.air.integrations import comet as ray_comet
from ray.air.integrations import mlflow as ray_mlflow
from ray.air.integrations import wandb as ray_wandb

from ray_trackers import (
    CometLoggerCallback,
    JsonlLoggerCallback,
    MLflowLoggerCallback,
    TensorBoardLoggerCallback,
    TrackioLoggerCallback,
    WandbLoggerCallback,
)
from tests.support import trackers
from tests.support.cluster import ON_ONE_ACTOR, report, restored_step, trial_session
from tests.support.comet_runs import CometOffline
from tests.support.processes import run_file
from tests.support.trackers import WANDB_KEY
from tests.support.trackio_store import needs

SPACE = {"lr": tune.grid_search([0.1, 0.2]), "net": {"layers": [8, 8], "name": "mlp"}}


def train(config):
    for step in range(3):
        report({"loss": config["lr"] * step, "eval": {"score": np.float32(step)}})


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (WandbLoggerCallback, ray_wandb.WandbLoggerCallback),
        (MLflowLoggerCallback, ray_mlflow.MLflowLoggerCallback),
        (CometLoggerCallback, ray_comet.CometLoggerCallback),
    ],
)
def test_every_argument_keeps_its_name_place_and_default(ours, theirs):
    def described(cls):
        parameters = inspect.signature(cls).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters if p.kind is not p.VAR_KEYWORD]

    assert issubclass(ours, tune.logger.LoggerCallback)
    assert all(each in described(ours) for each in described(theirs))
    positional = [name for name, kind, _ in described(theirs) if kind.name != "KEYWORD_ONLY"]
    assert [name for name, *_ in described(ours)][: len(positional)] == positional


def test_mlflow_runs_match_those_of_rays_callback(sweep, mlflow_sqlite, monkeypatch):
    import mlflow

    theirs = trackers.MLflow(mlflow_sqlite.uri)
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Ray's callback changes it.
    callbacks = [
        cls(each.uri, experiment_name=each.experiment, tags={"team": "vision"})
        for cls, each in [
            (MLflowLoggerCallback, mlflow_sqlite),
            (ray_mlflow.MLflowLoggerCallback, theirs),
        ]
    ]
    try:
        sweep(train, *callbacks, config=SPACE, **ON_ONE_ACTOR)
    finally:
        mlflow.set_tracking_uri(None)

    assert len(theirs.runs()) == 2
    for run, expected in zip(mlflow_sqlite.runs(), theirs.runs(), strict=True):
        assert (run.name, run.status, run.config) == (expected.name, "finished", expected.config)
        assert (run.tags["trial_name"], run.tags["team"]) == (expected.name, "vision")
        assert run.tags.keys() >= {"mlflow.user", "mlflow.source.name"}
        routed = {"done", "pid", "trial_id", "config/lr"}
        assert run.series.keys() - {"attempt"} == expected.series.keys() - routed
        assert all(run.series[key] == expected.series[key] for key in ("loss", "eval/score"))


def test_wandb_runs_match_those_of_rays_callback(sweep, wandb_offline, tmp_path):
    theirs = trackers.WandbOffline(tmp_path / "theirs")
    theirs.directory.mkdir()
    ours = WandbLoggerCallback("tests", dir=str(wandb_offline.directory))
    rays = ray_wandb.WandbLoggerCallback("tests", dir=str(theirs.directory))
    sweep(train, ours, rays, config=SPACE, **ON_ONE_ACTOR)

    assert len(theirs.runs()) == 2
    for run, expected in zip(wandb_offline.runs(), theirs.runs(), strict=True):
        for fact in ("id", "name", "group", "project", "exit_code"):
            assert getattr(run.raw, fact) == getattr(expected.raw, fact)
        assert run.config.keys() >= expected.config.keys()
        assert all(run.config[key] == expected.config[key] for key in ("lr", "net", "trial_id"))
        assert run.series.keys() - {"attempt"} == expected.series.keys() - {"checkpoint_dir_name"}
        assert all(run.series[k] == expected.series[k] for k in ("loss", "eval/score", "_step"))


@pytest.mark.slow
@pytest.mark.shares_cluster
def test_comet_experiments_match_those_of_rays_callback(sweep, tmp_path, trackio_local):
    def retried(config):
        start = restored_step()
        for step in range(start, 3):
            episodes = {"hist_stats": {"episode_reward": [1, 2, step]}}
            result = {
                "loss": step,
                "eval": {"score": 0.5},
                "timesteps_total": 99 * step,
                **episodes,
            }
            report(result, None if step else 1)
            if (config["lr"], start, step) == (0.2, 0, 1):
                raise ValueError("once")

    needs("comet_ml")
    ours, theirs = CometOffline(tmp_path / "ours"), CometOffline(tmp_path / "theirs")
    options = {
        "project_name": "p",
        "log_code": False,
        "log_env_details": False,
        "parse_args": False,
    }
    callbacks = [
        CometLoggerCallback(False, ["a"], True, offline_directory=ours.directory, **options),
        ray_comet.CometLoggerCallback(
            False, ["a"], offline_directory=str(theirs.directory), **options
        ),
        TrackioLoggerCallback(trackio_local.project, directory=trackio_local.directory),
    ]
    sweep(retried, *callbacks, config=SPACE, max_failures=1, **ON_ONE_ACTOR)

    assert [len(run.series["loss"]) for run in theirs.runs()] == [3, 4]
    for run, expected, in_trackio in zip(
        ours.runs(), theirs.runs(), trackio_local.runs(), strict=True
    ):
        for fact in ("project_name", "tags"):
            assert run.facts[fact] == expected.facts[fact]
        assert (run.status, run.system.keys()) == ("finished", expected.system.keys())
        assert run.others.items() >= expected.others.items()
        assert run.params == {k: v for k, v in expected.params.items() if k != "curr_step"}
        # The SDK adds "process duration" at the end, unless it runs under pytest.
        assert run.series.keys() - {"attempt", "process duration"} == expected.series.keys()
        assert all(run.series[key] == expected.series[key] for key in expected.series)
        curves = [
            [(name, step, json.loads(curve)) for name, step, curve in each.of_type("curve")]
            for each in (run, expected)
        ]
        assert curves[0] == curves[1] != []
        assert b"1" in ours.files(run).values()
        assert (in_trackio.name, in_trackio.status) == (run.others["Name"], "finished")
        assert in_trackio.values("loss") == [value for _, value in run.series["loss"]]


def test_awkward_names_and_values_abort_nothing(sweep, mlflow_sqlite, warnings_shown):
    def awkward(config):
        for step in range(2):
            report({"acc@5": step, "loss (val)": 2, "fn": lambda: 0, "ok": "0.5"})

    callback = MLflowLoggerCallback(mlflow_sqlite.uri, experiment_name=mlflow_sqlite.experiment)
    config = {"lr (head)": 1, "callbacks": "x"}
    sweep(awkward, callback, config=config, num_samples=2, **ON_ONE_ACTOR)

    first, second = mlflow_sqlite.runs()
    [accuracy] = [key for key in first.series if key.startswith("acc_5")]
    assert first.values(accuracy) == second.values(accuracy) == [0, 1]
    assert first.values("ok") == [0.5, 0.5]
    assert [key[:10] for key in first.config] == ["lr _head_-"]
    assert first.tags["fn"].endswith("<lambda>")
    assert sum("'acc@5'" in warning for warning in warnings_shown()) == 1


def test_a_failed_trial_is_failed_with_its_traceback(sweep, mlflow_http, wandb_online):
    class Fails(tune.Trainable):
        def setup(self, config):
            if config["when"] == "setup":
                raise RuntimeError("no GPU")

        def step(self):
            if self.iteration:
                raise RuntimeError("no GPU")
            return {"loss": 1}

    sweep(
        Fails,
        MLflowLoggerCallback(mlflow_http.uri, experiment_name=mlflow_http.experiment),
        WandbLoggerCallback("tests", api_key=WANDB_KEY, **wandb_online.options),
        config={"when": tune.grid_search(["setup", "step"])},
        raise_on_failed_trial=False,
    )
    for tracker in (mlflow_http, wandb_online):
        runs = tracker.runs()
        assert [(run.status, run.values("loss")) for run in runs] == [
            ("failed", []),
            ("failed", [1]),
        ]
        assert all(b"RuntimeError: no GPU" in tracker.files(run)["error.txt"] for run in runs)


@pytest.mark.own_supervisor
def test_the_driver_is_left_as_it_was(sweep, mlflow_sqlite, wandb_offline, tmp_path):
    import mlflow
    import wandb

    mlflow.set_tracking_uri(mlflow_sqlite.uri)
    experiment = mlflow.create_experiment(mlflow_sqlite.experiment)
    try:
        with mlflow.start_run(experiment_id=experiment, run_name="a parent") as parent:
            own = wandb.init(project="own", dir=tmp_path, settings={"console": "off"})
            sweep(train, config={"lr": 1}, name="first")  # Tune sets variables of its own.
            before = dict(os.environ), os.getcwd()
            sweep(
                train,
                MLflowLoggerCallback(
                    experiment_name=mlflow_sqlite.experiment, parent_run=parent.info.run_id
                ),
                WandbLoggerCallback("tests", api_key=WANDB_KEY, dir=wandb_offline.directory),
                config=SPACE,
                **ON_ONE_ACTOR,
            )
            assert (dict(os.environ), os.getcwd()) == before
            assert not [
                t for t in threading.enumerate() if t.name == "ray_trackers" and not _ends(t)
            ]
            assert (mlflow.active_run().info.run_id, wandb.run) == (parent.info.run_id, own)
            own.log({"still": 1})
            own.finish()
    finally:
        wandb.teardown()
        mlflow.set_tracking_uri(None)
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow 2 leaves it set.
    _, *children = mlflow_sqlite.runs()
    assert [run.tags["mlflow.parentRunId"] for run in children] == [parent.info.run_id] * 2
    assert [run.status for run in wandb_offline.runs()] == ["finished"] * 2


def _ends(thread):
    thread.join(timeout=5)
    return not thread.is_alive()


def test_tuner_with_a_parent_run_that_records_the_best_trial(mlflow_sqlite, tmp_path):
    callbacks = [
        MLflowLoggerCallback(
            mlflow_sqlite.uri, experiment_name=mlflow_sqlite.experiment, parent_run=True
        ),
        TensorBoardLoggerCallback(tmp_path / "events", step_key="eval/score"),
        JsonlLoggerCallback(log_config=True, includes=["loss"]),
    ]
    results = tune.Tuner(
        train,
        param_space=SPACE,
        tune_config=tune.TuneConfig(metric="loss", mode="max", reuse_actors=True, **ON_ONE_ACTOR),
        run_config=trial_session().RunConfig(
            "a-sweep", str(tmp_path), callbacks=callbacks, verbose=0
        ),
    ).fit()

    best = results.get_best_result()
    parent, *children = mlflow_sqlite.runs()
    assert (parent.name, parent.status, parent.summary) == (
        "a-sweep",
        "finished",
        {"best/loss": 0.4},
    )
    assert parent.tags["best_trial_id"] == best.metrics["trial_id"]
    assert parent.tags["best_config/lr"] == "0.2"
    assert [run.tags["mlflow.parentRunId"] for run in children] == [parent.raw.info.run_id] * 2
    events = trackers.TensorBoard(tmp_path / "events").runs()[1]
    assert [step for step, _ in events.series["loss"]] == [0, 1, 2]
    assert (events.config["lr"], events.config["net/name"]) == (0.2, "mlp")
    lines = trackers.Jsonl.read(type(tmp_path)(best.path))
    assert set(lines.series) == {"loss", "config/lr", "attempt"}


def test_a_script_with_no_main_guard_and_a_sink_of_its_own(cluster, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent(f"""
            import ray, sys
            from ray import tune
            from ray_trackers import TrackerCallback
            from ray_trackers.sinks import Result, Sink

            print("started", flush=True)

            class Mine(Sink):
                def write(self, records):
                    with open({str(tmp_path / "mine.txt")!r}, "a") as file:
                        results = [each for each in records if isinstance(each, Result)]
                        file.writelines(str(each.values["x"]) for each in results)

            ray.init({cluster!r})
            callback = TrackerCallback([Mine()])
            for x in (1, 2):  # The same callback serves a second sweep.
                tune.run(lambda config: config, config={{"x": x}}, callbacks=[callback], verbose=0)
            print("SDKs:", [name for name in ("mlflow", "wandb") if name in sys.modules])
        """)
    )
    done = run_file(script, TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")  # One of them loads torch.
    assert done.stdout.count("started") == 1
    assert (tmp_path / "mine.txt").read_text() == "12"
    assert done.stderr.count("ray_trackers: Mine: 1 result of 1 run delivered") == 2
    assert "SDKs: []" in done.stdout  # Tune would import them, to count the callback.


def test_ray_still_counts_the_callbacks_of_others(sweep):
    sweep(train, JsonlLoggerCallback(), tune.Callback(), config={"lr": 1})
    recorded = inspect.getmodule(usage.record_extra_usage_tag)._recorded_extra_usage_tags
    assert recorded["air_callbacks"] == '{"CustomCallback": 1}'


def test_hooks_and_variables(sweep, wandb_online, tmp_path, monkeypatch, warnings_shown):
    (tmp_path / "site_hooks.py").write_text(
        textwrap.dedent(f"""
            import os
            def key(): return {WANDB_KEY!r}
            def locate(): os.environ.update(WANDB_PROJECT_NAME="hooked", WANDB_GROUP_NAME="group")
            def note(run):
                open({str(tmp_path / "seen")!r}, "a").write(type(run).__name__ + run.id)
                raise KeyError("oops")
        """)
    )
    monkeypatch.syspath_prepend(tmp_path)
    for variable in ("WANDB_PROJECT_NAME", "WANDB_GROUP_NAME"):
        monkeypatch.setenv(variable, "")
    monkeypatch.setenv("WANDB_SETUP_API_KEY_HOOK", "site_hooks.key")
    monkeypatch.setenv("WANDB_POPULATE_RUN_LOCATION_HOOK", "site_hooks.locate")
    monkeypatch.setenv("WANDB_PROCESS_RUN_INFO_HOOK", "site_hooks.note")
    sweep(
        train,
        WandbLoggerCallback(tags=["a"], job_type="tune", **wandb_online.options),
        config={"lr": 1},
    )
    del sys.modules["site_hooks"]

    run = wandb_online.only_run().raw
    assert (run.project, run.group, run.tags, run.job_type) == ("hooked", "group", ["a"], "tune")
    assert (tmp_path / "seen").read_text() == f"Run{run.id}"
    assert [text for text in warnings_shown() if "site_hooks.note" in text and "oops" in text]


def test_a_mistake_raises_before_any_trial_starts(sweep, tmp_path):
    with pytest.raises(ValueError, match="needs a project"):
        sweep(train, WandbLoggerCallback(), config=SPACE)
    with pytest.raises(ValueError, match="no W&B API key"):
        sweep(train, WandbLoggerCallback("tests", mode="online"), config=SPACE)
    assert not list(tmp_path.rglob("result.json"))


def test_disabled_mode_needs_no_key_and_writes_nothing(sweep, tmp_path, warnings_shown):
    def saves(config):
        report({"loss": 1}, checkpoint=1)

    sweep(saves, WandbLoggerCallback("tests", mode="disabled", upload_checkpoints=True))
    assert (warnings_shown(), list(tmp_path.rglob("*.wandb"))) == ([], [])
