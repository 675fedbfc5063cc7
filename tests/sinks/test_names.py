"""A name that is legal for the user costs at most itself, in every sink."""

import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from ray_trackers import Image, Table, Tracker
from ray_trackers.journal.status import survey
from ray_trackers.sinks import JsonlSink, MLflowSink, TensorBoardSink, WandbSink
from ray_trackers.sinks.shared.names import safe_file_name, safe_path
from tests.support import trackers

AWKWARD = [
    *("損" * 85, "損" * 600, "\U0001d49c" * 200, "損" * 80 + "/" + "損" * 90, "x" * 300, " "),
    *("a?b#c", "a%20b", "a\nb", "a\0b", "\udcff", "..", "a/../b", "/a", "a\\b", "a:'*[;"),
    *("_step", "images", "a", "a/v0/file.txt", "job"),
]
pieces = st.text(st.characters(), min_size=1, max_size=4) | st.sampled_from("損?%#/.: \0\n\udcff")
names = st.builds(
    lambda piece, times, end: piece * times + end, pieces, st.sampled_from([1, 64, 130]), pieces
)


@given(names | st.sampled_from(AWKWARD), st.integers(0, 50))
def test_names_on_disk_fit_and_stay_inside(name, spare):
    assert len(os.fsencode(safe_file_name(name, spare=spare))) <= 255 - spare
    for part in safe_path(name).split("/"):
        assert len(os.fsencode(part)) <= 255
        assert part not in ("", ".", "..")


def test_names_that_fit_are_kept_and_others_stay_apart():
    assert safe_file_name("損" * 85) == safe_path("損" * 85) == "損" * 85
    assert len({safe_path("損" * 100 + end) for end in "ab"}) == 2


def log_everything(run, name, file):
    run.log({name: 1})
    run.log({name: Image(np.zeros((2, 2))), f"{name}.": Table({"a": [1]})})
    run.set_tags({name: name})
    run.log_artifact(file, name=name, type=name, aliases=[name])
    if name.strip("/"):
        run.scope(name).log({"in": 1})


# Each example is a whole run, so there are few, of many names each, and none is shrunk.
@settings(
    max_examples=2,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@example(label="損" * 600 + "\0\udcff/..", keys=AWKWARD)
@example(label=" ", keys=["key"])
@given(label=names, keys=st.lists(names, min_size=6, max_size=6))
def test_any_name_in_any_role(mlflow_store, wandb_online, tmp_path, label, keys):
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    (root / "file.txt").write_text("content")
    wandb_online.server.runs.clear()
    mlflow = trackers.MLflow(mlflow_store)
    jsonl, board = trackers.Jsonl(root / "lines"), trackers.TensorBoard(root / "events")
    sinks = [
        jsonl.sink(),
        board.sink(),
        MLflowSink(mlflow_store, experiment_name=label, tags={label: label, "root": str(root)}),
        wandb_online.sink(group=label, job_type=label, notes=label, tags=[label, ""]),
    ]
    with Tracker(root / "run", sinks, label, dict.fromkeys(keys, 1), upload_timeout=60) as run:
        for key in keys:
            log_everything(run, key, root / "file.txt")
        run.log({"last": 7})

    [status], _ = survey(root / "run")
    assert [(each.pending, each.cursor.error) for each in status.deliveries] == [(False, None)] * 4
    everywhere = [experiment.experiment_id for experiment in mlflow.client.search_experiments()]
    [found] = mlflow.client.search_runs(everywhere, f"tags.root = '{root}'")
    assert (found.info.status, found.data.metrics["last"]) == ("FINISHED", 7)
    for tracker in (jsonl, board, wandb_online):
        landed = tracker.only_run()
        assert (landed.status, landed.values("last")) == ("finished", [7])
    assert sum(sum(each.dropped.values()) for each in status.deliveries) <= len(keys) // 4


@pytest.mark.parametrize(
    ("directory", "sink", "cause"),
    [
        ("x" * 300 + "/run", JsonlSink, "cannot be a directory: File name too long"),
        ("a\0b", JsonlSink, "cannot be a directory"),
        ("run", lambda: TensorBoardSink("x" * 300), "cannot be a directory"),
        ("run", lambda: WandbSink("p", mode="offline", dir="x" * 300), "cannot be a directory"),
        ("run", lambda: WandbSink("p", mode="offline", id="a/b"), "W&B refuses the id 'a/b'"),
        ("\udcff", lambda: WandbSink("p", mode="offline"), "it is not valid UTF-8"),
        ("\udcff", MLflowSink, "Pass a tracking_uri"),
        ("lr=0.1?", MLflowSink, "Pass a tracking_uri"),
    ],
    ids=range(8),
)
def test_a_place_that_cannot_be_used_raises_before_the_run(directory, sink, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        Tracker(directory, [sink()])
    assert os.listdir() == []


def test_default_stores_work_in_an_odd_directory():
    directory = "損" * 80 + " #[*]'\n;100%"
    sinks = [JsonlSink(), TensorBoardSink(), MLflowSink(), WandbSink("p", mode="offline")]
    with Tracker(directory, sinks) as run:
        run.log({"loss": 1, "image": Image(np.zeros((2, 2)))})

    [status], _ = survey(Path(directory))
    assert [(each.pending, each.dropped) for each in status.deliveries] == [(False, {})] * 4
    assert set(os.listdir()) - {"mlruns"} == {directory}  # MLflow 2 makes that for any store.
