"""Which checkpoint `register_model` holds on to, in local and in remote storage."""

import math
import shutil
from types import SimpleNamespace

import pytest
from pyarrow import fs

from ray_trackers.events.records import Artifact, Result
from ray_trackers.recording.background import Background
from ray_trackers.runs.best_checkpoint import BestCheckpoint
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
        self.nominees = BestCheckpoint(
            self.recorder, self.background, self.filesystem, str(self.directory)
        )

    def save(self, step, loss, **options):
        (path := self.directory / f"checkpoint_{step}" / "net").mkdir(parents=True)
        (path / "weights").write_text(str(step))
        checkpoint = SimpleNamespace(filesystem=self.filesystem, path=str(path.parent))
        result = Result(time=0, number=step, step=step, values={"loss": loss})
        self.nominees.offer(checkpoint, result, ("loss", "min"), **options)
        assert self.background.wait(30)
        return path.parent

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
        assert trial.nominees.register("m") == f"model m@best: checkpoint_{best} of run"
    assert trial.models() == [{"net/weights": str(best).encode()}]


def test_one_that_stays_is_copied_only_if_it_wins(tmp_path, filesystem):
    trial = Trial(tmp_path, filesystem)
    assert trial.nominees.register("m").endswith("run has reported no checkpoint")
    shutil.rmtree(trial.save(0, 2, may_vanish=False))
    assert trial.nominees.register("m").endswith(
        "checkpoint_0 of run cannot be read: it was deleted"
    )
    trial.save(1, 1, may_vanish=False)
    assert not [*tmp_path.glob(".ray_trackers/*/nominee")]
    trial.nominees.register("m")
    assert trial.models() == [{"net/weights": b"1"}]
