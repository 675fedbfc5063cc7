import contextlib

import pytest

from ray_trackers.watch.watcher import watching
from tests.support.live_sweeps import LiveSweep


@pytest.fixture
def sweep(tmp_path):
    live = LiveSweep(tmp_path / "sweep")
    yield live
    live.die()


@pytest.fixture
def watch():
    with contextlib.ExitStack() as stack:
        yield lambda path, *options: stack.enter_context(watching(str(path), *options))
