import math
import pickle
import shutil
import threading
from collections import defaultdict

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event

from ray_trackers import Tracker
from ray_trackers.events.records import Config, Result
from ray_trackers.sinks import JsonlSink
from tests.support.event_files import STARTED, append, event_file, framed, png, scalar, tensor
from tests.support.journals import records
from tests.support.processes import run_python, wait_until


def series(directory):
    found = defaultdict(list)
    for result in records(directory, Result):
        for key, value in (result.values | result.media).items():
            found[key].append((result.step, value))
    return found


def follow(tmp_path, **options):
    with Tracker(tmp_path / "run", [JsonlSink()], **options) as run:
        run.follow_tensorboard(tmp_path / "tb")
    return series(tmp_path / "run")


@pytest.mark.parametrize(
    "module", ["tensorboardX", pytest.param("torch.utils.tensorboard", marks=pytest.mark.torch)]
)
def test_what_a_summary_writer_writes_reaches_the_tracker(tmp_path, module, tensorboard):
    writers = pytest.importorskip(module)
    with Tracker(tmp_path / "run", [tensorboard.sink()]) as run:
        run.follow_tensorboard(tmp_path / "tb")
        with writers.SummaryWriter(str(tmp_path / "tb")) as writer:
            for step in (10, 20):
                writer.add_scalar("charts/return", step / 4, step)
                writer.add_scalars("eval/loss", {"a": 1, "b": step}, step)
            writer.add_image("frame", np.zeros((3, 2, 4), np.uint8), 20)
            writer.add_histogram("weights", np.random.default_rng(0).normal(size=999) * 99, 20)
            writer.add_text("note", "héllo", 20)

    assert tensorboard.only_run().series == {
        "charts/return": [(10, 2.5), (20, 5)],
        "eval/loss/a": [(10, 1), (20, 1)],
        "eval/loss/b": [(10, 10), (20, 20)],
    }
    found = series(tmp_path / "run")
    [(_, frame)], [(_, weights)], [(_, note)] = found["frame"], found["weights"], found["note"]
    assert (frame.kind, frame.format, note.meta["text"]) == ("image", "png", "héllo")
    assert (sum(weights.meta["counts"]), len(weights.meta["counts"]) <= 512) == (999, True)


def test_wandb_charts_them_by_their_own_steps(tmp_path, wandb_online):
    bins = np.array([[n, n + 1, 1.0] for n in range(1500)])
    events = [scalar("a", 1, 500), scalar("b", 2, 500), scalar("epoch", 1, 1), scalar("a", 3, 900)]
    event_file(tmp_path / "tb", *events, tensor("weights", bins, 900, "histograms"))
    with Tracker(tmp_path / "run", [wandb_online.sink()]) as run:
        run.log({"own": 1})
        run.follow_tensorboard(tmp_path / "tb")
    landed = wandb_online.only_run().series
    assert (landed["a"], landed["epoch"], landed["own"]) == (
        [(500, 1), (900, 3)],
        [(1, 1)],
        [(0, 1)],
    )
    assert [step for step, _ in landed["weights"]] == [900]


def test_tensor_summaries_and_sub_folders_keep_their_steps_and_times(tmp_path):
    event_file(
        tmp_path / "tb" / "train",
        tensor("loss", np.float32(0.5), 1, "scalars"),
        tensor("loss", np.float32("nan"), 3),
        tensor("seen", [b"4", b"2", png("red"), png("blue")], 4, "images"),
        tensor("seen", [b"4", b"2", png("red")], 5),  # Only the first names its plugin.
        tensor("w", np.array([[0, 1, 5], [1, 2, 7.0]]), 6, "histograms"),
        tensor("grid", [["a", "b"], ["c", "d"]], 7, "text"),
    )
    event_file(tmp_path / "tb" / "validation", tensor("loss", np.int64(2), 1, "scalars"))
    found = follow(tmp_path)

    results = records(tmp_path / "run", Result)
    assert [(r.step, r.time - STARTED) for r in results] == [(n, n) for n in (1, 3, 4, 5, 6, 7)]
    assert results[0].values == {"train/loss": 0.5, "validation/loss": 2}
    assert math.isnan(results[1].values["train/loss"])
    assert [(m.kind, m.format) for _, m in found["train/seen"]] == [
        ("image", "zip"),
        ("image", "png"),
    ]
    assert found["train/w"][0][1].meta["edges"] == [0, 1, 2]
    assert found["train/grid"][0][1].kind == "table"


def test_files_are_logged_as_they_appear_and_grow(tmp_path, warnings_shown):
    with Tracker(tmp_path / "run", [JsonlSink()], excludes=["tb/hidden"]) as run:
        run.scope("tb").follow_tensorboard(tmp_path / "tb")
        torn = scalar("x", 2, 200)
        file = event_file(tmp_path / "tb", scalar("x", 1, 100), scalar("hidden", 1, 100), torn[:20])
        wait_until(lambda: series(tmp_path / "run"))
        run.log({"own": 1})
        append(file, torn[20:])
        assert run.flush()
        assert series(tmp_path / "run") == {"tb/x": [(100, 1), (200, 2)], "own": [(0, 1)]}
        append(file, scalar("x", 3, 300))
    assert series(tmp_path / "run")["tb/x"][2:] == [(300, 3)]
    assert warnings_shown() == []


def test_nothing_is_logged_twice_when_the_run_is_opened_again(tmp_path):
    file = event_file(tmp_path / "tb", scalar("a", 1, 0), name="events.out.tfevents.1.host")
    follow(tmp_path)
    append(file, scalar("b", 2, 0), scalar("a", 3, 1))
    shutil.copytree(tmp_path / "tb", tmp_path / "restored")
    shutil.copytree(tmp_path / "restored", tmp_path / "tb" / "z_copy")
    assert follow(tmp_path) == {"a": [(0, 1), (1, 3)], "b": [(0, 2)]}
    event_file(tmp_path / "tb", scalar("a", 4, 2), name=file.name)  # Written anew, and shorter.
    assert follow(tmp_path) == {"a": [(0, 1), (1, 3), (2, 4)], "b": [(0, 2)]}


def test_threads_and_copies_that_read_at_once_log_each_event_once(tmp_path):
    event_file(tmp_path / "tb", *(scalar(key, n, n) for n in range(700) for key in "abc"))
    with Tracker(tmp_path / "run", [JsonlSink()]) as run:
        copy = pickle.loads(pickle.dumps(run))
        for tracker in (run, copy):
            tracker.follow_tensorboard(tmp_path / "tb")
        threads = [threading.Thread(target=tracker.flush) for tracker in (run, run, copy, copy)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
        copy._handle.stop_following()
    assert series(tmp_path / "run") == {key: [(n, n) for n in range(700)] for key in "abc"}


def test_a_copy_reads_the_last_events_at_exit_and_loads_no_framework(tmp_path):
    event_file(tmp_path / "tb", scalar("a", 1, 5))
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    with Tracker(tmp_path / "run", [JsonlSink()]) as run:
        script = f"""
import pickle, sys
sys.path.insert(0, {str(tmp_path)!r})
pickle.loads({pickle.dumps(run)!r}).follow_tensorboard({str(tmp_path / "tb")!r})
print(*sys.modules)"""
        assert "torch" not in run_python(script).stdout.split()
    assert series(tmp_path / "run") == {"a": [(5, 1)]}


def test_the_sinks_own_files_are_never_followed(tmp_path):
    event_file(tmp_path / "tensorboard", scalar("theirs", 1, 0))
    for step in range(2):
        with Tracker(tmp_path, config={"lr": 1}) as run:
            run.follow_tensorboard(tmp_path)
            run.log({"ours": step})
            assert [run.flush(), run.flush()] == [True, True]
    assert series(tmp_path) == {"ours": [(0, 0), (1, 1)], "tensorboard/theirs": [(0, 1)]}


def test_hyperparameters_only_add_to_the_config(tmp_path):
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    hparams = hparams_pb({"layers": "[1, 2]", "batch": 32, "lr": 0.5, "private": "hidden"})
    event_file(tmp_path / "tb", framed(Event(wall_time=STARTED, summary=hparams)))
    follow(tmp_path, config={"layers": [1, 2]}, excludes=["private"])
    [change] = records(tmp_path / "run", Config)
    assert (repr(change.added), change.changed) == ("{'batch': 32, 'lr': 0.5}", {})


def test_what_cannot_be_read_is_said_and_costs_only_itself(tmp_path, warnings_shown):
    bad_value, bad_length = bytearray(scalar("a", 9, 9)), bytearray(scalar("b", 9, 9))
    bad_value[-6] ^= 1
    bad_length[0] ^= 1
    event_file(
        tmp_path / "tb",
        bad_value,
        tensor("pr", np.zeros((6, 3)), 0, "pr_curves"),
        tensor("pr", np.zeros((6, 3)), 1),
        tensor("photo", [b"1", b"1", b"junk"], 1, "images"),
        framed(Event(graph_def=b"graph")),
        scalar("a", 1, 1),
        scalar("a", 2, 2)[:-1],
    )
    event_file(tmp_path / "tb", scalar("b", 1, 1), bad_length, scalar("b", 2, 2))
    assert follow(tmp_path) == {"a": [(1, 1)], "b": [(1, 1)]}
    causes = ["damaged or", "pr_curves", "no PNG", "graph", "not written in full", "any further"]
    assert [sum(cause in text for text in warnings_shown()) for cause in causes] == [1] * 6


def test_a_wrong_directory_is_named(tmp_path, warnings_shown):
    with Tracker(tmp_path / "run", [JsonlSink()]) as run:
        run.follow_tensorboard(tmp_path / "typo")
        with pytest.raises(ValueError, match="local directory, not s3://bucket/tb"):
            run.follow_tensorboard("s3://key:secret@bucket/tb")
        with pytest.raises(ValueError, match="is a file"):
            run.follow_tensorboard(event_file(tmp_path))
    assert warnings_shown() == [
        f"ray_trackers: found no TensorBoard event files in {tmp_path}/typo"
    ]
