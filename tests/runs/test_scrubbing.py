"""What `excludes` hides in a config shows in no text that we store or send."""

import json
import pprint
import shlex
import subprocess
from urllib.parse import quote

import pytest
import yaml

from ray_trackers import Table, Text, Tracker
from ray_trackers.common.errors import guarded
from ray_trackers.common.secrets import Scrubber, redact
from ray_trackers.events.scrubbing import excluded_texts
from ray_trackers.events.selection import Selection
from ray_trackers.sinks import JsonlSink
from tests.support.trackers import Jsonl, files_in

PEM = "-----BEGIN KEY-----\nQQQQQQQQ+QQQ/Q\nQQQQQQQQQQ==\n-----END KEY-----\n"


@pytest.mark.parametrize(
    "value",
    [
        PEM,
        " ".join(["QQQQQ"] * 30),
        "QQ\\QQ\\nQQ",
        "Q'Q\"Q Q$Q",
        "Q'QQQ",
        "QéQ€Q<Q>",
        "QQQQ",
        b"QQQQ\x00QQ",
        314159,
    ],
)
@pytest.mark.parametrize(
    "show",
    [
        repr,
        ascii,
        pprint.pformat,
        lambda config: str(config["password"]),
        lambda config: json.dumps(config, default=str),
        lambda config: repr(json.dumps(config, default=str, ensure_ascii=False)),
        lambda config: shlex.join(["login", str(config["password"])]),
        lambda config: f"GET /?p={quote(str(config['password']))}",
        lambda config: yaml.dump({"password": str(config["password"])}, allow_unicode=True),
    ],
)
def test_in_its_usual_spellings(value, show):
    config = {"password": value, "lr": 0.1}
    (scrubber := Scrubber()).add(excluded_texts(config, Selection(excludes=["password"]), print))
    assert "***" in (shown := redact(show(config)))
    assert "Q" not in shown
    assert "314159" not in shown
    del scrubber


def test_a_value_that_is_also_shown_stays_and_a_long_list_crowds_out_no_password():
    config = {
        "words": [f"word {n}" for n in range(2000)],
        "password": "hunter2",
        "a": "x",
        "b": "x",
    }
    dropped, selection = [], Selection(excludes=["words", "password", "a"])
    texts = excluded_texts(config, selection, lambda *loss: dropped.append(loss))
    assert (len(texts), "hunter2" in texts, "x" in texts, len(dropped)) == (1000, True, False, 1)


def test_in_every_record_and_every_file(tmp_path, mlflow_sqlite, monkeypatch, warnings_shown):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    password, late = "hunter2", "told-" + "later"
    config = {"password": password, "phase": "train", "dsn": f"host=db pw={password}"}

    def train():
        sinks = [JsonlSink(), mlflow_sqlite.sink()]
        with Tracker(tmp_path, sinks, config=config, excludes=["password", "phase"]) as run:
            run.update_config({"db": {"password": late}, "again": f"pw={password}"})
            command = f"login {password} {late}"
            run.log({"command": command, "stage": "train", "short": Text(command)})
            run.log({"long": Text(f"{command} " * 1000), "table": Table({"command": [command]})})
            run.set_tags({"started_by": command})
            run.log_artifact(f"/missing/{password}", "model")
            with guarded("a step failed", print):
                raise KeyError(command)
            subprocess.run(["false", password], check=True, timeout=30)

    with pytest.raises(subprocess.CalledProcessError):
        train()
    landed = mlflow_sqlite.only_run()
    assert "['false', '***']" in landed.tags["error"]
    assert [landed.tags[key] for key in ("command", "stage")] == ["login *** ***", "train"]
    assert Jsonl.read(tmp_path).values("short") == ["login *** ***"]
    stored = files_in(tmp_path) | mlflow_sqlite.files(landed)
    assert b"KeyError: 'login *** ***'" in stored["cache/ray_trackers/errors.log"]
    stored |= {"tags": repr(landed.tags).encode(), "warnings": repr(warnings_shown()).encode()}
    assert [n for n, data in stored.items() if b"hunter2" in data or b"told-later" in data] == []
