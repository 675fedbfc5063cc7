import contextlib
import os

import pytest

from ray_trackers.sinks import MLflowSink
from ray_trackers.sinks.wandb.online import OnlineWriter
from tests.support.troubled_proxy import TroubledProxy


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """A sink takes a process for its own: it sets variables, and remembers failures."""
    monkeypatch.setattr(OnlineWriter, "_upload_failed_at", float("-inf"))
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def proxied():
    """Return a proxy in front of a URL, which lasts as long as the test."""
    with contextlib.ExitStack() as stack:
        yield lambda url, trouble: stack.enter_context(TroubledProxy(url, trouble))


@pytest.fixture
def mlflow_behind(mlflow_http, proxied):
    def sink(trouble):
        url = proxied(mlflow_http.uri, trouble).url
        return MLflowSink(url, experiment_name=mlflow_http.experiment)

    return sink


@pytest.fixture
def wandb_behind(wandb_online, proxied):
    def sink(trouble, **settings):
        server = wandb_online.server
        server.url = proxied(server.url, trouble).url  # Uploads go through it too.
        return wandb_online.sink(settings={"base_url": server.url, **settings})

    return sink
