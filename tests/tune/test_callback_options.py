import codecs
import os
import pickle
from pathlib import Path

import pytest

from ray_trackers import MLflowLoggerCallback, TrackerCallback, WandbLoggerCallback
from ray_trackers.common import limits
from ray_trackers.sinks import TensorBoardSink
from tests.support.processes import supervisors, wait_until

YAML = """\
sinks:
  mlflow:
    tracking_uri: ${STORE}
    experiment_name: 1.10
  wandb: {project: "é-${MISSING:-default}", tags: [no, 2024]}
  jsonl:
excludes: [db/password]
max_processes: ${PROCESSES}
"""


def described(callback):
    return [sink.options() for sink in callback._sinks], callback._settings


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("STORE", "http://host")
    monkeypatch.setenv("PROCESSES", "3")

    def load(content):
        (tmp_path / "t.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return TrackerCallback.from_yaml(tmp_path / "t.yaml")

    return load


def test_yaml_with_variables_and_names_that_look_like_numbers(load):
    (mlflow, wandb, jsonl), settings = described(load(YAML))
    assert (mlflow["tracking_uri"], mlflow["experiment_name"]) == ("http://host", "1.10")
    assert (wandb["project"], wandb["tags"]) == ("é-default", ["no", "2024"])
    assert (jsonl, settings.max_processes, settings.excludes) == (
        {"directory": None},
        3,
        ["db/password"],
    )


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + YAML.encode(),
        YAML.replace("\n", "\r\n\r\n").encode("utf-16"),
        YAML.replace("  ", "\xa0\xa0").encode("cp1252"),
        YAML.replace("  ", "\t").encode(),
        f"```yaml\n{YAML}\n```\n".encode(),
    ],
)
def test_yaml_as_people_save_it(load, saved):
    assert described(load(saved)) == described(load(YAML))


def test_yaml_sinks_as_a_list(load):
    options, _ = described(load("sinks:\n- jsonl\n- jsonl: {directory: /elsewhere}"))
    assert options == [{"directory": None}, {"directory": "/elsewhere"}]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("excludes", "exclude", "line 7: unknown key 'exclude'. Did you mean 'excludes'"),
        ("experiment_name", "experiment", "line 4: .* Did you mean 'experiment_name'"),
        ("mlflow", "mlfow", "line 2: unknown sink 'mlfow'. Did you mean 'mlflow'"),
        ("project", "projet", "line 5: .* Did you mean 'project'"),
        ("${STORE}", "${NOWHERE}", "line 3: the environment variable NOWHERE is not set"),
        ("${PROCESSES}", "many", "line 8: max_processes must be a number"),
        ("  jsonl:", "  mlflow:", "line 6: the key 'mlflow' is given twice"),
        ("  jsonl:", "\tjsonl:", "line 6: is not valid YAML .it has a tab where"),
        ("1.10", "!!python/object/apply:os.getcwd []", "line 4"),
        (YAML, "", "is empty"),
        (YAML, "sinks:", "at least one sink"),
    ],
)
def test_a_mistake_in_yaml_is_named_with_its_line(load, old, new, complaint):
    with pytest.raises(ValueError, match=rf"t\.yaml.*{complaint}"):
        load(YAML.replace(old, new))


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: WandbLoggerCallback("p", goal={}), "Did you mean 'goals'"),
        (lambda: MLflowLoggerCallback(experiment="e"), "Did you mean 'experiment_name'"),
        (lambda: MLflowLoggerCallback(upload_checkpoints="latest"), "Did you mean 'last'"),
    ],
)
def test_a_mistake_in_an_argument_is_named(build, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        build()


def test_save_checkpoints_is_deprecated_as_in_ray():
    with pytest.warns(DeprecationWarning, match="upload_checkpoints"):
        callback = WandbLoggerCallback("p", save_checkpoints=True)
    assert (callback.project, described(callback)[1].upload_checkpoints) == ("p", "all")


@pytest.mark.own_supervisor
def test_a_callback_that_is_never_used_leaves_no_process(monkeypatch):
    monkeypatch.setattr(limits, "HEAD_START_SECONDS", 1.0)
    before = set(supervisors(os.getpid()))
    TrackerCallback([TensorBoardSink()])
    [started] = set(wait_until(lambda: set(supervisors(os.getpid())) - before))
    wait_until(lambda: not started.is_running(), timeout=10)


def test_callbacks_that_the_first_release_pickled_still_open():
    stored = Path(__file__).parents[1] / "fixtures" / "callbacks-v1.pkl"
    wandb, mlflow, tensorboard, jsonl = pickle.loads(stored.read_bytes())
    assert described(wandb) == described(
        WandbLoggerCallback(
            "p",
            excludes=["x"],
            upload_checkpoints=True,
            tags=["t"],
            mode="offline",
            max_processes=16,
        )
    )
    assert described(mlflow) == described(
        MLflowLoggerCallback(
            "http://127.0.0.1:9", parent_run=True, goals={"loss": "min"}, max_processes=16
        )
    )
    for callback in (wandb, mlflow, tensorboard, jsonl):
        callback.setup()
        callback.on_experiment_end(trials=[])
