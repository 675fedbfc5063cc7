"""A sink of your own, which writes each number to a SQLite table."""

import os
import sqlite3

from ray_trackers import Tracker
from ray_trackers.sinks import Result, Sink


class SqliteSink(Sink):
    kind = "sqlite"

    def __init__(self, path):
        self.path = os.path.abspath(path)

    def options(self):
        return {"path": self.path}

    def open(self):
        self.store = sqlite3.connect(self.path)
        self.store.execute(
            "CREATE TABLE IF NOT EXISTS points"
            " (run, number, step, key, value, PRIMARY KEY (run, number, key))"
        )

    def write(self, records):
        points = [
            (self.run.info.key, record.number, record.step, key, value)
            for record in records
            if isinstance(record, Result)
            for key, value in record.values.items()
        ]
        with self.store:  # The primary key makes a replay harmless.
            self.store.executemany("INSERT OR IGNORE INTO points VALUES (?, ?, ?, ?, ?)", points)

    def close(self, status):
        self.store.close()

    def abort(self):
        self.store.close()


if __name__ == "__main__":
    with Tracker("runs/halving", sinks=[SqliteSink("points.db")]) as run:
        for step in range(5):
            run.log({"loss": 0.5**step})
