import os
import threading

import pytest
import ray

from ray_trackers import Tracker
from ray_trackers.cluster.watching.watch import Watching
from ray_trackers.sinks import JsonlSink


def test_the_output_of_an_actor_that_crashed_before_it_answered_arrives(tmp_path):
    @ray.remote
    class Crashes:
        def crash(self):
            print("last words", flush=True)
            os.kill(os.getpid(), 9)

    actor, warnings, read = Crashes.remote(), [], threading.Event()
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(actor.crash.remote(), timeout=60)
    with Tracker(tmp_path, [JsonlSink()]) as run:
        watching = Watching(warnings.append, output=True, usage=False)
        watch = watching.watch(run._run._recorder)
        watch.follow(actor)
        watch.after_last_line(read.set)
        assert read.wait(30)
        watching.close(5)
    assert ((tmp_path / "output.log").read_text(), warnings) == ("last words\n", [])
