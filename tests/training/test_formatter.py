import logging
import re
import socket
import sys
from datetime import datetime

from ray_trackers.training import LogFormatter
from tests.support.processes import run_file

LINE = re.compile(r"(\w+) (\S+ \S+) (\S+) rank (\d+) (\S+:\d+)\] (.*)", re.DOTALL)


def record(message, *arguments, exc_info=None):
    return logging.LogRecord(
        "a", logging.WARNING, "/src/train.py", 88, message, arguments, exc_info
    )


def test_a_line_has_level_time_host_rank_and_place(monkeypatch):
    formatter = LogFormatter()
    monkeypatch.setenv("RANK", "3")  # After the formatter is made, as in a real job.
    entry = record("%d%% done", 40)
    entry.created = 1_700_000_000.25

    level, time, *rest = LINE.fullmatch(formatter.format(entry)).groups()

    assert level == "WARNING"
    assert datetime.fromisoformat(time).timestamp() == 1_700_000_000.25
    assert datetime.fromisoformat(time).tzinfo is not None
    assert rest == [socket.gethostname(), "3", "train.py:88", "40% done"]


def test_a_traceback_follows_its_message():
    try:
        raise OSError("disk full")
    except OSError:
        text = LogFormatter().format(record("Save failed", exc_info=sys.exc_info()))
    assert "] Save failed\nTraceback" in text
    assert text.endswith("OSError: disk full")


def test_an_absl_app_names_the_callers_line_once(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "from absl import app, logging\n"
        "from ray_trackers.training import LogFormatter\n"
        "def main(argv):\n"
        "    logging.get_absl_handler().setFormatter(LogFormatter())\n"
        "    logging.info('step %d', 7)\n"
        "    logging.log_first_n(logging.ERROR, 'diverged', 1)\n"
        "app.run(main)\n"
    )
    lines = run_file(script, RANK="2").stderr.splitlines()
    assert [LINE.fullmatch(line).group(1, 4, 5, 6) for line in lines] == [
        ("INFO", "2", "job.py:5", "step 7"),
        ("ERROR", "2", "job.py:6", "diverged"),
    ]
