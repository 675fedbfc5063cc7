import os

import pytest


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A sink takes a process for its own: it sets variables, and remembers failures."""
    monkeypatch.setattr("ray_trackers.sinks.wandb.online.OnlineWriter._upload_failed_at", -1e9)
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)
