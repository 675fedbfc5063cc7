"""What a recorder remembers as written is what its journal holds."""

import contextlib
import resource
import signal

import pytest

from ray_trackers.events import records
from ray_trackers.events.flattening import Flat
from ray_trackers.journal.history import History
from tests.support.recording import journalled, recorder_in


@pytest.fixture
def recorder(tmp_path):
    recorder = recorder_in(tmp_path)
    recorder._subscriber.warn = lambda text: None
    recorder.history.info.goals = {"loss": "min"}
    recorder.tags({"padding": "x" * 5000})  # The limit holds for every file, pytest's own too.
    return recorder


@contextlib.contextmanager
def full_disk(recorder, room=0):
    before = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (recorder.journal.size() + room, before[0][1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before[0])
        signal.signal(signal.SIGXFSZ, before[1])


def log(recorder, loss):
    recorder.result(Flat({"loss": loss}), recorder.next_step(""))


def candidate(recorder, text):
    (snapshot := recorder.new_snapshot()).mkdir(parents=True)
    (snapshot / "weights").write_text(text)
    return records.Candidate(time=0, name="checkpoint", type="model", folder=text), snapshot


def test_a_best_value_and_a_tag_land_once_there_is_room(recorder):
    log(recorder, 0.9)
    with full_disk(recorder):
        log(recorder, 0.1)
        recorder.tags({"phase": "late", "once": 1})
    log(recorder, 0.2)
    recorder.tags({"phase": "late"})

    stored = History.read(recorder.journal, recorder.history.info)
    assert stored.summary == recorder.history.summary == {"best/loss": 0.2, "best_step/loss": 2}
    assert stored.tags == recorder.history.tags
    assert (stored.tags["phase"], stored.tags["once"]) == ("late", 1)


def test_a_checkpoint_that_is_lost_replaces_none(recorder):
    recorder.artifact(*candidate(recorder, "first"))
    second = candidate(recorder, "second")
    with full_disk(recorder):
        assert not recorder.artifact(*second)
    recorder.end("finished")
    [chosen] = journalled(recorder, records.Artifact)
    assert [path.read_text() for path in recorder.journal.directory.glob("snapshots/*/*")] == [
        "first"
    ]
    assert (chosen.folder, [each.count for each in journalled(recorder, records.Loss)]) == (
        "first",
        [1],
    )


@pytest.mark.parametrize("room", range(0, 400, 37))
def test_whatever_fits_each_record_is_written_or_counted_once(recorder, room):
    with full_disk(recorder):
        for number in range(103):
            recorder.tags({f"tag {number}": number})
    with full_disk(recorder, room):
        log(recorder, 1)
    log(recorder, 2)
    assert len(journalled(recorder, records.Tags)) == 1 + 100
    assert sum(each.count for each in journalled(recorder, records.Loss)) == 4
    assert History.read(recorder.journal, recorder.history.info).tags == recorder.history.tags
