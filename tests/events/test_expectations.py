import pytest

from ray_trackers.events.expectations import Expectations
from ray_trackers.events.selection import Selection

MISSING = "no result has a number for the goal 'val/loss', so none is the best."


@pytest.mark.parametrize(
    ("results", "early", "at_the_end"),
    [
        ([{"Val_Loss": 1}, {"val.loss": 1}], [f"{MISSING} The nearest key is 'Val_Loss'."], []),
        ([{"acc": 1}, {"valid_loss": 1}], [], [f"{MISSING} The nearest key is 'valid_loss'."]),
        ([{"val/loss": "n/a"}], [], [MISSING]),
        ([{"loss": 1}] * 100 + [{"val/loss": 1}], [], []),
        ([{"val/loss": 1, "val_loss": 1}], [], []),
        ([], [], []),
    ],
    ids=["misspelt", "never", "no number", "rare", "both", "no results"],
)
def test_a_missing_goal_is_named_once(results, early, at_the_end):
    warnings = []
    expectations = Expectations(["val/loss"], Selection(), warnings.append)
    for values in results:
        expectations.see(values)
    assert warnings == early
    expectations.finish()
    expectations.finish()
    assert warnings == early + at_the_end


def test_a_goal_that_is_not_logged_is_told_from_a_misspelt_one():
    warnings = []
    expectations = Expectations(["val/loss"], Selection(excludes=["val"]), warnings.append)
    expectations.see({"loss": 1})
    expectations.finish()
    assert warnings == [f"{MISSING} It is left out by includes or excludes."]
