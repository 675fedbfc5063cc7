"""Running, finding and waiting for real processes."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 120


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", **variables}


def run_file(*arguments, cwd=None, exit_code=0, timeout=TIMEOUT_SECONDS, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == exit_code, done.stderr
    return done


def run_python(script, **variables):
    return run_file("-c", textwrap.dedent(script), **variables)


def run_command(*arguments, exit_code=0, **options):
    """Run `ray-trackers`."""
    return run_file("-m", "ray_trackers", *arguments, exit_code=exit_code, **options)


def commit_all(directory):
    """Make a git repository of `directory`, and return its commit."""
    git = ["git", "-C", directory, "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for command in (["init"], ["add", "."], ["commit", "-m", "All"], ["rev-parse", "HEAD"]):
        output = subprocess.check_output([*git, *command], text=True, timeout=TIMEOUT_SECONDS)
    return output.strip()


def wait_until(condition, timeout=60, interval=0.1):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(interval)
    return value


def supervisors(parent_pid):
    children = psutil.Process(parent_pid).children()
    return [child for child in children if "ray_trackers.pipeline" in _command(child)]


def logging_processes(supervisor):
    """They are the fork server's children."""
    found = [child for helper in supervisor.children() for child in helper.children()]
    return [child for child in found if "forkserver" in _command(child)]


def processes_with(variable, value):
    """Find a process's descendants by what they inherit, also once their parents are gone."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(variable) == value and process.status() != "zombie":
                found.append(process)
    return found


def _command(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
