import contextlib
import itertools
import json
import logging
import os
import pickle
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from ray_trackers.common import secrets
from ray_trackers.common.imports import import_lean
from ray_trackers.common.isolation import isolated_environment
from ray_trackers.events.media.recognition import capture
from ray_trackers.sinks import Media, MLflowSink
from tests.support import trackers
from tests.support.kept_supervisors import KeptSupervisors
from tests.support.mlflow_server import mlflow_server, once_up, starting_mlflow_server
from tests.support.postgres import postgres_server
from tests.support.processes import ROOT
from tests.support.s3 import s3_server
from tests.support.troubled_proxy import TroubledProxy
from tests.support.wandb_standin import WandbStandIn

_SHARED_SERVER = pytest.StashKey[str]()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Isolate before any test module imports Ray or a tracker, which read settings on import."""
    config.addinivalue_line("markers", "own_supervisor: shares no supervisor with other tests")
    home = Path(tempfile.mkdtemp(prefix="home-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    isolated = isolated_environment(home) | {"PYTHONPATH": str(ROOT)}
    os.environ.clear()
    os.environ.update(isolated)
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import_lean("tensorboardX", without=["torch"])  # As a logging process has it.


def pytest_configure_node(node):
    """Workers that run tests side by side share one `mlflow server`."""
    config = node.config
    if _SHARED_SERVER not in config.stash:
        stack, home = contextlib.ExitStack(), Path.home()
        config.add_cleanup(stack.close)
        server = starting_mlflow_server(f"sqlite:///{home}/mlflow.db", home / "artifacts")
        config.stash[_SHARED_SERVER] = stack.enter_context(server)
    node.workerinput["mlflow_url"] = config.stash[_SHARED_SERVER]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests run side by side, but only one Ray cluster runs at a time."""
    # A test with a supervisor of its own ends the kept ones, so it goes first in its folder.
    folders = list(dict.fromkeys(item.path.parent for item in items))
    items.sort(
        key=lambda i: (folders.index(i.path.parent), not i.get_closest_marker("own_supervisor"))
    )
    for item in items:
        if item.path.parent.name in ("tune", "ray_train", "faults", "whole"):
            item.add_marker(pytest.mark.xdist_group("ray"))
        # What the tests of each of these groups load or start is then paid for once.
        elif item.get_closest_marker("own_supervisor"):
            item.add_marker(pytest.mark.xdist_group("own_supervisor"))
        elif "shared_s3" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("s3"))
        elif item.get_closest_marker("torch"):
            item.add_marker(pytest.mark.xdist_group("torch"))


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path_factory, monkeypatch):
    """MLflow puts artifacts in the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(autouse=True)
def process_left_as_it_was():
    """Callbacks and sinks that run in this process set a tracking URI, and remember secrets."""
    yield
    secrets._known.clear()
    if (mlflow := sys.modules.get("mlflow")) and mlflow.is_tracking_uri_set():
        mlflow.set_tracking_uri(None)
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session")
def sqlite_file(tmp_path_factory):
    return tmp_path_factory.mktemp("mlflow") / "mlflow.db"


@pytest.fixture(scope="session", autouse=True)
def kept_supervisors(sqlite_file):
    with KeptSupervisors(f"sqlite:///{sqlite_file}") as kept:
        yield kept


@pytest.fixture(autouse=True)
def supervisor_of_its_own(request, kept_supervisors):
    is_alone = any(map(request.node.get_closest_marker, ("own_supervisor", "slow")))
    with kept_supervisors.set_aside() if is_alone else contextlib.nullcontext():
        yield


@pytest.fixture
def warnings_shown(caplog):
    caplog.set_level(logging.WARNING, "ray_trackers")
    return lambda: [r.getMessage() for r in caplog.records if r.name == "ray_trackers"]


@pytest.fixture(scope="session")
def mlflow_store(sqlite_file):
    from ray_trackers.sinks.mlflow.store import ensure_sqlite

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(sqlite_file.parent)
        ensure_sqlite(sqlite_file, lock_seconds=120)
    return f"sqlite:///{sqlite_file}"


@pytest.fixture(scope="session")
def mlflow_url(request, tmp_path_factory):
    if worker := getattr(request.config, "workerinput", None):
        yield once_up(worker["mlflow_url"])
        return
    root = tmp_path_factory.mktemp("server")
    shutil.copy(request.getfixturevalue("mlflow_store").removeprefix("sqlite:///"), root)
    with mlflow_server(f"sqlite:///{root}/mlflow.db", root / "artifacts") as url:
        yield url


@pytest.fixture(scope="session")
def postgres_uri():
    """For tests that are marked `slow`."""
    with postgres_server() as uri:
        yield uri


@pytest.fixture(scope="session")
def shared_s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(shared_s3, monkeypatch):
    """S3, and an environment that leads to it."""
    for name, value in shared_s3.environment.items():
        monkeypatch.setenv(name, value)
    return shared_s3


@pytest.fixture
def mlflow_sqlite(mlflow_store):
    return trackers.MLflow(mlflow_store)


@pytest.fixture
def mlflow_db(tmp_path, mlflow_store):
    """What `sqlite:///mlflow.db` is to a script that runs in `tmp_path`."""
    shutil.copy(mlflow_store.removeprefix("sqlite:///"), tmp_path / "mlflow.db")
    return trackers.MLflow(f"sqlite:///{tmp_path}/mlflow.db")


@pytest.fixture
def mlflow_http(mlflow_url):
    return trackers.MLflow(mlflow_url)


@pytest.fixture
def wandb_online():
    with WandbStandIn(trackers.WANDB_KEY) as server:
        yield trackers.WandbOnline(server)


@pytest.fixture
def wandb_offline(tmp_path):
    return trackers.WandbOffline(tmp_path / "offline")


@pytest.fixture
def tensorboard(tmp_path):
    return trackers.TensorBoard(tmp_path / "events")


@pytest.fixture
def jsonl(tmp_path):
    return trackers.Jsonl(tmp_path / "lines")


@pytest.fixture(
    params=["jsonl", "tensorboard", "mlflow_sqlite", "mlflow_http", "wandb_offline", "wandb_online"]
)
def each_tracker(request):
    return request.getfixturevalue(request.param)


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


@pytest.fixture
def store(tmp_path):
    """Take a value as far as a sink gets it: captured, sent to another process, and filed."""
    numbers = itertools.count()

    def store(value):
        captured = pickle.loads(pickle.dumps(capture(value).rendered()))
        path = None
        if captured.payload is not None:
            path = tmp_path / f"stored-{next(numbers)}.{captured.format}"
            path.write_bytes(captured.payload)
        return Media(
            kind=captured.kind,
            format=captured.format,
            path=path and str(path),
            meta=json.loads(json.dumps(captured.meta, allow_nan=False)),
            optional=captured.optional,
        )

    return store
