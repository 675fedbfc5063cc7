import shutil

import pytest
from tensorboardX import SummaryWriter

from ray_trackers import Tracker, load
from ray_trackers.compare import CompareError, compare
from ray_trackers.readers.focus import Focus
from ray_trackers.readers.sources import find_runs, read_run
from ray_trackers.sinks import TensorBoardSink
from tests.support.event_files import STARTED, append, event_file, png, scalar, tensor
from tests.support.processes import run_command
from tests.support.reports import as_json, column
from tests.support.run_files import write


def runs_under(path, notes=None):
    warn = [].append if notes is None else notes.append
    runs = [read_run(found, Focus(), warn) for found in find_runs(path, warn)]
    return {
        str(run.path.relative_to(path)): {key: list(one.curve()) for key, one in run.series.items()}
        for run in runs
    }


def lightning_log(folder, lr, *losses):
    write(folder / "hparams.yaml", f"lr: {lr}\nlayers:\n- 1\n- 2\n")
    rows = [
        scalar(key, value, 10 * epoch + 9)
        for epoch, loss in enumerate(losses)
        for key, value in (("val_loss", loss), ("epoch", epoch))
    ]
    return event_file(folder, scalar("hp_metric", -1, 0), *rows)


def test_lightnings_default_logs_are_compared_and_ranked(tmp_path):
    lightning_log(tmp_path / "version_0", 0.1, 4, 2)
    file = lightning_log(tmp_path / "version_1", 0.2, 3, 1)
    event_file(
        tmp_path / "version_1",
        scalar("test_loss", 5, 0, STARTED + 99),
        scalar("epoch", 0, 0, STARTED + 99),
    )
    lightning_log(tmp_path / "version_2", 0.3).write_bytes(b"")

    assert runs_under(tmp_path, notes := [])["version_1"] == {
        "val_loss": [(9, 3), (19, 1)],
        "epoch": [(9, 0), (19, 1)],
        "test_loss": [(0, 5)],
    }
    assert notes == [f"{tmp_path}: passed over Lightning logs that hold no metrics: version_2"]
    for other in (file.parent, file):
        found = compare(tmp_path / "version_0", other)
        assert {m.name: m.diff for m in found.metrics}["val_loss"] == -1
        assert [(row.base, row.experimental) for row in found.config] == [(0.1, 0.2)]
    assert column(as_json(tmp_path, "--metric", "val_loss"), "name") == ["version_1", "version_0"]
    history = load(tmp_path / "version_0", metric="val_loss").history
    assert history[["step", "val_loss", "epoch"]].values.tolist() == [[9, 4, 0], [19, 2, 1]]


def test_sub_folders_are_parts_of_a_run_or_runs_of_their_own(tmp_path):
    with SummaryWriter(str(tmp_path / "x")) as writer:
        writer.add_scalar("acc", 1, 5)
        writer.add_scalars("loss", {"a": 2}, 5)
        writer.add_hparams({"lr": 0.5}, {"acc": 3})
    event_file(tmp_path / "x" / "loss_b", scalar("loss", 4, 5))  # As torch names it.
    event_file(tmp_path / "x" / "seed_1", scalar("acc", 5, 5))
    for number, side in enumerate(["train", "validation"]):
        event_file(tmp_path / "keras" / side, tensor("loss", float(number), 0, "scalars"))
    event_file(tmp_path / "test", scalar("acc", 6, 5))

    assert runs_under(tmp_path) == {
        "keras": {"train/loss": [(0, 0)], "validation/loss": [(0, 1)]},
        "test": {"acc": [(5, 6)]},
        "x": {"acc": [(5, 1)], "loss/a": [(5, 2)], "loss/b": [(5, 4)], "hparams/acc": [(0, 3)]},
        "x/seed_1": {"acc": [(5, 5)]},
    }
    assert runs_under(tmp_path / "keras" / "train") == {".": {"loss": [(0, 0)]}}
    assert read_run(find_runs(tmp_path / "x", print)[0], Focus(), print).config == {"lr": 0.5}


def test_after_a_restart_the_later_file_counts_and_damage_is_named(tmp_path):
    event_file(tmp_path, *(scalar("loss", 9, step) for step in range(4)), b"torn")
    event_file(tmp_path, scalar("loss", 1, 2, STARTED + 99))
    assert runs_under(tmp_path, notes := []) == {".": {"loss": [(0, 9), (1, 9), (2, 1)]}}
    assert ("not written in full" in notes[0], "steps go back" in notes[-1]) == (True, True)
    junk = write(tmp_path / "junk" / "events.out.tfevents.1.host", "not an event file at all")
    with pytest.raises(CompareError, match="damaged at byte 0"):
        compare(junk.parent, tmp_path)


def test_event_files_that_repeat_another_run_do_not_count_again(tmp_path):
    with Tracker(tmp_path / "run", [TensorBoardSink(), TensorBoardSink(tmp_path / "tb")]) as run:
        run.log({"loss": 1})
    write(tmp_path / "loop" / "metrics.jsonl", '{"step": 0, "loss": 2}\n')
    event_file(tmp_path / "loop" / "runs" / "today", scalar("loss", 2, 0))
    assert list(runs_under(tmp_path, notes := [])) == ["loop", "run"]
    assert notes == [f"{tmp_path}: passed over other logs inside a run: loop/runs/today"]
    assert runs_under(tmp_path / "tb") == {"run": {"loss": [(0, 1)]}}


def test_sync_sends_each_event_once_with_its_time(tmp_path, jsonl):
    file = lightning_log(tmp_path / "logs" / "version_0", 0.1, 4, 2)
    append(file, tensor("seen", [b"4", b"2", png("red")], 19, "images"))
    sync = ("sync", tmp_path / "logs", "--to", f"jsonl:{jsonl.directory}")
    run_command(*sync)
    append(file, scalar("val_loss", 1, 29), tensor("seen", [b"4", b"2", png("blue")], 29))
    event_file(file.parent / "validation", scalar("acc", 0.5, 29))
    shutil.copytree(file.parent, tmp_path / "logs" / ".backup")
    for _ in range(2):
        run_command(*sync)

    run = jsonl.only_run()
    assert (run.name, run.status) == ("version_0", "finished")
    assert (run.config, len(run.series["seen"])) == ({"lr": 0.1, "layers": [1, 2]}, 2)
    assert run.series["val_loss"] == [(9, 4), (19, 2), (29, 1)]
    assert run.times["val_loss"] == [STARTED + 9, STARTED + 19, STARTED + 29]
    assert sorted(run.series) == ["epoch", "seen", "val_loss", "validation/acc"]
