"""What `TrainCallback` does with no cluster."""

import inspect
import os
import pickle
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
import ray.train
from ray import cloudpickle

import ray_trackers
from ray_trackers import TrackerCallback, TrainCallback
from ray_trackers.ray_train import hooks, trial_reports
from ray_trackers.ray_train.handover import HandoverServer
from ray_trackers.runs.cluster_config import live_place_of
from ray_trackers.runs.settings import Settings
from ray_trackers.sinks import JsonlSink, MLflowSink, WandbSink
from ray_trackers.sinks.destinations import prepare_sinks
from tests.ray_train.training import HAS_TRAIN_V2
from tests.support.processes import wait_until
from tests.support.trackers import WANDB_KEY

needs_v2 = pytest.mark.skipif(not HAS_TRAIN_V2, reason="needs Train v2")


def test_an_older_ray_is_told_which_version_it_needs(monkeypatch):
    if HAS_TRAIN_V2:
        monkeypatch.setattr(ray, "__version__", "2.9.3")
    with pytest.raises(ImportError, match=rf"Ray 2\.51 or later, .* Ray {ray.__version__}"):
        TrainCallback([JsonlSink()])


@needs_v2
def test_train_v1_is_told_which_variable_to_unset(monkeypatch):
    monkeypatch.delattr(ray.train, "UserCallback")  # As RAY_TRAIN_V2_ENABLED=0 leaves it.
    with pytest.raises(ImportError, match="RAY_TRAIN_V2_ENABLED"):
        TrainCallback([JsonlSink()])


@needs_v2
def test_a_ray_that_has_renamed_a_hook_or_a_state_is_named(monkeypatch, warnings_shown):
    from ray.train.v2._internal.execution import callback
    from ray.train.v2._internal.execution.controller import state

    assert hooks.missing_names() == []
    monkeypatch.setattr(hooks.warn, "_seen", set())
    monkeypatch.delattr(callback.ReportCallback, "after_report")
    monkeypatch.delattr(state, "AbortedState")
    TrainCallback([JsonlSink()])
    [warning] = warnings_shown()
    assert (
        f"logging of reports and account of failures and Ctrl-C is off: ray {ray.__version__}"
        in warning
    )


@needs_v2
def test_a_ray_that_has_renamed_a_local_variable_can_still_pickle_it():
    def _initialize_and_run_controller(self, **renamed):
        return pickle.loads(pickle.dumps(TrainCallback([JsonlSink()])))

    assert repr(_initialize_and_run_controller(None)) == "TrainCallback([<JsonlSink: jsonl>])"


@needs_v2
def test_it_takes_every_option_of_the_tune_callback(tmp_path):
    ours, tunes = (inspect.signature(each) for each in (TrainCallback, TrackerCallback))
    assert ours == tunes
    assert ours.parameters["max_processes"].default == 80
    with pytest.raises(ValueError, match="best"):
        TrainCallback([JsonlSink()], upload_checkpoints="bets")
    (file := tmp_path / "trackers.yaml").write_text("sinks: [jsonl]\nstep_key: epoch\n")
    assert repr(ray_trackers.TrainCallback.from_yaml(file)).startswith("TrainCallback([<Jsonl")


@needs_v2
def test_no_pickle_holds_a_secret_and_a_copy_is_still_a_callback():
    sinks = [WandbSink("p", api_key=WANDB_KEY), MLflowSink("http://me:hunter22@localhost")]
    data = cloudpickle.dumps(ray.train.RunConfig(callbacks=[TrainCallback(sinks)]))
    assert (WANDB_KEY.encode() in data, b"hunter22" in data) == (False, False)
    assert [type(each) for each in pickle.loads(data).callbacks] == [TrainCallback]


def test_a_sink_is_left_to_the_trials_run_only_where_nothing_is_lost(monkeypatch):
    def stays(clusters, sink, **options):
        endpoint = SimpleNamespace(destinations=[live_place_of(*prepare_sinks([clusters]))])
        monkeypatch.setattr(trial_reports, "_endpoints", lambda: [endpoint])
        return trial_reports.beside_trials_run([sink], Settings(**options)) == [sink]

    def mlflow(experiment=None, **options):
        return MLflowSink("http://127.0.0.1:9", experiment_name=experiment, **options)

    assert not stays(mlflow("all"), mlflow("all"), excludes=["password"], goals={"loss": "min"})
    assert not stays(mlflow("all"), mlflow())
    assert stays(mlflow(), mlflow("mine"))
    assert stays(mlflow("all"), mlflow("mine"))
    assert stays(mlflow(), JsonlSink())
    assert stays(mlflow(), mlflow(), upload_checkpoints="last")
    assert stays(mlflow(), mlflow(save_artifact=True))
    assert stays(WandbSink("all", mode="disabled"), WandbSink("all", mode="offline"))


@needs_v2
def test_no_hook_raises_whatever_ray_passes(warnings_shown, monkeypatch):
    monkeypatch.setattr(hooks.warn, "_seen", set())
    callback = TrainCallback([JsonlSink()])
    for hook in [name for name in vars(hooks.Hooks) if name.startswith("after_")]:
        assert getattr(callback, hook)(None, an_argument_of_a_later_ray=1) is None
    assert ["the training goes on" in text for text in warnings_shown()] == [True] * 6


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_secrets_are_handed_over_once_and_only_for_the_ticket(monkeypatch, warnings_shown):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "set late")
    address = HandoverServer([WandbSink("p", api_key=WANDB_KEY, mode="online")]).address
    assert not [word for word in (WANDB_KEY, "set late") if word.encode() in pickle.dumps(address)]
    monkeypatch.delenv("MLFLOW_TRACKING_PASSWORD")

    with pytest.raises(ValueError, match="no W&B API key"):
        replace(address, password=bytes(32)).collect()
    assert "cluster's own environment" in warnings_shown()[0]

    handover = address.collect()
    assert (handover.sinks[0].key.value, "HOME" in handover.environment) == (WANDB_KEY, False)
    with handover.variables_set():
        assert os.environ["MLFLOW_TRACKING_PASSWORD"] == "set late"
    assert "MLFLOW_TRACKING_PASSWORD" not in os.environ
    wait_until(lambda: not is_listening(address.port))


def test_a_controller_that_cannot_collect_takes_the_clusters_login(monkeypatch):
    offer = HandoverServer([WandbSink("p", api_key=WANDB_KEY, mode="online")])
    offer.withdraw()
    wait_until(lambda: not is_listening(offer.address.port))
    monkeypatch.setenv("WANDB_API_KEY", "c" * 40)
    assert offer.address.collect().sinks[0].key.value == "c" * 40
