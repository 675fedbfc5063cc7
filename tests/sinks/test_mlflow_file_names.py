import os

import pytest

from ray_trackers import Tracker
from tests.support.trackers import files_in

PLAIN = ["plain.pt", "50%.txt", "a+b c;d"]
ODD = ["shard#1.pt", "shard#2.pt", "what?", "a%20b", "top%10", "a\nb", "end;", "dir#1/x.pt"]
ODD += ["#" + "é" * 125 + ".pt", os.fsdecode(b"\xfe"), os.fsdecode(b"\xff")]


@pytest.fixture
def upload(tmp_path):
    """Log an artifact in which each file holds its own name, and return the run."""

    def upload(tracker):
        for name in [*PLAIN, *ODD]:
            (tmp_path / "model" / name).parent.mkdir(exist_ok=True)
            (tmp_path / "model" / name).write_bytes(os.fsencode(name))
        with Tracker(tmp_path / "run", [tracker.sink()]) as run:
            run.log_artifact(tmp_path / "model")
        return tracker.only_run()

    return upload


def test_a_server_gets_every_file_and_only_odd_names_change(upload, mlflow_http, warnings_shown):
    files = mlflow_http.files(upload(mlflow_http))

    landed = {os.fsdecode(data): name.removeprefix("model/v0/") for name, data in files.items()}
    assert sorted(landed) == sorted([*PLAIN, *ODD])
    assert [name for name in [*PLAIN, *ODD] if landed[name] != name] == ODD
    assert landed["shard#1.pt"] == "shard_1--61301c18.pt"
    assert ["and 10 more" in text for text in warnings_shown()] == [True]


def test_a_folder_keeps_every_name(upload, mlflow_sqlite, warnings_shown):
    folder = upload(mlflow_sqlite).raw.info.artifact_uri.removeprefix("file://")

    assert files_in(f"{folder}/model/v0") == {name: os.fsencode(name) for name in [*PLAIN, *ODD]}
    assert not warnings_shown()
