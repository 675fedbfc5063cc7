"""Reading Ray's log files of a worker, on the worker's own node.

A reused actor prints for one trial after another. So it notes in a file beside its logs how long
they were when each turn began, and no turn is read past the start of the next.

This module is pickled by value with `rotation`, and must import nothing else of ours.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import mmap
import os
import re
import stat
import time
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from ray_trackers.cluster.watching.rotation import GONE, Mark, end_of, index_of, mark, opened, size

_WINDOW_BYTES = 1 << 20
_LINE_BUFFERED = 1
_PIPE_SECONDS = 0.05
#: What Ray prints for its own log monitor.
_RAYS_OWN = re.compile(
    r"^(:(job_id|actor_name|task_name|task_attempt_\w+):|.*__ray_tqdm_magic_token__).*\n", re.M
)
#: Ray Train repeats each report, with what `excludes` hides. An array in it takes several lines.
_TRAINS_REPORT = re.compile(
    r"^Reporting training result \d+: (?:(?:.*\n(?!Reporting))*?.*\) from rank \d+)?.*\n", re.M
)
#: A nested progress bar goes down a line, draws itself, and comes up again.
_DOWN_AND_UP = re.compile(rb"\n[^\n]*?\x1b\[1?A")
_DEEPEST_BAR = 8
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def find_logs(pid: int) -> list[str]:
    """Return a worker's stdout and stderr, which outlive it, or nothing if Ray keeps none."""
    opened = (Path(file.path) for file in psutil.Process().open_files())
    directory = next((path.parent for path in opened if path.name.startswith("python-core")), None)
    found = directory.glob(f"worker-*-{pid}.out") if directory else ()
    newest = max(found, key=os.path.getmtime, default=None)
    return [str(newest), str(newest.with_suffix(".err"))] if newest else []


def turns(logs: list[str]) -> list[list[Mark]]:
    """Return where each turn after the first begins, in each of the logs."""
    try:
        return [json.loads(line) for line in _turns_file(logs).read_text().split("\n")[:-1]]
    except FileNotFoundError:
        return []


def current_turn(logs: list[str]) -> tuple[int, list[Mark]]:
    """Return the number of the turn that is under way, and where it begins."""
    later = turns(logs)
    return len(later), later[-1] if later else [_start_of_actor(log) for log in logs]


def note_turns(actor: Any, logs: list[str]) -> None:
    """In a Tune trial's process: begin a turn whenever Tune hands the actor to another trial."""
    from ray.tune.trainable import FunctionTrainable

    cls = type(actor)
    reset_config = cls.reset_config
    if getattr(reset_config, "notes_turns", False):
        return
    # A function's is where the old trial's `finally` runs. A class's sets up the new trial.
    ends_the_old = isinstance(actor, FunctionTrainable)

    @functools.wraps(reset_config)
    def reset_and_note(*args: Any, **kwargs: Any) -> Any:
        if not ends_the_old:
            _begin_turn(logs)
        try:
            return reset_config(*args, **kwargs)
        finally:
            if ends_the_old:
                _begin_turn(logs)

    reset_and_note.notes_turns = True  # type: ignore[attr-defined]
    cls.reset_config = reset_and_note


def flush_native_lines() -> None:
    """C holds back what it prints to a file until 4 KiB have gathered, and a crash loses that."""
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    for name in ("stdout", "__stdoutp"):  # Linux; macOS.
        with contextlib.suppress(ValueError):
            stream = ctypes.c_void_p.in_dll(libc, name)
            libc.setvbuf(stream, None, _LINE_BUFFERED, ctypes.c_size_t(0))


def read(log: str, start: Mark, end: Mark, *, is_last: bool, only_end: bool) -> dict[str, Any]:
    """Return the `text` of some whole lines, the next `mark`, and whether there is `more`.

    With `is_last`, a line needs no end; else a progress `bar` is given apart. With `only_end`, a
    backlog is `skipped`. `has_gap` says that Ray has deleted lines before these.
    """
    with opened(log) as files:
        first, last = index_of(files, start), index_of(files, end)
        if last is None:
            nothing = {"text": "", "bar": "", "skipped": 0, "more": False}
            return nothing | {"mark": end, "has_gap": start[:2] != end[:2]}
        index, offset = (0, 0) if first is None else (first, start[1])
        while index < last and offset >= size(files[index]):
            index, offset = index + 1, 0
        is_backup = index < last
        stop = size(files[index]) if is_backup else end[1] if index == last else offset
        piece = _read(files[index], offset, stop, is_last=is_last or is_backup, only_end=only_end)
        return piece | {"more": piece["more"] or is_backup, "has_gap": first is None}


def _read(file: BinaryIO, start: int, end: int, *, is_last: bool, only_end: bool) -> dict[str, Any]:
    skipped = max(0, end - start - _WINDOW_BYTES) if only_end else 0
    file.seek(start + skipped)
    data = file.read(max(0, min(end - start - skipped, _WINDOW_BYTES)))
    is_full = start + skipped + len(data) < end
    if skipped:  # The rest of a line could be the rest of a secret.
        first = data.find(b"\n") + 1 or len(data)
        skipped, data = skipped + first, data[first:]
    for _ in range(_DEEPEST_BAR if b"\x1b[" in data else 0):
        data, found = _DOWN_AND_UP.subn(lambda match: bytes(len(match[0])), data)
        if not found:
            break
    taken = passed = data.rfind(b"\n") + 1
    if is_last and not is_full:
        taken = passed = len(data)
    else:  # Of a bar that is still moving, only the last drawing is read again.
        passed = max(taken, data.rstrip(b"\r\0 ").rfind(b"\r"))
        if is_full and not passed:
            taken = passed = data.rfind(b" ") + 1 or len(data)
    return {
        "text": _as_shown(data[:taken]),
        "bar": _as_shown(data[passed:]) if not is_full and b"\r" in data[passed:] else "",
        "mark": mark(file, start + skipped + passed),
        "skipped": skipped,
        "more": is_full,
    }


def _as_shown(data: bytes) -> str:
    """Return the lines as a terminal would leave them, without colours."""
    text = _CONTROL.sub("", data.decode(errors="replace"))
    text += "\n" if text and not text.endswith("\n") else ""
    if "\r" in text:
        text = "\n".join(map(_last_drawing, text.split("\n")))
    return _TRAINS_REPORT.sub("", _RAYS_OWN.sub("", text))


def _last_drawing(line: str) -> str:
    return next((part for part in reversed(line.split("\r")) if part.strip()), "")


def _turns_file(logs: list[str]) -> Path:
    return Path(logs[0]).with_name(f"ray_trackers-{Path(logs[0]).stem}.turns")


def _begin_turn(logs: list[str]) -> None:
    with contextlib.suppress(OSError):  # A full disk must not fail the trial.
        ctypes.CDLL(None).fflush(None)
        if stat.S_ISFIFO(os.fstat(1).st_mode):  # To rotate logs, Ray writes them from a thread.
            time.sleep(_PIPE_SECONDS)
        with _turns_file(logs).open("a") as file:
            file.write(json.dumps([end_of(log) for log in logs]) + "\n")


def _start_of_actor(log: str) -> Mark:
    """Ray may make an actor of a worker that has run somebody else's tasks."""
    with opened(log) as files:
        for file in filter(size, files):
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                if (start := data.find(b":actor_name:")) >= 0:
                    return mark(file, start if data.find(b":task_name:", 0, start) >= 0 else 0)
        return mark(files[0], 0) if len(files) == 1 else GONE
