"""Who and what launched a run."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence

from ray_trackers.common.secrets import HIDDEN, redact
from ray_trackers.events.cleaning import as_text

#: Ray sets it for the command of a submitted job. No public call tells of the submission.
_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_JOB_PREFIX = "ray_job/"
_OPTION = re.compile(r"--[A-Za-z][\w.-]*|-[A-Za-z]")
#: Also Hydra's `+db.user=me`. Base64 that ends in `=` is none.
_ASSIGNMENT = re.compile(r"((?:--|\+*)[A-Za-z][\w./-]*=)([^=].*)", re.DOTALL)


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
    origin |= {_JOB_PREFIX + name: value for name, value in _submitted_job().items()}
    return {key: as_text(value) for key, value in origin.items()}


def job_in(origin: Mapping[str, str]) -> dict[str, str]:
    """Return the facts of the Ray job, under the names of their tags."""
    return {key: value for key, value in origin.items() if key.startswith(_JOB_PREFIX)}


def _submitted_job() -> dict[str, str]:
    try:
        submission = json.loads(os.environ[_JOB_VARIABLE])["metadata"]["job_submission_id"]
    except (KeyError, TypeError, ValueError):
        return {}
    job = {"submission_id": submission, "entrypoint": _without_values(sys.orig_argv)}
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        job["id"] = ray.get_runtime_context().get_job_id()
    return job


def _without_values(command: Sequence[str]) -> str:
    """Keep the program, files and the names of options. Any other word may be a secret."""
    words = [os.path.basename(program) for program in command[:1]]
    script_starts = len(command) - len(sys.argv)  # The words before are Python's own options.
    for index, word in enumerate(command[1:], 1):
        before = command[index - 1]
        is_module = before == "-m" and index <= script_starts
        if is_module or _OPTION.fullmatch(word) or os.path.isfile(word):
            words.append(word)
        elif (pair := _ASSIGNMENT.fullmatch(word)) and (
            word[0] == "-" or not _OPTION.fullmatch(before)
        ):
            words.append(pair[1] + (pair[2] if os.path.isfile(pair[2]) else HIDDEN))
        else:
            words.append(HIDDEN)
    return redact(" ".join(words))
