"""Trackio's real server, and its store read back with SQL alone."""

import contextlib
import importlib.util
import json
import os
import sqlite3
import subprocess
import sys
import uuid
from datetime import datetime

import pytest

from ray_trackers.sinks import TrackioSink
from tests.support.mlflow_server import _answers, free_port
from tests.support.processes import wait_until
from tests.support.trackers import Landed, _Tracker

TOKEN = "made-up-write-token-of-a-test"


def needs(module):
    """The environment with the oldest versions has no extras. This imports nothing."""
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")


@contextlib.contextmanager
def trackio_server(directory):
    port = free_port()
    script = f"import trackio; trackio.show(open_browser=False, share=False, server_port={port})"
    variables = {"TRACKIO_DIR": str(directory), "TRACKIO_WRITE_TOKEN": TOKEN}
    server = subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        wait_until(lambda: _answers(f"http://127.0.0.1:{port}/"), timeout=120)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait(timeout=30)


class Trackio(_Tracker):
    """With a `url`, sinks go through the server that keeps `directory`."""

    def __init__(self, directory, url=None):
        self.directory, self.url, self.project = directory, url, uuid.uuid4().hex

    def sink(self, cls=TrackioSink, **options):
        on_server = {"server_url": self.url, "write_token": TOKEN}
        return cls(
            self.project, **(on_server if self.url else {"directory": self.directory}) | options
        )

    def query(self, sql, *arguments):
        with contextlib.closing(
            sqlite3.connect(self.directory / f"{self.project}.db", 60)
        ) as store:
            return store.execute(sql, arguments).fetchall()

    def runs(self):
        found = self.query("SELECT run_id, run_name, config FROM configs ORDER BY run_name")
        return [self._read(key, name, json.loads(config)) for key, name, config in found]

    def _read(self, key, name, config):
        run = Landed(name, config["run/status"], config=config, raw=key)
        rows = "SELECT step, timestamp, metrics FROM metrics WHERE run_id = ? ORDER BY id"
        for step, time, metrics in self.query(rows, key):
            for each, value in json.loads(metrics).items():
                run.add(each, step, value, datetime.fromisoformat(time).timestamp())
        return run

    def media(self, value):
        return (self.directory / "media" / value["file_path"]).read_bytes()

    def files(self, run):
        """Return what each row and each version of an artifact names."""
        values = [value for points in run.series.values() for _, value in points]
        named = [value for value in values if isinstance(value, dict) and "file_path" in value]
        files = {f"{n}/{value['file_path']}": self.media(value) for n, value in enumerate(named)}
        versions = "SELECT id, manifest FROM artifact_versions WHERE producer_run_id = ?"
        blobs = self.directory / "artifacts" / self.project / "blobs" / "sha256"
        for version, manifest in self.query(versions, run.raw):
            for entry in json.loads(manifest):
                if "ref" not in entry:
                    blob = blobs / entry["digest"][:2] / entry["digest"]
                    files[f"{version}/{entry['path']}"] = blob.read_bytes()
        return files
