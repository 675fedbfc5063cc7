import re
from pathlib import Path

from ray_trackers.common.errors import guarded
from ray_trackers.sinks import Secret


def fail(text):
    said = []
    with guarded("the sweep goes on", said.append):
        {}[text]
    return said[0]


def test_a_caught_error_names_a_log_with_its_scrubbed_traceback_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    key = Secret("k" * 40).value
    [line] = {fail(key) for _ in range(3)}
    path = re.fullmatch(r"the sweep goes on: KeyError: '\*\*\*' \(traceback in (.*)\)", line)[1]
    log = Path(path).read_text()
    assert (log.count("in fail"), key in log, Path(path).stat().st_mode & 0o077) == (1, False, 0)


def test_a_log_that_cannot_be_written_costs_only_itself(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert fail("x") == "the sweep goes on: KeyError: 'x'"
