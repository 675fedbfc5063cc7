import csv
import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ray_trackers import Audio, Histogram, Image, Table, Text, Video
from ray_trackers.events.media.recognition import capture
from tests.support.media_samples import FRAMES, PIXELS, SIGNAL


class Hostile:
    shape = (2, 2)

    def __array__(self, *args, **kwargs):
        raise RuntimeError("device lost")


BAD = {
    "no axis of 1, 3 or 4 channels": lambda: Image(np.zeros((5, 6, 7))),
    "needs 2 or 3 axes": lambda: Image([1, 2]),
    "empty": lambda: Image(np.zeros((0, 4, 3))),
    "not complex128 values": lambda: Image(np.zeros((2, 2), complex)),
    "cannot read missing.png": lambda: Image("missing.png"),
    "must be one of png": lambda: Image("drawing.eps"),
    "RuntimeError: device lost": lambda: Image(Hostile()),
    "sample_rate must be a positive number, not None": lambda: Audio(SIGNAL),
    "at most 8 channels": lambda: Audio(np.zeros((80, 100)), 8000),
    "fps must be a positive number, not 0": lambda: Video(FRAMES, fps=0),
    "frames differ in shape": lambda: Video([PIXELS, PIXELS[1:]]),
    "needs 3 or 4 axes": lambda: Video(np.zeros((2, 2))),
    "expected a string, not bytes": lambda: Text(b"x"),
    "every value is NaN": lambda: Histogram([np.nan]),
    "from 1 to 512": lambda: Histogram([1], bins=513),
    "row 1 has 1 cells for 2 columns": lambda: Table([[1, 2], [3]]),
    "columns differ in length": lambda: Table({"a": [1], "b": []}),
    "no column 'b'": lambda: Table({"a": [1]}, ["b"]),
    "each row must be a list": lambda: Table(["ab", "cd"]),
    "not one string": lambda: Table([[1, 2]], "ab"),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_data_is_reported_by_capture_and_not_by_the_constructor(cause):
    value = pickle.loads(pickle.dumps(BAD[cause]()))
    assert repr(value) == f"<bad {type(value).__name__}>"
    with pytest.raises(ValueError, match=cause):
        capture(value)


@pytest.mark.parametrize(
    "value",
    [[], (), ["a"], [1, "a"], [1, None], [True], [[1], [2]], [{}], {1}, b"x", object(), np.ndarray],
)
def test_other_values_are_not_media(value):
    assert capture(value) is None


@pytest.mark.parametrize("value", [np.array([]), np.array(["a", "b"]), [np.zeros(2), np.ones(2)]])
def test_other_arrays_are_not_media(value):
    assert capture(value) is None


def test_a_list_that_holds_itself_is_not_media():
    items = []
    items.append(items)
    assert capture(items) is None


def test_a_bad_item_loses_only_itself_and_is_noted():
    captured = capture([Image(PIXELS), Image("missing.png"), None, Image(PIXELS)])
    assert (captured.kind, captured.meta["count"]) == ("image", 2)
    first, second = captured.meta["notes"]
    assert "NoneType is not media" in first
    assert "missing.png" in second


@pytest.mark.parametrize("value", [[[1, Image(PIXELS)]], [{"n": 1, "sample": Text("a")}]])
def test_media_nested_too_deep_to_show_is_not_reduced_to_its_name(value):
    with pytest.raises(ValueError, match="needs a Table"):
        capture(value)


def test_a_list_of_only_bad_items_is_bad():
    with pytest.raises(ValueError, match=r"missing\.png"):
        capture([Image("missing.png")])


@pytest.mark.parametrize(
    ("shape", "wrap"),
    [
        ((300,), np.asarray),
        ((4, 4, 3), np.asarray),
        ((2, 2, 3, 4, 4), np.asarray),
        ((4, 4), lambda array: pd.DataFrame(array, copy=False)),
        ((4, 4), Image),
        ((4, 4), Table),
        ((40,), lambda array: Audio(array, 8000)),
    ],
)
def test_later_changes_do_not_reach_what_was_captured(shape, wrap):
    array = np.zeros(shape)
    captured = capture(wrap(array))
    array += 1
    assert captured.rendered() == capture(wrap(np.zeros(shape))).rendered()


def test_capturing_imports_no_heavy_library():
    script = """
import sys
import ray_trackers.events.flattening
assert "numpy" not in sys.modules
from ray_trackers.events.media.recognition import capture
from ray_trackers import Image, Table
for value in (Image([[0.5]]), Table([[1]]), [1, 2], object()):
    capture(value)
print({"PIL", "matplotlib", "pandas", "plotly", "ray", "torch", "wandb"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"set()\n"


def test_values_pass_through_rays_own_loggers(tmp_path):
    from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback
    from ray.tune.logger.logger import pretty_print
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    class Trial(SimpleNamespace):
        __hash__ = object.__hash__

    values = [Image(PIXELS), Audio(SIGNAL, 8), Video(FRAMES), Text("a"), Histogram([1]), Table([])]
    media = {type(value).__name__: value for value in values}
    result = {"training_iteration": 1, "loss": 0.5, "one": values[:1], "all": values, **media}
    trial = Trial(
        local_path=str(tmp_path),
        init_local_path=lambda: None,
        config={},
        evaluated_params={},
        checkpoint=None,
    )
    for logger in (JsonLoggerCallback(), CSVLoggerCallback(), TBXLoggerCallback()):
        logger.log_trial_start(trial)
        logger.log_trial_result(1, trial, result)
        logger.log_trial_end(trial)

    printed = {name: f"<{name}>" for name in media}
    [row] = csv.DictReader((tmp_path / "progress.csv").read_text().splitlines())
    assert printed.items() <= row.items()
    assert printed.items() <= json.loads((tmp_path / "result.json").read_text()).items()
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("ray/tune/loss")[0].value == 0.5
    assert "Video: <Video>" in pretty_print(result)
