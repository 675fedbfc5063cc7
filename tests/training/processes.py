"""Run Python in a fresh interpreter, for tests of process-wide state."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 120


def environment(**variables):
    return {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", **variables}


def run_file(*arguments, cwd=None, exit_code=0, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert done.returncode == exit_code, done.stderr
    return done


def run_python(script, **variables):
    return run_file("-c", textwrap.dedent(script), **variables)
