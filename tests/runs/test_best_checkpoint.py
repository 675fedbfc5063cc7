"""Which checkpoint `register_model` holds on to, in local and in remote storage."""

import math
import shutil

import pytest
from pyarrow import fs

from ray_trackers.events.records import Artifact, Result
from ray_trackers.journal.attachments import SnapshotBudget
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

    def save(self, step, loss, **options):
        (path := self.directory / f"checkpoint_{step}" / "net").mkdir(parents=True)
        (path / "weights").write_text(str(step))
        checkpoint = Source(self.filesystem, str(path.parent))
        result = Result(time=0, number=step, step=step, values={"loss": loss})
        self.checkpoints.keep_if_best(checkpoint, result, ("loss", "min"), **options)
        assert self.background.wait(30)
        return path.parent

    def register(self):
        return register(self.checkpoints, "m", ("loss", "min"))

    def models(self):
        home = self.recorder.journal.directory
        return [files_in(home / each.path) for each in journalled(self.recorder, Artifact)]


@pytest.mark.parametrize(
    ("losses", "best"), [([3, 1, 2, None], 1), ([None, math.nan, 0, 0, 1], 2), ([None, "x"], 1)]
)
def test_the_best_outlives_its_deletion_and_a_restore(losses, best, tmp_path, filesystem):
    trial = Trial(tmp_path, filesystem)
    for step, loss in enumerate(losses):
        shutil.rmtree(trial.save(step, loss))
        assert len([*tmp_path.glob(".ray_trackers/*/nominee/*")]) == 1
        trial.restore()
    for _ in range(2):
        assert trial.register() == f"model m@best: checkpoint_{best} of run"
    assert trial.models() == [{"net/weights": str(best).encode()}]


def test_one_that_stays_is_copied_only_if_it_wins(tmp_path, filesystem):
    trial = Trial(tmp_path, filesystem)
    assert trial.register().endswith("run has reported no checkpoint")
    shutil.rmtree(trial.save(0, 2, may_vanish=False))
    assert trial.register().endswith("checkpoint_0 of run cannot be read: it was deleted")
    trial.save(1, 1, may_vanish=False)
    assert not [*tmp_path.glob(".ray_trackers/*/nominee")]
    trial.register()
    assert trial.models() == [{"net/weights": b"1"}]
