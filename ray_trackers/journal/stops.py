"""Requests to stop a trial. Each is a file in the sweep's directory, named by the run's key."""

from __future__ import annotations

from pathlib import Path

from ray_trackers.common.files import write_atomically
from ray_trackers.common.remote import RemoteFolder
from ray_trackers.journal.lines import HOME

DIRECTORY = f"{HOME}/stop.requests"


def request_stop(sweep: Path | RemoteFolder, key: str, reason: str) -> None:
    """`reason` says who asks, and how. The trial's runs will show it."""
    name, data = f"{DIRECTORY}/{key}", reason.encode(errors="replace")
    if isinstance(sweep, Path):
        (sweep / DIRECTORY).mkdir(exist_ok=True)
        write_atomically(sweep / name, data)
    else:
        sweep.write(name, [data])


def new_requests(sweep: Path | RemoteFolder, known: dict[str, str]) -> dict[str, str]:
    """Return the reasons by the runs' keys. An empty one is still being written."""
    if isinstance(sweep, Path):
        paths = (sweep / DIRECTORY).glob("[!.]*")
        found = {path.name: path.read_bytes() for path in paths if path.name not in known}
    else:
        keys = {name.rpartition("/")[2] for name in sweep.files(DIRECTORY, recursive=False)}
        found = {key: sweep.read(f"{DIRECTORY}/{key}") or b"" for key in keys - known.keys()}
    return {key: data[:200].decode(errors="replace") for key, data in found.items() if data}
