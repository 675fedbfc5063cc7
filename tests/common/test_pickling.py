import pickle
import pickletools
import sys
from pathlib import Path

import pytest

import ray_trackers
from ray_trackers import Text, Tracker, TrackerCallback, sinks
from ray_trackers.common import pickling
from ray_trackers.runs.settings import Settings
from tests.ray_train.training import HAS_TRAIN_V2
from tests.support.processes import run_python
from tests.support.trackers import Jsonl

FIXTURES = Path(__file__).parents[1] / "fixtures"


def modules_in(data):
    texts = (text for _, text, _ in pickletools.genops(data) if isinstance(text, str))
    return {text for text in texts if text.startswith("ray_trackers")}


class Mine(sinks.JsonlSink):
    pass


def test_a_pickle_names_one_function_of_ours():
    every_sink = [
        sinks.JsonlSink(),
        sinks.TensorBoardSink(),
        sinks.WandbSink("p", api_key="k" * 40),
    ]
    stored = [
        TrackerCallback([*every_sink, sinks.MLflowSink("http://me:pass@host")], excludes=["x"]),
        ray_trackers.MLflowLoggerCallback("http://host"),
        *([ray_trackers.TrainCallback(every_sink)] if HAS_TRAIN_V2 else []),
        Text("a"),
    ]
    assert modules_in(data := pickle.dumps(stored)) == {"ray_trackers.common.pickling"}
    assert [(type(each), repr(each)) for each in pickle.loads(data)] == [
        (type(each), repr(each)) for each in stored
    ]
    assert type(pickle.loads(pickle.dumps(Mine()))) is Mine


def test_each_stored_class_is_where_the_table_says():
    assert all(issubclass(pickling.find(name), pickling.Stored) for name in pickling.HOMES)


@pytest.mark.parametrize("name", ["own-sink-v1.pkl", "pickles-v2.pkl"])
def test_every_module_that_a_release_named_can_be_imported(name):
    modules = modules_in((FIXTURES / name).read_bytes())
    assert modules & {"ray_trackers.sinks.base", "ray_trackers.tune.driver.settings"}
    run_python(f"import {', '.join(modules)}")


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="they hold Python 3.11's bytecode")
def test_what_releases_pickled_opens_and_logs(tmp_path):
    first = pickle.loads((FIXTURES / "own-sink-v1.pkl").read_bytes())
    stored = pickle.loads((FIXTURES / "pickles-v2.pkl").read_bytes())
    expected = Settings(goals={"loss": "min"}, register_model="m", capture_output=True)
    assert stored["tune"]._settings == stored["train"]._settings == expected
    assert type(stored["train"]) is ray_trackers.TrainCallback
    for name, sink in [("first", first["sink"]), ("last", stored["sink"])]:
        with Tracker(tmp_path / name, [sink, *stored["train"]._sinks]) as run:
            run.log({"loss": 0.5, "bad": 1, "text": stored["text"]})
        assert (tmp_path / name / "lines.txt").read_text() == "0.5\n"
        assert Jsonl.read(tmp_path / name).values("text") == ["a sample"]
