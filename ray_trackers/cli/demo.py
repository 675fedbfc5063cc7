"""`ray-trackers demo`."""

from __future__ import annotations

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from ray_trackers.cli.errors import BadInput
from ray_trackers.common.isolation import isolated_environment


@click.command(short_help="Run a small sweep that logs to four trackers.")
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="ray-trackers-demo",
    show_default=True,
    help="Where the results go.",
)
def demo(directory: Path) -> None:
    """Tune a small network with ASHA, logging to MLflow, W&B, TensorBoard and JSONL.

    It ends with the sweep's report. It needs no account, and contacts nothing off this machine.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"{directory}: cannot be created ({error.strerror})") from None
    # In a process of its own, because Ray and the trackers read their settings on import.
    command = [sys.executable, "-m", "ray_trackers.demo", str(directory.absolute())]
    signal.signal(signal.SIGINT, lambda *_: None)  # The sweep gets it too, and winds up.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Ray's newer console output names a TensorBoard directory that is not the demo's.
        environment = isolated_environment(Path(home)) | {"RAY_AIR_NEW_OUTPUT": "0"}
        # MLflow keeps artifacts in the working directory.
        code = subprocess.call(command, env=environment, cwd=directory)
    sys.exit(code)
