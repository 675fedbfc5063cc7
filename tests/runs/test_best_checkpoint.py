"""Which checkpoint `register_model` holds on to, in local and in remote storage."""

import math
import shutil

import pytest
from pyarrow import fs

from ray_trackers.events.records import Artifact, Result
from ray_trackers.journal.attachments import SnapshotBudget
from ray_trackers.ranking.rule import can_win
from ray_trackers.recording.background import Background
from ray_trackers.runs.checkpoints import Checkpoints
from ray_trackers.runs.file_copying import Source
from ray_trackers.runs.registering import register
from tests.support.recording import journalled, recorder_in
from tests.support.trackers import files_in


@pytest.fixture(params=["local", "remote"])
def filesystem(request):
    from fsspec.implementations.local import LocalFileSystem

    wrapped = fs.PyFileSystem(fs.FSSpecHandler(LocalFileSystem()))
    return fs.LocalFileSystem() if request.param == "local" else wrapped


class Trial:
    def __init__(self, directory, filesystem):
        self.directory, self.filesystem, self.background = directory, filesystem, Background(print)
        self.restore()

    def restore(self):
        self.recorder = recorder_in(self.directory)
        home = Source(self.filesystem, str(self.directory))
        self.checkpoints = Checkpoints(self.recorder, home, self.background, SnapshotBudget())

    def save(self, step, loss, weights=None):
        (path := self.directory / f"checkpoint_{step}" / "net").mkdir(parents=True, exist_ok=True)
        (path / "weights").write_text(weights or str(step))
        checkpoint = Source(self.filesystem, str(path.parent))
        result = Result(time=0, number=step, step=step, values={"loss": loss})
        self.checkpoints.keep_if_best(checkpoint, result, ("loss", "min"))
        assert self.background.wait(30)
        return path.parent

    def register(self):
        return register(self.checkpoints, "m", ("loss", "min"))

    def models(self):
        home = self.recorder.journal.directory
        return [files_in(home / each.path) for each in journalled(self.recorder, Artifact)]


@pytest.mark.parametrize(("losses", "best"), [([3, 1, 2, None], 1), ([None, math.nan, 0, 0, 1], 2)])
def test_the_best_outlives_its_deletion_and_a_restore(losses, best, tmp_path, filesystem):
    trial = Trial(tmp_path, filesystem)
    for step, loss in enumerate(losses):
        shutil.rmtree(trial.save(step, loss))
        assert len([*tmp_path.glob(".ray_trackers/*/nominee/*")]) == (
            step >= losses.index(next(filter(can_win, losses)))
        )
        trial.restore()
    for _ in range(2):
        assert trial.register().startswith(f"model m: checkpoint_{best} of run")
    assert trial.models() == [{"net/weights": str(best).encode()}]


def test_with_no_value_the_last_is_taken_but_never_nan(tmp_path, filesystem):
    trial = Trial(tmp_path, filesystem)
    assert trial.register().endswith("run has reported no checkpoint, and logged no model")
    shutil.rmtree(trial.save(0, None))
    assert trial.register().endswith("checkpoint_0 of run cannot be read: it was deleted")
    trial.save(1, "text")
    trial.register()
    assert trial.models() == [{"net/weights": b"1"}]
    trial.save(2, math.nan)
    trial.save(3, None)
    assert trial.register().endswith("no checkpoint came with a better loss than NaN")


def test_the_best_outlives_being_written_again(tmp_path, filesystem):
    trial = Trial(tmp_path, filesystem)
    trial.save(4, 0.01, "good")
    trial.save(4, 0.54, "poor")
    trial.register()
    assert trial.models() == [{"net/weights": b"good"}]


@pytest.mark.parametrize(("restarts", "kept"), [(True, (0.01, b"good")), (False, (0.54, b"poor"))])
def test_a_link_that_was_not_yet_copied_is_never_paired_with_other_weights(
    tmp_path, restarts, kept
):
    trial = Trial(tmp_path, fs.LocalFileSystem())
    original = trial.save(4, 0.01, "good") / "net" / "weights"
    [held] = tmp_path.glob(".ray_trackers/*/nominee/*/net/weights")
    held.unlink()
    held.hardlink_to(original)  # As a kill during the copy leaves it.
    trial.restore()
    if restarts:
        trial.checkpoints.before_restart()
    trial.save(4, 0.54, "poor")
    trial.register()
    [model] = journalled(trial.recorder, Artifact)
    assert (model.metadata["value"], trial.models()[0]["net/weights"]) == kept


def test_a_logged_model_goes_before_the_checkpoint_of_its_result(tmp_path):
    trial = Trial(tmp_path, fs.LocalFileSystem())
    trial.save(0, 1)
    for step, loss in [(0, 1), (1, 2)]:
        (model := trial.recorder.journal.directory / "models" / str(step) / "data").mkdir(
            parents=True
        )
        (model / "weights").write_text(f"logged {step}")
        result = Result(time=0, number=step, step=step, values={"loss": loss})
        trial.checkpoints.offer_model(model.parent, result, ("loss", "min"))
        shutil.rmtree(model.parent)
    trial.register()
    assert trial.models() == [{"data/weights": b"logged 0"}]
