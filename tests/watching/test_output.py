"""From a log file to the journal, without a cluster."""

import logging
import re
from logging.handlers import RotatingFileHandler
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_trackers.cluster.watching import logs, output, rotation
from ray_trackers.cluster.watching.output import OutputCapture
from ray_trackers.common import limits
from ray_trackers.events.records import Output
from ray_trackers.sinks import Secret
from tests.support.recording import journalled, recorder_in

NESTED = "\router 0%\n\rinner 1%\x1b[A\n\n\rthird\x1b[A\x1b[A\router 100%\n"
REPORT = "Reporting training result 1: TrainingReport(metrics={'hidden': "
RAYS = ':job_id:01\n:actor_name:f\nmine\n{"__magic_token__": "__ray_tqdm_magic_token__"}\n'


def read_all(file, ends, only_end=False):
    """Read as if the file had had each of these sizes in turn."""
    with open(file, "rb") as stream:
        start, *marks = (rotation.mark(stream, offset) for offset in [0, *ends])
    pieces = []
    for end in marks:
        while True:
            last = end == marks[-1]
            pieces.append(logs.read(str(file), start, end, is_last=last, only_end=only_end))
            start = pieces[-1]["mark"]
            if not pieces[-1]["more"]:
                break
    return pieces


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\r 1%\r 50%\r100%\nnext\r\n", "100%\nnext\n"),
        ("1%\r2%\r", "2%\n"),
        ("\r50%\r   \rsaved\n\r60%", "saved\n60%\n"),
        ("\x1b[1;31mred\x1b[0m\x00\x08\n\n", "red\n\n"),
        (NESTED, "outer 100%\n"),
        (RAYS, "mine\n"),
        (f"{REPORT}1}})\nmine\n{REPORT}array([[1],\n [2]])}}) from rank 0\ntoo\n", "mine\ntoo\n"),
    ],
)
def test_lines_are_as_a_terminal_would_leave_them(printed, shown, tmp_path):
    (file := tmp_path / "log").write_bytes(data := printed.encode())
    assert "".join(piece["text"] for piece in read_all(file, [len(data)])) == shown


@given(st.text("aé€ \r\n", max_size=30), st.data())
def test_it_makes_no_difference_when_the_file_is_read(tmp_path_factory, text, data):
    (file := tmp_path_factory.getbasetemp() / "growing.log").write_bytes(whole := text.encode())
    ends = sorted({*data.draw(st.lists(st.integers(0, len(whole)))), len(whole)})
    in_parts, at_once = read_all(file, ends), read_all(file, ends[-1:])
    assert "".join(piece["text"] for piece in in_parts) == at_once[0]["text"]


def test_a_long_bar_costs_no_lines_and_a_flood_is_not_read(tmp_path):
    (file := tmp_path / "log").write_bytes(b"first\n" + b"\r50%" * 10**6 + b"\nlast\n")
    assert "".join(p["text"] for p in read_all(file, [file.stat().st_size])) == "first\n50%\nlast\n"
    with file.open("ab") as flooding:
        flooding.truncate(1 << 36)
        flooding.write(b"\nthe end\n")
    [piece] = read_all(file, [file.stat().st_size], only_end=True)
    assert (piece["text"], piece["skipped"]) == ("the end\n", (1 << 36) + 1)


def test_what_a_worker_printed_for_earlier_tasks_is_not_the_trials(tmp_path):
    (file := tmp_path / "log").write_text(":task_name:other\ntheirs\n:actor_name:f\nours\n")
    turn, [(_, start, *_)] = logs.current_turn([str(file)])
    assert (turn, file.read_text()[start:]) == (0, ":actor_name:f\nours\n")


class RotatingLog:
    """Python's handler names and deletes its backups as Ray does."""

    def __init__(self, path, backups):
        self.path, self.printed = str(path), ""
        self._handler = RotatingFileHandler(path, maxBytes=100, backupCount=backups)

    def print(self, *lines):
        for line in lines:
            self._handler.emit(logging.makeLogRecord({"msg": line}))
            self.printed += f"{line}\n"

    def read(self, start, end=None):
        text, end = "", end or rotation.end_of(self.path)
        while True:
            piece = logs.read(self.path, start, end, is_last=False, only_end=False)
            text, start = text + "GAP\n" * piece["has_gap"] + piece["text"], piece["mark"]
            if not piece["more"]:
                return text, start


@pytest.mark.parametrize("lines_at_once", [1, 9, 10, 25])
def test_no_line_is_lost_or_repeated_when_the_log_is_rotated(lines_at_once, tmp_path):
    log, text = RotatingLog(tmp_path / "log", backups=3), ""
    _, [place] = logs.current_turn([log.path])
    for start in range(0, 200, lines_at_once):
        log.print(*(f"line {number:04}" for number in range(start, start + lines_at_once)))
        new, place = log.read(place)
        text += new
    assert text == log.printed


def test_a_turn_ends_in_a_backup_and_deleted_lines_are_a_gap(tmp_path):
    log = RotatingLog(tmp_path / "log", backups=1)
    log.print(":actor_name:f", *(f"first {number:03}" for number in range(10)))
    _, [start] = logs.current_turn([log.path])
    end, first = rotation.end_of(log.path), log.printed.removeprefix(":actor_name:f\n")
    assert log.read(start, end)[0] == first
    log.print(*(f"other {number:03}" for number in range(9)))
    assert log.read(start, end)[0] == "GAP\nfirst 008\nfirst 009\n"
    for _ in range(6):  # Inodes are used again, and those files are others all the same.
        log.print(*(f"later {len(log.printed) + number:03}" for number in range(9)))
        assert log.read(start, end)[0] == "GAP\n"
    gap, kept = log.read(end)[0].split("\n", 1)
    assert (gap, log.printed.endswith(kept), len(kept) > 90) == ("GAP", True, True)
    assert logs.current_turn([log.path]) == (0, [rotation.GONE])


def test_a_running_bar_gets_a_line_now_and_then(tmp_path, monkeypatch):
    (file := tmp_path / "log").write_bytes(b"done\n\r 1%\r\x1b[32m 2%")
    _, [start] = logs.current_turn([str(file)])
    piece = logs.read(str(file), start, rotation.end_of(str(file)), is_last=False, only_end=False)
    assert (piece["text"], piece["bar"]) == ("done\n", " 2%\n")

    monkeypatch.setattr(output, "time", clock := SimpleNamespace(monotonic=lambda: 1))
    bar, shown = output.RunningBar(), []
    for second in range(1, 86_400):
        clock.monotonic = lambda now=second: now
        shown += [second] if bar.line_due(f"{second}\n" * (second != 3)) else []
    assert (shown[:3], shown[-1] - shown[-2]) == ([9, 19, 29], 600)


def test_lines_that_wait_for_their_allowance_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_FREE_CHARACTERS", 0)
    monkeypatch.setattr(output, "_CHARACTERS_PER_SECOND", 0)
    capture = OutputCapture(recorder := recorder_in(tmp_path), (warnings := []).append)
    capture.add("a\n")
    capture.add_gap()
    capture.add("b\n")
    assert text_of(recorder) == "a\n"
    capture.write_end()
    assert re.fullmatch(r"a\n\[ray_trackers: lines are missing.*\]\nb\n", text_of(recorder))
    assert "RAY_ROTATION_MAX_BYTES" in warnings[0]


def text_of(recorder):
    return "".join(record.text for record in journalled(recorder, Output))


@pytest.mark.parametrize("lines_at_once", [1, 7, 1000])
def test_past_the_limit_the_start_and_the_end_are_kept(lines_at_once, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_START_CHARACTERS", 100)
    monkeypatch.setattr(limits, "OUTPUT_END_CHARACTERS", 50)
    lines, warnings = [f"line {number:04}\n" for number in range(1000)], []
    capture = OutputCapture(recorder := recorder_in(tmp_path), warnings.append)
    for start in range(0, len(lines), lines_at_once):
        capture.add("".join(lines[start : start + lines_at_once]))
    capture.write_end()
    gap = "[ray_trackers: about 9,850 characters are left out here]\n"
    assert (text_of(recorder), len(set(warnings))) == ("".join([*lines[:10], gap, *lines[-5:]]), 1)
    assert OutputCapture(recorder_in(tmp_path), print).is_full  # Also after a restore.


@pytest.mark.parametrize("limit", range(30, 60, 7))
def test_no_cut_leaves_a_part_of_a_secret(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_START_CHARACTERS", limit)
    monkeypatch.setattr(limits, "OUTPUT_END_CHARACTERS", limit)
    key = Secret("Q" * 20).value
    capture = OutputCapture(recorder := recorder_in(tmp_path), lambda text: None)
    recorder.scrubber.add(["ZZZZZZZZ"])
    for _ in range(3):
        capture.add(f"{key} ZZZZZZZZ mysql://me:XXXX@host " * 9 + "\n")
    capture.write_end()
    assert text_of(recorder).startswith("*** *** mysql://me:***@host")
    assert not re.search("[QZX]", text_of(recorder))
