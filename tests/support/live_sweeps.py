"""The journals of a sweep that is still being written, step by step and with no Ray."""

import time

from ray_trackers.events import records
from ray_trackers.journal.cursor import Cursor, CursorFile
from ray_trackers.journal.destination import Destination
from ray_trackers.journal.lines import Journal, Position
from ray_trackers.journal.ownership import writer_lock

DESTINATION = Destination("jsonl", "jsonl", {})


class LiveRun:
    def __init__(self, journal, **fields):
        self.journal, self.results, self.step = journal, 0, 0
        self.name = fields["name"]
        journal.create(records.RunInfo(started=time.time(), **fields))
        (journal.directory / "cursors").mkdir(exist_ok=True)
        self.add(records.Open, destinations=[vars(DESTINATION)])

    def add(self, record, ago=0, **fields):
        self.journal.append(record(time=time.time() - ago, **fields))
        self.journal.close()

    def report(self, *results, ago=0):
        """`results` are dicts, or values of `loss`. Set `step` to go back, as a retry does."""
        for result in results:
            self.results, self.step = self.results + 1, self.step + 1
            values = result if isinstance(result, dict) else {"loss": result}
            values = values | {"training_iteration": self.step}
            counts = {"number": self.results, "step": self.step}
            self.add(records.Result, ago, axis="training_iteration", values=values, **counts)
        return self

    def end(self, status="finished"):
        self.add(records.End, status=status)

    def deliver(self):
        end, status = Position(), None
        for record, position in self.journal.read():
            end, status = position, getattr(record, "status", status)
        cursor = Cursor(vars(DESTINATION), end.offset, end.line, status=status, closed=bool(status))
        cursor.results = cursor.last_result = self.results
        CursorFile(self.journal, DESTINATION.id).save(cursor)


class LiveSweep(LiveRun):
    def __init__(self, directory, *, name="jsonl", goals=(("loss", "min"),)):
        self.directory, self.trials = directory, []
        journal = Journal.of(directory, name)
        super().__init__(journal, key=name, id="s", name="sweep", kind="sweep", goals=dict(goals))
        self._lock = writer_lock(journal)
        self._lock.acquire(timeout=30)

    def start(self, config):
        name = self.journal.directory.name
        trial_id = f"{name}_{len(self.trials):05}"
        journal = Journal.of(self.directory / f"train_{trial_id}_0", name)
        names = {"key": trial_id, "id": trial_id, "name": f"train_{trial_id}"}
        self.trials.append(LiveRun(journal, kind="trial", config=config, sweep=name, **names))
        return self.trials[-1]

    def die(self):
        self._lock.release()

    def finish(self, status="finished"):
        self.end(status)
        self.die()
