"""Who and what launched a run."""

from __future__ import annotations

import contextlib
import getpass
import os
import subprocess
import sys

from ray_trackers.events.cleaning import as_text


def find_origin() -> dict[str, str]:
    script = sys.argv[0] if sys.argv else ""
    is_file = os.path.isfile(script) and "ipykernel" not in script
    origin = {"source": os.path.abspath(script) if is_file else script or "<console>"}
    with contextlib.suppress(OSError, KeyError):
        origin["user"] = getpass.getuser()
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        origin["commit"] = subprocess.run(
            ["git", "rev-parse", "HEAD"],
            cwd=os.path.dirname(origin["source"]) if is_file else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2.0,
            check=True,
        ).stdout.strip()
    return {key: as_text(value) for key, value in origin.items()}
