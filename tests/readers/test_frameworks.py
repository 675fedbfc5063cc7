"""The logs of Lightning and Transformers, which `fixtures/make.py` made with those libraries."""

import argparse
import collections
import dataclasses
import json
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
import yaml

from ray_trackers.compare import CompareError, ConfigDiff, compare
from ray_trackers.readers.errors import ReadError
from ray_trackers.readers.hparams import read_hparams
from tests.support.run_files import base_values, by_name, write, write_json

FIXTURES = Path(__file__).parent / "fixtures"
LIGHTNING = FIXTURES / "lightning_logs"
TRANSFORMERS = FIXTURES / "transformers"
TABLE = (LIGHTNING / "version_0" / "metrics.csv").read_text()
VAL_LOSS = ((3, 4.383554458618164), (7, 2.9606850147247314), (11, 1.9211416244506836))
EVAL_LOSS = ((4, 1.5106890201568604), (8, 1.4932940006256104))


@pytest.mark.parametrize("part", ["", "metrics.csv"])
def test_lightnings_sparse_rows_give_each_metric_its_own_steps(part):
    comparison = compare(LIGHTNING / "version_0" / part, LIGHTNING / "version_1" / part)
    metrics = by_name(comparison.metrics)
    assert (metrics["val_loss"].base_curve, metrics["val_loss"].axis) == (VAL_LOSS, "step")
    assert (metrics["test_loss"].base_step, metrics["lr-Adam"].experimental) == (12, 0.5)
    assert comparison.config == [ConfigDiff("lr", 0.1, 0.5)]
    assert (comparison.base.kind, comparison.notes) == ("lightning", [])


def test_lightnings_versions_are_a_sweep():
    best = compare(LIGHTNING, LIGHTNING, metric="lr-Adam", mode="max").base
    assert best.path == LIGHTNING / "version_1"


@pytest.mark.parametrize(
    "text",
    [
        TABLE.replace(",", ";").replace(".", ","),
        "Second try\n\n" + TABLE.replace(",step,", ",Step,"),
        TABLE.replace("val_loss", "Val Loss").replace("epoch,", "EPOCH,", 1),
        TABLE.replace("\n", "\n-,-,-,-,-,-,-\n", 1),
    ],
)
def test_lightnings_table_from_a_spreadsheet_gives_the_same_curves(tmp_path, text):
    comparison = compare(LIGHTNING / "version_0", write(tmp_path / "metrics.csv", text))
    assert len(comparison.metrics) == 6
    assert all(row.base_curve == row.experimental_curve for row in comparison.metrics)
    assert by_name(comparison.metrics)["val_loss"].experimental_curve == VAL_LOSS


def test_a_second_trainer_that_tests_at_step_0_is_no_restart(tmp_path):
    path = write(tmp_path / "metrics.csv", "epoch,step,loss,test\n0,4,2,\n1,9,1,\n0,0,,3\n")
    comparison = compare(path, path)
    assert (base_values(comparison), comparison.notes) == ({"epoch": 1, "loss": 1, "test": 3}, [])


def test_a_table_without_steps_beside_hparams_is_refused(tmp_path):
    write(tmp_path / "metrics.csv", "epoch,loss\n0,2\n")
    write(tmp_path / "hparams.yaml", "{}\n")
    with pytest.raises(CompareError, match="has no column named step, only epoch, loss"):
        compare(tmp_path, tmp_path)


def test_lightnings_python_tags_are_read_as_data():
    assert read_hparams(LIGHTNING / "version_0" / "hparams.yaml") == {
        "activation": "torch.nn.modules.activation.ReLU",
        "betas": [0.9, 0.99],
        "data": "data/lines",
        "lr": 0.1,
        "options": {"depth": 2},
    }


@dataclasses.dataclass
class Optimizer:
    lr: float


class Guarded:
    def __init__(self):
        self._secret = "hunter2"


class Attributes(dict):
    pass


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.float64(0.25), 0.25),
        (np.int32(7), 7),
        (Optimizer(0.1), {"lr": 0.1}),
        (argparse.Namespace(sizes=(1, 2)), {"sizes": [1, 2]}),
        (types.SimpleNamespace(a=1), {"a": 1}),
        (Attributes(_a=1), {"_a": 1}),
        (argparse.Namespace(_target_="Adam", lr=1, _cache=2), {"_target_": "Adam", "lr": 1}),
        (collections.OrderedDict(a=1), {"a": 1}),
        ({"b", "a"}, ["a", "b"]),
        ({1: None}, {"1": None}),
        (range(3), "builtins.range(0, 3, 1)"),
        (Guarded(), f"{__name__}.Guarded"),
        (np.zeros(3), np.zeros(3).__reduce__()[0].__module__ + "._reconstruct"),
    ],
)
def test_what_pyyaml_dumps_comes_back_as_data(tmp_path, value, expected):
    assert read_hparams(write(tmp_path / "h.yaml", yaml.dump({"v": value}))) == {"v": expected}


def test_hparams_run_no_code(tmp_path):
    made = tmp_path / "made"
    path = write(tmp_path / "h.yaml", f"a: !!python/object/apply:os.mkdir ['{made}']\nlr: 1e-3\n")
    assert read_hparams(path) == {"a": f"os.mkdir('{made}')", "lr": 0.001}
    assert not made.exists()


def test_an_object_that_holds_itself_ends(tmp_path):
    path = write(tmp_path / "h.yaml", "a: &a !!python/object:m.Node {next: *a}\n")
    assert read_hparams(path) == {"a": {"next": "m.Node"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- 1\n", ": expected lines of the form"),
        ("a: 1\nb: [\n", ", line 3: is not valid YAML"),
        ("a: 1\nb: !!int many\n", ", line 2: is no valid int"),
        (
            "a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            ": holds more than 50,000 values",
        ),
    ],
)
def test_bad_hparams_name_the_cause(tmp_path, text, cause):
    with pytest.raises(ReadError, match=f"h.yaml{cause}"):
        read_hparams(write(tmp_path / "h.yaml", text))


@pytest.mark.parametrize("part", ["", "trainer_state.json", "checkpoint-8"])
def test_a_trainers_state_gives_its_history(part):
    comparison = compare(TRANSFORMERS / "checkpoint-4", TRANSFORMERS / part)
    loss = by_name(comparison.metrics)["eval_loss"]
    assert (loss.base_curve, loss.experimental_curve) == (EVAL_LOSS[:1], EVAL_LOSS)
    assert (loss.verdict, comparison.experimental.kind) == ("better", "transformers")


@pytest.mark.parametrize("has_stale_state", [False, True])
def test_an_output_directory_is_one_run_that_ends_at_its_last_checkpoint(tmp_path, has_stale_state):
    shutil.copytree(TRANSFORMERS / "checkpoint-4", tmp_path / "checkpoint-4")
    shutil.copytree(TRANSFORMERS / "checkpoint-8", tmp_path / "checkpoint-10")
    if has_stale_state:
        shutil.copy(tmp_path / "checkpoint-4" / "trainer_state.json", tmp_path)
    comparison = compare(tmp_path, TRANSFORMERS / "checkpoint-4")
    assert (by_name(comparison.metrics)["eval_loss"].base_curve, comparison.notes) == (
        EVAL_LOSS,
        [],
    )
    assert ConfigDiff("model/n_layer", 1, None, "base") in comparison.config


def test_a_damaged_state_names_the_cause(tmp_path):
    state = json.loads((TRANSFORMERS / "checkpoint-4" / "trainer_state.json").read_text())
    state["log_history"].append({"loss": 9})
    path = write_json(tmp_path / "trainer_state.json", state)
    [note] = compare(path, path).notes
    assert "left out entry 4 of log_history" in note
    with pytest.raises(CompareError, match="has no list named log_history"):
        compare(write_json(path, {"epoch": 1}), path)
