import json
import math
import pickle
import sys
import time

import numpy as np
import pytest
import requests

from ray_trackers import Audio, Histogram, Image, Table, Text, Tracker, TrackioLoggerCallback, Video
from ray_trackers.events import records
from ray_trackers.journal.status import survey
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks import JsonlSink, RunInfo, TrackioSink
from ray_trackers.sinks.destinations import prepare_sinks
from ray_trackers.sync import replay
from tests.sinks import test_sink_contract as ours
from tests.support.delivering import Bench
from tests.support.media_samples import FRAMES, PCM, PIXELS, SIGNAL, frames_of, pixels_of, sound_of
from tests.support.trackers import files_in
from tests.support.trackio_store import TOKEN, Trackio, needs
from tests.support.troubled_proxy import LOSE_REPLY, Reply


@pytest.fixture(autouse=True)
def _installed():
    needs("trackio")


@pytest.fixture(params=["trackio_local", "trackio_http"])
def trackio(request):
    return request.getfixturevalue(request.param)


class TestLocalStore(ours.OnTracker):
    fixture = "trackio_local"
    awkward_values = ours.OnTracker.awkward_values | {"step": 1004, "time": 1005, "big": 2**70}


class TestServer(TestLocalStore):
    fixture = "trackio_http"


def test_each_kind_of_value_lands_in_its_place(tmp_path, trackio_local, trackio_http):
    (tmp_path / "weights").write_bytes(b"1")
    sinks = [trackio_local.sink(group="g"), trackio_http.sink(group="g")]
    with Tracker(
        tmp_path / "run", sinks, config={"opt": {"lr": 0.1}}, goals={"loss": "min"}
    ) as run:
        run.log({"loss": 0.5, "ok": True, "step": 7, "bad": math.nan}, 3)
        run.log({"image": Image(PIXELS, caption="c"), "audio": Audio(SIGNAL, 8000)}, 4)
        run.log({"video": Video(FRAMES), "text": Text("hello"), "spread": Histogram([1, 2, 2])}, 5)
        run.log({"table": Table([[1, Image(PIXELS)]], columns=["n", "picture"])}, 6)
        run.log({"many": [Image(PIXELS), Image(PIXELS[:2])]}, 7)
        run.log_rows("rows", [{"prompt": "a", "reward": 1}])
        run.log_artifact(tmp_path / "weights", "my model")

    [status] = survey(tmp_path / "run")[0]
    assert [(each.pending, each.dropped) for each in status.deliveries] == [(False, {})] * 2
    for store in (trackio_local, trackio_http):
        landed = store.only_run()
        last = {key: points[-1][1] for key, points in landed.series.items()}
        assert landed.series["loss"] == [(3, 0.5)]
        assert (last["ok"], last["__step"], last["bad"]) == (1, 7, "NaN")
        expected = {
            "opt/lr": 0.1,
            "_Group": "g",
            "summary/best/loss": 0.5,
            "run/status": "finished",
        }
        assert expected.items() <= landed.config.items()
        for picture in (last["image"], last["many/0"], last["table"]["_value"][0]["picture"]):
            assert np.array_equal(pixels_of(store.media(picture)), PIXELS)
        assert (last["image"]["caption"], last["text"]["_value"]) == ("c", "hello")
        assert sound_of(store.media(last["audio"])) == (8000, PCM)
        assert np.array_equal(frames_of(store.media(last["video"])), FRAMES)
        assert sum(last["spread"]["values"]) == 3
        assert last["rows"]["_value"] == [{"prompt": "a", "reward": 1}]
        assert store.files(landed)["1/weights"] == b"1"
    assert not [name for name, data in files_in(tmp_path / "run").items() if TOKEN.encode() in data]


def test_times_output_usage_alerts_and_what_has_no_place(tmp_path, trackio):
    bench = Bench(tmp_path, trackio.sink())
    bench.journal.append(records.Result(time=1e9, number=1, step=4, values={"loss": 1}))
    usage = {"system/cpu": 50, "system/seconds": 1}
    bench.add(records.Result, number=2, step=1, axis="system/seconds", scope="system", values=usage)
    bench.add(records.Alert, kind="user", title="Reward collapsed", text="to 0")
    bench.add(records.ChartRule, name="loss")
    bench.add(records.Artifact, number=1, name="data", type="dataset", folder="", uri="s3://b/a b")
    bench.add(records.Failure, attempt=1, traceback="ValueError: oh")
    printed = [f"{letter * 70_000}\n" for letter in "abc"]
    for text in printed:
        bench.add(records.Output, text=text)
        bench.deliver()
    bench.end("failed")
    bench.deliver()
    for cursor in bench.journal.directory.glob("cursors/*.json"):
        cursor.unlink()  # All is sent again.
    assert bench.deliver().dropped == {"Trackio has no place for define_metric": 1}

    run = trackio.only_run()
    assert (run.values("__reported_at") if trackio.url else run.times["loss"]) == [1e9]
    assert (run.status, run.config["run/error"]) == ("failed", "ValueError: oh")
    [(sample,)] = trackio.query("SELECT metrics FROM system_metrics")
    assert json.loads(sample) == {"system/cpu": 50}
    alerts = trackio.query("SELECT title, text, level, step FROM alerts")
    assert alerts == [("Reward collapsed", "to 0", "warn", 4)]
    [(manifest,)] = trackio.query("SELECT manifest FROM artifact_versions")
    assert json.loads(manifest)[0]["ref"] == "s3://b/a%20b"
    if trackio.url:
        asked = {"project": trackio.project, "run_id": run.raw, "max_chars": None}
        shown = requests.post(f"{trackio.url}/api/get_console_output", json=asked, timeout=60)
        assert shown.json()["data"]["text"] == "".join(printed)


def test_lost_replies_and_throttling_repeat_nothing(tmp_path, trackio_http, proxied):
    answers, asked = [Reply(429, headers=(("Retry-After", "1"),)), LOSE_REPLY], []

    def trouble(path, body):
        asked.append(time.monotonic())
        return answers.pop(0) if answers else None

    bench = Bench(tmp_path, trackio_http.sink(server_url=proxied(trackio_http.url, trouble).url))
    bench.log({"loss": 1})
    bench.end()
    assert not bench.deliver().pending
    assert trackio_http.only_run().series["loss"] == [(0, 1)]
    assert asked[1] - asked[0] >= 1


def test_a_wrong_token_stops_the_sink_and_drops_nothing(tmp_path, trackio_http):
    bench = Bench(tmp_path, trackio_http.sink(write_token="another-token"))
    bench.log({"loss": 1})
    standing = bench.deliver()
    assert (standing.cursor.stopped, standing.pending, standing.dropped) == (True, True, {})
    assert "refuses the write token" in standing.cursor.error


def test_a_store_on_a_network_file_system_is_left_to_the_dashboard(tmp_path, monkeypatch):
    from trackio import fragments

    monkeypatch.setenv("TRACKIO_STORAGE_MODE", "jsonl")
    store = Trackio(tmp_path / "store")
    bench = Bench(tmp_path / "run", store.sink())
    bench.log({"loss": 1})
    bench.deliver()
    bench.end()
    bench.deliver()
    assert not list(store.directory.glob("*.db"))
    fragments.import_inbox_dir(store.directory / "inbox")
    assert (store.only_run().series["loss"], store.only_run().status) == ([(0, 1)], "finished")


def test_sync_sends_a_run_to_a_store_and_to_a_server(tmp_path, trackio_local, trackio_http):
    bench = Bench(tmp_path / "run", JsonlSink())
    bench.log({"loss": 1})
    bench.end()
    targets = [
        f"trackio:{trackio_local.directory}/{trackio_local.project}",
        f"trackio:{trackio_http.url}/?project={trackio_http.project}&write_token={TOKEN}",
    ]
    assert replay(tmp_path / "run", targets)
    for store in (trackio_local, trackio_http):
        assert store.only_run().series["loss"] == [(0, 1)]


def test_the_token_is_never_stored_and_comes_back_from_the_environment(tmp_path, monkeypatch):
    url = f"http://127.0.0.1:9/?project=p&write_token={TOKEN}"
    (tmp_path / "t.yaml").write_text(
        f"sinks:\n  trackio:\n    server_url: {url}\n    group: 2024\n"
    )
    [sink] = read_arguments(tmp_path / "t.yaml", lambda sinks: sinks)
    assert (sink.project, sink.group, sink.token.value) == ("p", "2024", TOKEN)
    links = sink.links(RunInfo(key="k", id="i", name="n", started=0), {}, "")
    assert links.run_url == "http://127.0.0.1:9/?project=p&run_ids=k"
    stored = pickle.dumps(sink)
    assert TOKEN.encode() not in stored
    with pytest.raises(ValueError, match="set TRACKIO_WRITE_TOKEN"):
        prepare_sinks([pickle.loads(stored)])
    monkeypatch.setenv("TRACKIO_SERVER_URL", url)
    assert prepare_sinks([pickle.loads(stored)])[0].token.value == TOKEN


def test_the_default_store_is_the_one_that_the_dashboard_opens(tmp_path, monkeypatch):
    from trackio import utils

    assert prepare_sinks([TrackioSink()])[0].directory == str(utils._get_trackio_dir())
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path))
    assert prepare_sinks([TrackioSink()])[0].directory == str(tmp_path)


def test_mistakes_are_named_before_a_run_starts(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="server_url"):
        TrackioLoggerCallback(server_uri="http://127.0.0.1:9")
    with pytest.raises(ValueError, match="must start with http"):
        TrackioSink(server_url="127.0.0.1:9")
    monkeypatch.setitem(sys.modules, "trackio", None)
    with pytest.raises(ValueError, match=r"ray_trackers\[trackio\]"):
        Tracker(tmp_path, [TrackioSink()])


def test_a_status_of_the_users_stays_beside_the_runs_own(tmp_path, trackio_local):
    with Tracker(tmp_path, [trackio_local.sink()], config={"run": {"status": "mine"}}) as run:
        run.set_tags({"status": "baseline"})
        run.log({"loss": 1})
    config = trackio_local.only_run().config
    found = [config[f"run/status{suffix}"] for suffix in ("", "--logged", "--config")]
    assert found == ["finished", "baseline", "mine"]
