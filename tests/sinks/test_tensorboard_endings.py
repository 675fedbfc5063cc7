"""TensorBoard heeds the first ending in a file, so a run that goes on must replace it."""

from ray_trackers import Text, Tracker


def test_a_run_that_was_interrupted_and_then_finished_reads_as_finished(tensorboard, tmp_path):
    look_alike = "_hparams_/session_end_info"
    for step, status in enumerate(["interrupted", "finished"]):
        tracker = Tracker(tmp_path / "run", [tensorboard.sink()])
        tracker.log({"loss": step, "note": Text(look_alike)}, step)
        tracker.close(status)

    run = tensorboard.only_run()
    assert (run.status, run.series["loss"]) == ("finished", [(0, 0), (1, 1)])
    [file] = tensorboard.directory.glob("run/events.*")
    assert len(run.raw.Tensors("note")) == 2
    assert file.read_bytes().count(look_alike.encode()) == 3
