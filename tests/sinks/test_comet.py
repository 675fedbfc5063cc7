import inspect
import json
import os
import pickle
import sys
import zipfile

import numpy as np
import pytest

from ray_trackers import Audio, CometLoggerCallback, Histogram, Image, Table, Text, Tracker, Video
from ray_trackers.events import records
from ray_trackers.journal.status import survey
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks import CometSink, JsonlSink
from ray_trackers.sinks.comet.sink import ARGUMENTS
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sync import replay
from tests.sinks import test_sink_contract as ours
from tests.support.comet_runs import COMET_KEY, CometOffline, CometStandIn
from tests.support.delivering import Bench
from tests.support.media_samples import FRAMES, PCM, PIXELS, SIGNAL, frames_of, pixels_of, sound_of
from tests.support.processes import logging_processes, run_command, supervisors, wait_until
from tests.support.trackio_store import needs
from tests.support.troubled_proxy import LOSE_REPLY


@pytest.fixture(autouse=True)
def _installed():
    needs("comet_ml")


@pytest.fixture
def offline(tmp_path):
    return CometOffline(tmp_path / "archives")


@pytest.fixture
def online(monkeypatch):
    with CometStandIn() as server:
        monkeypatch.setenv("COMET_URL_OVERRIDE", f"{server.url}/clientlib/")
        yield server


class TestOffline(ours.OnTracker):
    fixture = "offline"


@pytest.mark.slow
class TestOnline(ours.OnTracker):
    fixture = "online"


def test_each_kind_of_value_lands_in_its_place(tmp_path, offline):
    (tmp_path / "weights").write_bytes(b"1")
    long_keys = {f"{'k' * 100}{n}": n for n in (1, 2)}
    sink = offline.sink(tags=["a"], api_key=COMET_KEY)
    with Tracker(
        tmp_path / "run", [sink], config={"opt": {"lr": 0.1}}, goals={"loss": "min"}
    ) as run:
        run.log({"loss": 0.5, **long_keys}, 3)
        run.log({"image": Image(PIXELS), "audio": Audio(SIGNAL, 8000), "video": Video(FRAMES)}, 4)
        run.log({"text": Text("hello"), "spread": Histogram([1, 2, 2])}, 5)
        run.log({"table": Table([[1, "=a"]], columns=["n", "cell"])}, 6)
        run.log_rows("rows", [{"reward": 1}])
        run.log_artifact(tmp_path / "weights", "model")

    [status] = survey(tmp_path / "run")[0]
    assert [(each.pending, each.dropped) for each in status.deliveries] == [(False, {})]
    landed = offline.only_run()
    assert (landed.key, landed.status, landed.facts["tags"]) == (status.info.key, "finished", ["a"])
    assert (landed.series["loss"], landed.others["best/loss"]) == ([(3, 0.5)], 0.5)
    assert sorted(v for key, v in landed.series.items() if "kkk" in key) == [[(3, 1)], [(3, 2)]]
    assert landed.params["opt/lr"] == 0.1
    [(name, step, picture)] = landed.of_type("visualization")
    assert (name, step, pixels_of(picture).tolist()) == ("image", 4, PIXELS.tolist())
    assert sound_of(landed.of_type("audio")[0][2]) == (8000, PCM)
    assert np.array_equal(frames_of(landed.of_type("video")[0][2]), FRAMES)
    assert landed.of_type("text-sample")[0][1:] == (5, b"hello")
    counts = json.loads(landed.of_type("histogram3d")[0][2])["index_values"]
    assert sum(count for _, count in counts) == 3
    assert {name: content for name, _, content in landed.of_type("asset")} == {
        "table-4.0.csv": b"n,cell\r\n1,'=a\r\n",
        "rows-5.0.csv": b"reward\r\n1\r\n",
        "model/v0/weights": b"1",
    }
    stored = (file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not any(COMET_KEY.encode() in content for content in stored)


def test_output_alerts_errors_and_what_has_no_place(tmp_path, offline, monkeypatch):
    """Comet's own defaults would gather facts of the machine, and ask metadata addresses."""
    from comet_ml import experiment

    monkeypatch.delenv("COMET_AUTO_LOG_ENV_DETAILS")
    asked = []
    monkeypatch.setattr(experiment, "get_env_cloud_details", lambda: asked.append("cloud"))
    bench = Bench(tmp_path, offline.sink())
    bench.add(records.Output, text="epoch 1\n")
    bench.add(records.Alert, kind="user", title="Reward collapsed", text="to 0")
    bench.add(records.ChartRule, name="loss")
    bench.add(records.Artifact, number=1, name="data", type="dataset", folder="", uri="s3://b/a")
    bench.add(records.Failure, attempt=1, traceback="ValueError: oh")
    bench.end("failed")
    assert bench.deliver().dropped == {"Comet has no place for define_metric": 1}

    run = offline.only_run()
    assert (run.status, run.others["error"]) == ("failed", "ValueError: oh")
    assert [content for *_, content in run.assets] == [
        b"Reward collapsed\nto 0",
        b"s3://b/a",
        b"ValueError: oh",
        b"epoch 1\n",
    ]
    assert (asked, run.message_types) == ([], {"log_other", "file_upload", "remote_file"})


def test_a_long_run_has_archives_that_an_upload_does_not_thin(tmp_path, offline, monkeypatch):
    monkeypatch.setattr("ray_trackers.sinks.comet.writer._RESULTS_PER_ARCHIVE", 2)
    monkeypatch.setattr("ray_trackers.common.limits.BATCH_RECORDS", 3)
    bench = Bench(tmp_path, offline.sink())
    for loss in range(3):
        bench.log({"loss": loss})
    bench.end()
    bench.deliver()
    assert [file.name[-9:] for file in sorted(offline.directory.iterdir())] == [
        "00001.zip",
        "00002.zip",
    ]
    assert offline.only_run().series["loss"] == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.slow
def test_a_killed_logging_process_leaves_each_result_in_one_archive(tmp_path, offline):
    with Tracker(tmp_path / "run", [offline.sink()]) as run:
        run.log({"loss": 1})
        wait_until(lambda: list(offline.directory.glob(".*.draft/*.zip")), timeout=120)
        [process] = logging_processes(supervisors(os.getpid())[-1])
        process.kill()
        run.log({"loss": 2})
    assert len(list(offline.directory.iterdir())) == 1
    assert offline.only_run().series["loss"] == [(0, 1), (1, 2)]


@pytest.mark.slow
def test_the_sdks_silent_failures_are_sent_again_or_counted(tmp_path, online, proxied, monkeypatch):
    answers = {
        "/metric": [503, None, 503],
        "/log-other": [LOSE_REPLY],
        "/visualizations/upload": [413] * 99,
    }
    monkeypatch.setattr(
        "comet_ml.connection.connection_upload.calculate_backoff_time", lambda **_: 0
    )

    def trouble(path, body):
        waiting = next((each for call, each in answers.items() if call in path), None)
        return waiting.pop() if waiting else None

    monkeypatch.setenv("COMET_URL_OVERRIDE", f"{proxied(online.url, trouble).url}/clientlib/")
    monkeypatch.setenv("COMET_HTTP_SESSION_RETRY_TOTAL", "0")
    bench = Bench(tmp_path, online.sink(tags=["a"]))
    bench.log({"loss": 1})
    bench.log_image({"loss": 2})
    bench.log({"loss": 3})
    bench.log_artifact({"weights": b"1"}, aliases=["latest", "best"])
    bench.end()
    standing = bench.deliver()

    assert (answers["/metric"], answers["/log-other"], standing.pending) == ([], [], False)
    assert ["(413)" in reason for reason in standing.dropped] == [True]
    run = online.only_run()
    assert (run.series["loss"], run.status) == ([(0, 1), (1, 2), (2, 3)], "finished")
    assert (run.others["Name"], run.facts["tags"]) == ("run", ["a"])
    assert online.artifacts == [(f"model-{bench.info.id}", "model", ["best"])]
    assert [(name, content) for name, _, content in run.of_type("artifact")] == [("weights", b"1")]
    links = bench.sink.links(bench.info, standing.cursor.state, "")
    assert links.run_url == f"{online.url}/team/tests/{bench.info.key}"


def test_a_wrong_key_stops_the_sink_and_is_not_shown(tmp_path, online):
    bench = Bench(tmp_path, online.sink(api_key="another-key-of-a-test"))
    bench.log({"loss": 1})
    standing = bench.deliver()
    assert (standing.cursor.stopped, standing.pending) == (True, True)
    assert standing.cursor.error == "Comet refuses the key"


@pytest.mark.parametrize("is_online", [True, False])
def test_a_disabled_sink_needs_no_key_and_writes_nothing(tmp_path, is_online):
    bench = Bench(tmp_path, CometSink(is_online, offline_directory=tmp_path / "a", disabled=True))
    bench.log({"loss": 1})
    bench.end()
    assert not bench.deliver().pending
    assert not list(tmp_path.rglob("*.zip"))


def test_sync_writes_archives(tmp_path, offline):
    bench = Bench(tmp_path / "run", JsonlSink())
    bench.log({"loss": 1})
    bench.end()
    assert replay(tmp_path / "run", [f"comet:team/p:{offline.directory}"])
    run = offline.only_run()
    assert run.series["loss"] == [(0, 1)]
    assert (run.facts["workspace"], run.facts["project_name"]) == ("team", "p")


def test_the_key_is_never_stored_and_comes_back_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", COMET_KEY)
    (tmp_path / "t.yaml").write_text(
        "sinks:\n  comet:\n    api_key: ${KEY}\n    project_name: 2024\n    online: ${ON:-true}\n"
    )
    [sink] = read_arguments(tmp_path / "t.yaml", lambda sinks: sinks)
    assert (sink.key.value, sink.project_name, sink.online) == (COMET_KEY, "2024", True)
    stored = pickle.dumps(sink)
    assert COMET_KEY.encode() not in stored
    with pytest.raises(ValueError, match="set COMET_API_KEY"):
        prepare_sinks([pickle.loads(stored)])
    monkeypatch.setenv("COMET_API_KEY", COMET_KEY)
    assert prepare_sinks([pickle.loads(stored)])[0].key.value == COMET_KEY


def test_every_argument_of_an_experiment_is_known():
    import comet_ml

    for cls in (comet_ml.Experiment, comet_ml.OfflineExperiment):
        assert inspect.signature(cls).parameters.keys() - {*ARGUMENTS} <= {"kwargs"}


def test_mistakes_are_named_before_a_run_starts(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="Did you mean 'project_name'"):
        CometLoggerCallback(project="p")
    monkeypatch.setitem(sys.modules, "comet_ml", None)
    with pytest.raises(ValueError, match=r"ray_trackers\[comet\]"):
        Tracker(tmp_path, [CometSink(False)])


def test_two_projects_keep_their_own_archives_and_a_status_of_the_users_stays(tmp_path, offline):
    with Tracker(tmp_path / "run", [offline.sink()]) as run:
        run.set_tags({"status": "baseline"})
        run.log({"loss": 1})
    others = offline.only_run().others
    assert (others["status"], others["status--logged"]) == ("finished", "baseline")
    run_command("sync", tmp_path / "run", "--to", f"comet:team/other:{offline.directory}")
    projects = [
        json.loads(zipfile.Path(file, "experiment.json").read_text())["project_name"]
        for file in offline.directory.glob("*.zip")
    ]
    assert sorted(projects) == ["other", "tests"]
