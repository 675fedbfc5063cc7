"""Which sinks and options a cluster-wide callback takes from its file, beside a script's own."""

import json
import math
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest

from ray_trackers import Image, MLflowLoggerCallback, Tracker, TrackerCallback, WandbLoggerCallback
from ray_trackers.common.secrets import redact
from ray_trackers.journal.lines import Journal
from ray_trackers.pipeline.client.connection import SupervisorConnection
from ray_trackers.recording.origin import find_origin
from ray_trackers.sinks import FatalError, JsonlSink, RunInfo, Sink, WandbSink
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.tune import callback as module
from ray_trackers.tune.run_frame import RunFrame
from tests.support.plain_sweeps import PlainSweep, Together
from tests.support.trackio_store import needs

SERVER = "http://127.0.0.1:9"
MLFLOW = f"sinks: {{mlflow: {{tracking_uri: '{SERVER}', experiment_name: all}}}}"
WANDB = "sinks: {wandb: {project: all, entity: team}}"


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    """Set up a cluster-wide callback after the script's. Return what its sweep would start with."""
    monkeypatch.setenv("RAY_TRACKERS_CONFIG", str(file := tmp_path / "trackers.yaml"))
    monkeypatch.setattr(SupervisorConnection, "expect", lambda kinds: None)
    started = []
    monkeypatch.setattr(TrackerCallback, "_start", lambda self, frame: started.append(self))

    def set_up(text, *own, objective=None):
        started.clear()
        if text is not None:
            file.write_text(text)
        frame = RunFrame(objective, callbacks=[*own, callback := TrackerCallback()])
        monkeypatch.setattr(module, "read_run_frame", lambda warn: frame)
        callback.setup()
        if not started:
            callback.log_trial_result(0, None, {})
            callback.on_experiment_end([])
            return None
        return SimpleNamespace(sinks=prepare_sinks(callback._sinks), settings=callback._settings)

    return set_up


def rays(tracker, *arguments, **options):
    from ray.air.integrations import mlflow, wandb

    classes = {"mlflow": mlflow.MLflowLoggerCallback, "wandb": wandb.WandbLoggerCallback}
    return classes[tracker](*arguments, **options)


def ours(tracker, *arguments, **options):
    classes = {"mlflow": MLflowLoggerCallback, "wandb": WandbLoggerCallback}
    return classes[tracker](*arguments, **options)


@pytest.mark.parametrize("whose", [ours, rays])
def test_a_destination_of_the_scripts_own_is_left_to_it(set_up, whose):
    assert not set_up(MLFLOW, whose("mlflow", f"{SERVER}/", experiment_name="all"))
    assert not set_up(MLFLOW.replace("all", "null"), whose("mlflow", SERVER, experiment_name="a"))
    assert set_up(MLFLOW, whose("mlflow", SERVER, experiment_name="mine"))
    assert set_up(MLFLOW, whose("mlflow", f"{SERVER}1", experiment_name="all"))
    assert not set_up(WANDB, whose("wandb", "all"))
    assert set_up(WANDB, whose("wandb", "all", entity="me"))
    assert set_up(WANDB, whose("wandb", "mine"))


def test_a_comet_project_of_rays_callback_is_left_to_it(set_up):
    needs("comet_ml")
    from ray.air.integrations.comet import CometLoggerCallback

    text = "sinks: {comet: {project_name: all, workspace: team, api_key: the-clusters-key}}"
    assert not set_up(text, CometLoggerCallback(project_name="all", api_key="the-scripts-key"))
    assert set_up(text, CometLoggerCallback(project_name="mine", api_key="the-scripts-key"))


@pytest.mark.parametrize("whose", [ours, rays])
def test_what_a_script_hides_stays_hidden(set_up, whose):
    found = set_up("sinks: [jsonl]\nexcludes: [a]", whose("wandb", "p", excludes=["password"]))
    assert found.settings.excludes == ["a", "password"]


def test_the_other_sinks_go_on(set_up, warnings_shown):
    text = "sinks: {jsonl: , wandb: {project: a/b}, tensorboard: }"
    [sink] = set_up(text, TrackerCallback([JsonlSink()])).sinks
    assert sink.kind == "tensorboard"
    [warning] = warnings_shown()
    assert "without the wandb sink of RAY_TRACKERS_CONFIG" in warning


class Revoked(Sink):
    def write(self, records):
        raise FatalError("the key was revoked")


@pytest.mark.parametrize("script_has_the_url", [False, True])
def test_alerts_and_stop_on_nan_work_once_with_no_sink_left(
    tmp_path, monkeypatch, jsonl, receiver, script_has_the_url
):
    (file := tmp_path / "trackers.yaml").write_text(f"""
sinks: {{jsonl: {{directory: '{jsonl.directory}'}}}}
alerts: ['{receiver.url}']
stop_on_nan: true
upload_checkpoints: true
""")
    monkeypatch.setenv("RAY_TRACKERS_CONFIG", str(file))
    own = TrackerCallback([jsonl.sink(), Revoked()], alerts=[receiver.url] * script_has_the_url)
    sweep = PlainSweep(tmp_path / "sweep", Together(own, TrackerCallback()), ("loss", "min"))
    trial = sweep.start(sweep.add("diverged"))
    sweep.report(trial, {"loss": math.nan, "sample": Image(numpy.zeros((8, 8, 3)))}, "weights")
    assert trial.stopping_criterion == {"training_iteration": 0}
    receiver.wait_for("delivery has stopped")
    sweep.end(trial)
    sweep.finish()

    receiver.wait_for("finished")
    assert sorted(title for title in receiver.titles if "more like this" not in title) == [
        "Sweep sweep finished",
        "Sweep sweep: delivery has stopped",
        "Trial diverged: loss is NaN at step 1",
    ]
    assert len(jsonl.only_run().values("sample")) == 1
    cluster = Journal.of(Path(trial.path), "cluster").directory
    assert not [*cluster.glob("media/*"), *cluster.glob("snapshots/*")]


def test_w_and_bs_link_names_the_id_of_a_cluster_wide_run():
    sink = WandbSink("all", entity="team")
    sink.app_url = "http://127.0.0.1:9"
    info = RunInfo(key="k", id="5cd6b_00000", name="trial", started=0, cluster_wide=True)
    assert sink.links(info, {}, "").run_url.endswith("/team/all/runs/5cd6b_00000-cluster")


def test_of_two_cluster_wide_callbacks_the_first_logs(set_up):
    assert not set_up("sinks: [jsonl]", pickle.loads(pickle.dumps(TrackerCallback())))


def test_a_scripts_experiment_id_does_not_divert_the_clusters_runs(set_up, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    assert set_up(MLFLOW).sinks[0].describe() == f"mlflow {SERVER} (all)"


def test_a_job_that_lacks_apprise_is_tracked_without_alerts(set_up, warnings_shown, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    urls = [f"json://127.0.0.1:9/hook{number}Token42" for number in range(2)]
    job = set_up(f"sinks: [jsonl]\nalerts: {urls}\nstop_on_nan: true")
    assert (len(job.sinks), job.settings.alerts, job.settings.stop_on_nan) == (1, None, True)
    assert ["ray_trackers[alerts]" in warning for warning in warnings_shown()] == [True]
    assert "Token42" not in redact(" ".join(urls))


def test_a_job_with_no_metric_is_tracked_without_a_best_checkpoint(set_up, warnings_shown):
    text = "sinks: [jsonl]\nupload_checkpoints: best"
    assert set_up(text, objective=("loss", "min")).settings.upload_checkpoints == "best"
    assert set_up(text).settings.upload_checkpoints is None
    assert ["no metric" in warning for warning in warnings_shown()] == [True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "trackers.yaml"),
        ("", "trackers.yaml: is empty"),
        ("sinks: [jsonl", "is not valid YAML"),
        ("sinks: [jsonl]\nexclude: [a]", "line 2: unknown key 'exclude'"),
        ("sinks: {jsonl: {directory: '${UNSET}'}}", "UNSET is not set"),
    ],
)
def test_a_broken_file_costs_the_tracking_alone(set_up, warnings_shown, text, cause):
    assert not set_up(text)
    [warning] = warnings_shown()
    assert "the job goes on without the tracking of RAY_TRACKERS_CONFIG" in warning
    assert cause in warning


def test_options_without_sinks_are_still_a_mistake():
    with pytest.raises(ValueError, match="sinks is empty"):
        TrackerCallback(goals={"loss": "min"})


def submit(monkeypatch, name):
    config = {"runtime_env": {"env_vars": {"KEY": "s3"}}, "metadata": {"job_submission_id": name}}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(config))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--config a.yaml --config=a.yaml -v", "--config a.yaml --config=a.yaml -v"),
        ("--token s3 --db=pg://me:s3@host s3", "--token *** --db=*** ***"),
        ("-ps3 -p s3 -m s3 --key a=s3", "*** -p *** -m *** --key ***"),
        ("+db.login=s3 czM= czMx== {'a':'s3'}", "+db.login=*** *** *** ***"),
    ],
)
def test_an_entry_point_keeps_no_value_of_the_command_line(monkeypatch, given, kept):
    submit(monkeypatch, "nightly")
    open("a.yaml", "w").close()
    monkeypatch.setattr(sys, "argv", ["/lib/team/train.py", *given.split()])
    monkeypatch.setattr(sys, "orig_argv", ["/bin/python", "-m", "team.train", *given.split()])
    assert find_origin()["ray_job/entrypoint"] == f"python -m team.train {kept}"


def test_a_run_that_goes_on_names_its_latest_job(tmp_path, jsonl, monkeypatch):
    for name in ("first", "second"):
        submit(monkeypatch, name)
        Tracker(tmp_path / "run", [jsonl.sink()], excludes=["entrypoint"]).close()
    tags = jsonl.only_run().tags
    assert (tags["ray_job/submission_id"], "ray_job/entrypoint" in tags) == ("second", False)
