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
import time
from pathlib import Path

import pytest
from hypothesis import settings

from ray_trackers.common import secrets
from ray_trackers.common.imports import import_lean
from ray_trackers.common.isolation import isolated_environment
from ray_trackers.events.media.recognition import capture
from ray_trackers.sinks import Media, MLflowSink
from tests.support import trackers
from tests.support.cluster import CPUS, running_ray
from tests.support.kept_supervisors import KeptSupervisors
from tests.support.mlflow_server import mlflow_server, once_up, starting_mlflow_server
from tests.support.postgres import postgres_server
from tests.support.processes import ROOT
from tests.support.receiver import Receiver
from tests.support.s3 import s3_server
from tests.support.trackio_store import Trackio, needs, trackio_server
from tests.support.troubled_proxy import TroubledProxy
from tests.support.wandb_standin import WandbStandIn

_SHARED = pytest.StashKey[dict]()
_FOLDERS_WITH_RAY = {"cluster", "tune", "ray_train", "faults", "whole"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    text = "run tests that are marked shares_cluster side by side, on one Ray cluster"
    parser.addoption("--shared-cluster", action="store_true", help=text)


def pytest_configure(config):
    """Isolate before any test module imports Ray or a tracker, which read settings on import."""
    home = Path(tempfile.mkdtemp(prefix="home-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    isolated = isolated_environment(home) | {"PYTHONPATH": str(ROOT)}
    # Ray lowers its workers' priority, and beside other tests they would hardly get to start.
    isolated["RAY_worker_niceness"] = "0"
    # Hundreds of processes import the same SDKs, which takes three times as long from source.
    isolated.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.clear()
    os.environ.update(isolated)
    if "cluster" in (worker := getattr(config, "workerinput", {})):
        _use_own_time_zone(worker["workerid"])
    if (theirs := _clusters_home(config) / ".ray").exists():
        shutil.copytree(theirs, home / ".ray")  # It holds the token that a driver joins with.
    # A shell's background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    import_lean("tensorboardX", without=["torch", "comet_ml"])  # As a logging process has it.


def _use_own_time_zone(worker_id):
    """Tune stages a sweep's files under its name and the second of its start, in local time.

    On one cluster, two tests that start a sweep in the same second would share that folder.
    """
    os.environ["TZ"] = f"UTC-{worker_id.removeprefix('gw')}"
    time.tzset()


def _clusters_home(config):
    return Path(getattr(config, "workerinput", {}).get("clusters_home", Path.home()))


def pytest_configure_node(node):
    """Workers that run tests side by side share one `mlflow server`, and maybe a cluster."""
    config = node.config
    if _SHARED not in config.stash:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        root = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        server = starting_mlflow_server(f"sqlite:///{root}/mlflow.db", Path(root, "artifacts"))
        shared = config.stash[_SHARED] = {"mlflow_url": stack.enter_context(server)}
        if config.getoption("shared_cluster"):
            cpus = CPUS * config.getoption("numprocesses")
            shared["cluster"] = stack.enter_context(running_ray(cpus=cpus))
            shared["clusters_home"] = str(Path.home())
    node.workerinput |= config.stash[_SHARED]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # A test with a supervisor of its own ends the kept ones, so it goes first in its folder.
    folders = list(dict.fromkeys(item.path.parent for item in items))
    items.sort(key=lambda item: (folders.index(item.path.parent), not _has_own_supervisor(item)))
    for item in items:
        if _folder_of(item) in ("faults", "ray_train") and "cluster" in item.fixturenames:
            item.add_marker("shares_cluster")
        if group := _group_of(item, config.getoption("shared_cluster")):
            item.add_marker(pytest.mark.xdist_group(group))


def _group_of(item, is_cluster_shared):
    """Tests run side by side, but those of one group run one after another."""
    folder = _folder_of(item)
    if is_cluster_shared:
        # Train's tests look at notes that the whole cluster holds.
        return folder if folder == "ray_train" else None
    if folder in _FOLDERS_WITH_RAY or "cluster" in item.fixturenames:
        return "ray"  # Only one cluster runs at a time.
    # What the tests of each of these groups load or start is then paid for once.
    if item.get_closest_marker("own_supervisor"):
        return "own_supervisor"
    if "shared_s3" in item.fixturenames:
        return "s3"
    if item.path.stem in ("test_trackio", "test_comet"):
        return item.path.stem
    return "torch" if item.get_closest_marker("torch") else None


def _folder_of(item):
    return item.path.relative_to(ROOT / "tests").parts[0]


def _has_own_supervisor(item):
    """So has a slow test, unless it is only a further case of a quick one."""
    of_case = item.callspec.marks if hasattr(item, "callspec") else []
    is_slow = any(mark not in of_case for mark in item.iter_markers("slow"))
    return is_slow or bool(item.get_closest_marker("own_supervisor"))


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path_factory, monkeypatch):
    """MLflow puts artifacts in the working directory."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(autouse=True)
def process_left_as_it_was():
    """Callbacks and sinks in this process set a tracking URI, and keep secrets and a core."""
    yield
    secrets._known.clear()
    if (core := sys.modules.get("ray_trackers.sinks.wandb.core")) and core._kept:
        core.kill_core()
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
    is_alone = _has_own_supervisor(request.node)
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
        ensure_sqlite(sqlite_file)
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
def shared_cluster(request):
    """Its address under `--shared-cluster`, and else None."""
    return getattr(request.config, "workerinput", {}).get("cluster")


@pytest.fixture(scope="session")
def clusters_home(request):
    return _clusters_home(request.config)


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
def trackio_local(tmp_path):
    needs("trackio")
    return Trackio(tmp_path / "trackio")


@pytest.fixture(scope="session")
def shared_trackio(tmp_path_factory):
    needs("trackio")
    with trackio_server(directory := tmp_path_factory.mktemp("trackio")) as url:
        yield directory, url


@pytest.fixture
def trackio_http(shared_trackio):
    return Trackio(*shared_trackio)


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
def receiver():
    with Receiver() as receiver:
        yield receiver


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
