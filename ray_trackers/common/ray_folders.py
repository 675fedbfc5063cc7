"""The folders that Ray unpacks a `runtime_env` into, and deletes once no job uses them."""

from __future__ import annotations

import os
import re

from ray_trackers.common.locations import is_uri
from ray_trackers.common.secrets import redact_uri

_UNPACKED = re.compile(r"/runtime_resources/(working_dir|py_modules)_files/")


def is_deleted_by_ray(location: str | os.PathLike[str]) -> bool:
    """`location` is a URI, or a path, which may be relative to the working directory."""
    text = os.fspath(location)
    if not is_uri(text):
        text = os.path.realpath(os.path.expanduser(text))
    elif not text.startswith(("file:", "sqlite")):
        return False
    return bool(_UNPACKED.search(text))


def check_outlives_job(location: str | os.PathLike[str], argument: str) -> None:
    """Raise `ValueError` if Ray will delete `location`, which the user passes as `argument`."""
    if is_deleted_by_ray(location):
        raise ValueError(
            f"{argument} is {redact_uri(os.fspath(location))!r}, in Ray's temporary copy of the "
            f"job's working_dir. Ray deletes that after the job, and the results with it. Pass an "
            f"absolute location that lasts, such as on a shared disk or a server."
        )
