"""No result goes into Ray's temporary copy of a `working_dir`."""

import pytest

from ray_trackers import Tracker
from ray_trackers.sinks import JsonlSink, MLflowSink, Sink, TensorBoardSink, WandbSink
from ray_trackers.sinks.destinations import prepare_sinks
from tests.support.delivering import Bench


class ThirdParty(Sink):
    def __init__(self, **options):
        self._options = options

    def options(self):
        return self._options

    def write(self, records):
        pass


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    folder = tmp_path / "runtime_resources" / "working_dir_files" / "_ray_pkg_0a1b"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize(
    ("build", "argument"),
    [
        (MLflowSink, "tracking_uri"),
        (lambda: MLflowSink("sqlite:///mlflow.db"), "tracking_uri"),
        (lambda: MLflowSink("./mlruns"), "tracking_uri"),
        (lambda: MLflowSink("file:mlruns"), "tracking_uri"),
        (lambda: MLflowSink("http://127.0.0.1:9", registry_uri="sqlite:///m.db"), "registry_uri"),
        (lambda: JsonlSink("lines"), "directory"),
        (lambda: TensorBoardSink("events"), "directory"),
        (lambda: WandbSink("p", mode="offline", dir="."), "dir"),
        (lambda: ThirdParty(path="results.db"), "path"),
        (lambda: ThirdParty(url="sqlite:///results.db"), "url"),
        (lambda: ThirdParty(target="./out"), "target"),
    ],
)
def test_a_sink_that_would_write_there_is_refused(build, argument):
    with pytest.raises(ValueError, match=f"'s {argument} is .* Pass an absolute location"):
        prepare_sinks([build()])


def test_a_trackers_directory_there_is_refused(unpacked):
    with pytest.raises(ValueError, match=r"Tracker's directory is .*_ray_pkg_"):
        Tracker("runs/a")
    assert not list(unpacked.iterdir())


def test_what_is_only_read_there_or_leads_elsewhere_passes(tmp_path, unpacked):
    (unpacked / "link").symlink_to(tmp_path)
    sinks = [
        JsonlSink(),
        TensorBoardSink("link/events"),
        WandbSink("p", mode="offline"),
        MLflowSink("databricks", tags={"script": str(unpacked / "train.py")}),
        ThirdParty(key_file="key.txt", project="vision", path="s3://bucket/runs"),
    ]
    assert len(prepare_sinks(sinks)) == len(sinks)


def test_a_sqlite_store_elsewhere_keeps_its_files_beside_it(tmp_path, mlflow_db):
    bench = Bench(tmp_path / "run", mlflow_db.sink())
    bench.log_artifact({"weights": b"1"})
    bench.deliver()
    assert [file.read_bytes() for file in tmp_path.glob("mlruns/**/weights")] == [b"1"]


def test_another_sql_store_says_where_its_files_go(warnings_shown):
    [sink] = prepare_sinks([MLflowSink("postgresql://127.0.0.1:9/db")])
    assert "_ray_pkg_" not in sink.artifact_root
    assert [sink.artifact_root in text for text in warnings_shown()] == [True]


def test_files_are_kept_back_from_an_experiment_that_was_made_there(tmp_path, mlflow_db, unpacked):
    mlflow_db.client.create_experiment(mlflow_db.experiment, str(unpacked / "mlruns"))
    bench = Bench(tmp_path / "run", mlflow_db.sink())
    bench.log_artifact({"weights": b"1"})
    standing = bench.deliver()
    assert (standing.pending_artifacts, "Ray deletes" in standing.cursor.error) == (1, True)
