"""Configs, steps and goals as people pass them, through a `Tracker` and back."""

import dataclasses
import json
import shutil
from pathlib import Path

import pydantic
from omegaconf import OmegaConf

from ray_trackers import Tracker
from ray_trackers.compare import compare
from ray_trackers.sinks import JsonlSink
from tests.support.trackers import files_in

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Db(pydantic.BaseModel):
    port: int
    password: str


@dataclasses.dataclass
class Optimizer:
    lr: float


def test_configs_land_by_field_and_without_their_secrets(tmp_path, mlflow_sqlite, wandb_offline):
    config = {
        "db": Db(port=5432, password="hunter2"),
        "optimizer": Optimizer(lr=0.1),
        "hydra": OmegaConf.create({"entity": "???", "dbs": [{"password": "hunter2", "n": 1}]}),
        "repo": "https://hunter2@example.com/repo.git",
    }
    sinks = [mlflow_sqlite.sink(), wandb_offline.sink()]
    with Tracker(tmp_path / "run", sinks, config=config, excludes=["password"]) as run:
        run.log(config)
        run.set_tags(config)

    assert mlflow_sqlite.only_run().config == {
        "db/port": "5432",
        "optimizer/lr": "0.1",
        "hydra/entity": "???",
        "hydra/dbs": "[{'n': 1}]",
        "repo": "https://***@example.com/repo.git",
    }
    assert wandb_offline.only_run().config["optimizer"] == {"lr": 0.1}
    assert [name for name, data in files_in(tmp_path).items() if b"hunter2" in data] == []


def test_a_released_run_whose_config_was_one_string_continues(tmp_path, warnings_shown):
    directory = shutil.copytree(FIXTURES / "run-v1-dataclass", tmp_path / "run")
    with Tracker(directory, [JsonlSink()], config={"optimizer": Optimizer(lr=0.1)}) as run:
        run.log({"loss": 1})

    rows = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    assert [(row["step"], row["loss"]) for row in rows] == [(0, 2), (1, 1)]
    facts = json.loads((directory / "run.json").read_text())
    assert facts["config"] == {"optimizer": "Optimizer(lr=0.1)"}
    assert facts["config_changes"] == {"optimizer/lr": 0.1}
    assert warnings_shown() == []


def test_steps_with_a_fraction_stay_apart(
    tmp_path, jsonl, tensorboard, mlflow_sqlite, wandb_offline, warnings_shown
):
    points = [(0, 5), (0.25, 4), (0.5, 1), (0.75, 3), (1.0, 2), (2, 6)]
    sinks = [tracker.sink() for tracker in (jsonl, tensorboard, mlflow_sqlite, wandb_offline)]
    with Tracker(tmp_path / "run", sinks, goals={"loss": "min"}) as run:
        for step, loss in points[:-1]:
            run.log({"loss": loss}, step)
        run.log({"loss": 6})
        run.scope("batch").log({"loss": 7}, 3.0)

    for tracker in (jsonl, wandb_offline):
        assert tracker.only_run().series["loss"] == points
    for tracker in (tensorboard, mlflow_sqlite):
        landed = tracker.only_run()
        assert landed.series["loss"] == [(step * 1_000_000, loss) for step, loss in points]
        assert landed.values("step--exact") == [0.25, 0.5, 0.75, 1, 2]
        assert (landed.series["batch/loss"], landed.summary["best_step/loss"]) == ([(3, 7)], 0.5)
    assert ["counts in millionths" in warning for warning in warnings_shown()] == [True]

    metrics = compare(tmp_path / "run", jsonl.directory / "run", at="best").metrics
    assert {m.name: (m.base, m.base_step, m.experimental_step) for m in metrics} == {
        "loss": (1, 0.5, 0.5),
        "batch/loss": (7, 3, 3),
    }


def test_a_goal_that_is_never_logged_is_named(tmp_path, warnings_shown):
    with Tracker(tmp_path, [JsonlSink()], goals={"loss": "min"}) as run:
        run.scope("eval").log({"loss": 1, "accuracy": 1})

    [warning] = warnings_shown()
    assert warning.endswith("goal 'loss', so none is the best. The nearest key is 'eval/loss'.")


def test_a_token_that_was_read_from_a_file_works(tmp_path, mlflow_http, warnings_shown):
    with Tracker(tmp_path, [mlflow_http.sink(tracking_token="s3cret-token\n")]) as run:
        run.log({"loss": 1})

    assert (mlflow_http.only_run().values("loss"), warnings_shown()) == ([1], [])
    assert [name for name, data in files_in(tmp_path).items() if b"s3cret" in data] == []
