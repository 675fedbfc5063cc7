import contextlib
import io
import math
import os
import pty
import signal
import socket
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner
from rich.console import Console

from ray_trackers.cli import main
from ray_trackers.events import records
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.readers.errors import ReadError
from ray_trackers.watch import terminal
from tests.support.live_sweeps import DESTINATION
from tests.support.processes import environment, wait_until


def lines_of(snapshot, width=120, height=40):
    console = Console(file=io.StringIO(), width=width)
    console.print(terminal.screen(snapshot, width, height))
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_the_screen_has_statuses_silences_alerts_and_the_backlog(sweep, watch):
    sweep.start({"lr": 1}).report(3, 1).end()
    hung = sweep.start({"lr": 2}).report(2, ago=630)
    sweep.start({"lr": 3})
    CursorFile(hung.journal, DESTINATION.id).save(Cursor(error="Connection refused"))
    sweep.add(records.Alert, kind="user", title="[red]hung\x1b[2J", text="a\nb", level="error")
    watcher = watch(sweep.directory)

    lines = lines_of(watcher.snapshot)
    assert lines[1:4] == [
        "State running",
        "Ranked by loss, lowest first, at each trial's last step",
        "Trials 3: 1 finished, 2 running",
    ]
    assert "jsonl 3 results 10 min failing: Connection refused" in lines
    assert [line[9:] for line in lines if "hung" in line] == [r"error [red]hung\x1b[2J: a b"]
    assert lines[-3].startswith("1 train_jsonl_00000 1 finished 2 ")
    assert lines[-2].startswith("2 train_jsonl_00001 2 running 10 min ago 1 ")
    assert lines[-1].startswith("train_jsonl_00002 no value running none in ")
    assert not [line for line in lines if "sync" in line]

    sweep.die()
    lines = lines_of(watcher.refresh(), width=120 + len(str(sweep.directory)))
    assert lines[1].startswith("State died")
    assert f"To deliver what is pending: ray-trackers sync {sweep.directory}" in lines


def test_a_small_screen_keeps_the_best_and_those_in_trouble(sweep, watch):
    for loss in range(60):
        trial = sweep.start({"lr": loss}).report(loss)
        if loss < 30:
            trial.end()
    sweep.start({"lr": 98}).report(98, ago=900)
    sweep.start({"lr": 99}).report(math.nan)
    lines = lines_of(watch(sweep.directory).snapshot, 80, 24)
    numbers = [int(line.split("train_jsonl_")[1][:5]) for line in lines[6:] if "train_" in line]
    assert len(lines) == 23
    assert (numbers[:3], numbers[-2:]) == ([0, 1, 2], [60, 61])
    assert lines[-1].startswith(f"Not shown: {62 - len(numbers)} of the trials")


def test_into_a_pipe_it_prints_each_change_and_ends_with_the_sweep(sweep, monkeypatch):
    trial, nothing = sweep.start({}), lambda: None
    steps = [nothing, lambda: trial.report(0.25), nothing, trial.end, sweep.finish, nothing]

    def refresh(watcher):
        steps.pop(0)()
        watcher.refresh()

    monkeypatch.setattr(terminal, "_refresh_soon", refresh)
    done = CliRunner().invoke(main, ["watch", str(sweep.directory)], catch_exceptions=False)
    states = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("State")]
    assert (done.exit_code, states, steps) == (0, ["running"] * 3 + ["finished"], [])
    assert done.stdout.count("train_jsonl_00000, with 0.25") == 3


def test_into_a_pipe_it_gives_up_on_what_stays_unreadable(sweep, watch, monkeypatch):
    monkeypatch.setattr(terminal, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(terminal, "PATIENCE_SECONDS", 0)
    watcher = watch(sweep.directory)
    sweep.directory.rename(sweep.directory.with_name("moved"))
    with pytest.raises(ReadError, match="no such file"):
        terminal.log(watcher, Console(file=io.StringIO()))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_on_a_terminal_it_redraws_and_gives_the_screen_back(sweep, ending):
    trial, seen = sweep.start({}).report(0.75), bytearray()
    ours, theirs = pty.openpty()

    def read():
        with contextlib.suppress(OSError):  # Linux says so when the other end is closed.
            while data := os.read(ours, 4096):
                seen.extend(data)

    command = [sys.executable, "-m", "ray_trackers", "watch", str(sweep.directory)]
    process = subprocess.Popen(command, stdout=theirs, env=environment(TERM="xterm"))
    os.close(theirs)
    (reader := threading.Thread(target=read, daemon=True)).start()
    try:
        wait_until(lambda: b"with 0.75" in seen)
        trial.report(0.125)
        wait_until(lambda: b"with 0.125" in seen)
        process.send_signal(ending)
        assert process.wait(60) == 0
    finally:
        process.kill()
        reader.join(60)
        os.close(ours)
    assert b"with 0.125" in seen.partition(b"\x1b[?1049l")[2]


def test_bad_input_exits_2(sweep):
    sweep.start({}).report({"x": 1})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, complaint in [
            (["missing"], "no such file or directory"),
            ([sweep.directory, "--metric", "x"], "Add --mode"),
            ([sweep.directory, "--port", 80], "needs --serve"),
            ([sweep.directory, "--serve", "--port", taken.getsockname()[1]], "cannot be used"),
        ]:
            done = CliRunner().invoke(main, ["watch", *map(str, arguments)])
            assert (done.exit_code, complaint in done.output) == (2, True), done.output
