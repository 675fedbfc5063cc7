"""A logging process's lane, run in the test's own process on a journal that the test writes."""

import time
import uuid

from ray_trackers.common.secrets import pickle_with_secrets
from ray_trackers.events import records
from ray_trackers.journal.cleanup import expect_delivery
from ray_trackers.journal.lines import Journal
from ray_trackers.journal.status import delivery_status
from ray_trackers.pipeline import messages
from ray_trackers.pipeline.worker.lane import Lane, LaneControl
from ray_trackers.sinks.destinations import destination_of, prepare_sinks
from tests.support.processes import run_command, wait_until


class Bench:
    def __init__(self, directory, sink, config=None):
        [self.sink] = prepare_sinks([sink], directory)
        self.destination = destination_of(self.sink)
        self.journal = Journal.of(directory, "tracker")
        key = uuid.uuid4().hex
        self.info = records.RunInfo(key=key, id=key[:8], name="run", started=time.time())
        self.info.config = config or {}
        self.journal.create(self.info)
        self.add(records.Open, destinations=[vars(self.destination)])
        self.results = self.artifacts = 0
        self.reports, self.lane = [], None

    def add(self, kind, /, **fields):
        self.journal.append(kind(time=time.time(), **fields))
        self.journal.close()

    def log(self, values, step=None, media=None):
        step = self.results if step is None else step
        self.results += 1
        self.add(records.Result, number=self.results, step=step, values=values, media=media or {})

    def log_image(self, values, shade=0):
        from PIL import Image

        path = f"media/{self.results}.png"
        (self.journal.directory / "media").mkdir(exist_ok=True)
        Image.new("L", (4, 4), shade).save(self.journal.directory / path)
        self.log(values, media={"picture": records.Media(kind="image", format="png", path=path)})

    def log_artifact(self, files, aliases=("latest",)):
        self.artifacts += 1
        path = f"snapshots/{self.artifacts}"
        (snapshot := self.journal.directory / path).mkdir(parents=True)
        for name, content in files.items():
            (snapshot / name).write_bytes(content)
        expect_delivery(snapshot, self.artifacts, [self.destination.id])
        self.add(
            records.Artifact,
            number=self.artifacts,
            name="model",
            type="model",
            folder=f"model/v{self.artifacts}",
            aliases=list(aliases),
            path=path,
            size_bytes=sum(map(len, files.values())),
        )

    def end(self, status="finished"):
        self.add(records.End, status=status)

    def start(self, live=False):
        ready = messages.Ready(str(self.journal.directory), 1, live)
        self.control = LaneControl(
            ready, time.time(), self.reports.append, lambda: None, lambda _: None
        )
        self.lane = Lane(self.control, self.info, self.destination, pickle_with_secrets(self.sink))
        self.lane.start()

    def tell(self, live):
        ready = self.control.ready
        self.control.receive(messages.Ready(ready.directory, ready.ticket + 1, live))

    def make_way(self):
        self.control.receive(messages.MakeWay())
        self.lane.join(60)
        assert not self.lane.is_alive()

    def finish(self):
        wait_until(lambda: (self.lane.done or 0) >= self.control.ready.ticket, interval=0.02)
        self.make_way()
        return self.standing()

    def deliver(self):
        self.start()
        return self.finish()

    def sync(self, **variables):
        run_command("sync", self.journal.run_directory, **variables)

    def standing(self):
        return delivery_status(self.journal, self.destination)

    def snapshots(self):
        return list(self.journal.directory.glob("snapshots/*"))

    def warnings(self):
        return [each.text for each in self.reports if isinstance(each, messages.Warn)]
