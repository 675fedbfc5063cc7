"""What a sink from another package can do with public names alone."""

import json
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from ray_trackers import Tracker, sinks
from ray_trackers.journal.status import survey
from ray_trackers.runs.link_printer import LinkPrinter
from ray_trackers.runs.yaml_config import read_arguments
from ray_trackers.sinks import Links, Result, Sink, ThrottledError, api
from ray_trackers.sinks.links import links_to
from ray_trackers.sinks.testing import Landed, SinkContract


class Appending(Sink):
    """Its destination takes one result in a request, and keeps repeats."""

    kind = "appending"

    def __init__(self, directory):
        self.directory = str(directory)

    def options(self):
        return {"directory": self.directory}

    def links(self, info, state, place):
        return Links(info.id, f"http://host/{state.get('page')}", "http://host/all")

    def open(self):
        self.run.state["page"] = 7
        self.file = Path(self.directory, self.run.info.key)

    def write(self, records):
        for record in self.run.unsent(records):
            if isinstance(record, Result):
                self.send(record)
                self.run.mark_sent(record.line)

    def send(self, result):
        with self.file.open("a") as file:
            print(json.dumps([result.step, result.values]), file=file)


class Throttled(Appending):
    def send(self, result):
        if result.number == 3 and not self.run.resumed:
            raise ThrottledError("too many requests", 0.1)
        super().send(result)


class Untyped(Appending):
    kind = "untyped"

    def __init__(self, port, token=None, label=None, retries=3, rate: float | None = None, **more):
        self.given = {"port": port, "token": token, "label": label, "retries": retries}
        self.given |= {"rate": rate, **more}


def read(file):
    points = defaultdict(list)
    for step, values in map(json.loads, file.read_text().splitlines()):
        for key, value in values.items():
            points[key].append((step, value))
    return Landed(points)


class TestAppending(SinkContract):
    statuses = ()
    holds_images = holds_artifacts = False

    def make_sink(self, directory):
        return Appending(directory)

    def read_back(self, directory):
        return [read(file) for file in directory.iterdir()]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (package := tmp_path / "site" / "outside-1.0.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: outside\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        f"[ray_trackers.sinks]\nappending = {__name__}:Appending\nuntyped = {__name__}:Untyped\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(package.parent)])


def test_a_batch_that_fails_halfway_repeats_nothing_and_the_run_has_links(
    tmp_path, installed, capsys
):
    (destination := tmp_path / "destination").mkdir()
    with Tracker(tmp_path / "run", [Throttled(destination)]) as tracker:
        for step in range(5):
            tracker.log({"loss": step}, step)

    [file] = destination.iterdir()
    assert read(file).points["loss"] == [(step, step) for step in range(5)]
    [run] = survey(tmp_path / "run")[0]
    [delivery] = run.deliveries
    links = links_to(delivery.destination, run.info, delivery.cursor.state, "")
    assert (links.run_id, links.run_url) == (run.info.id, "http://host/7")
    printer = LinkPrinter([delivery.destination], [Throttled(destination)])
    printer.at_start(run.info, "")
    printer.to_run(run.journal)
    said = capsys.readouterr().err
    assert "appending: watch at http://host/all" in said
    assert "appending: http://host/7" in said


@pytest.mark.parametrize(
    ("line", "variable", "expected"),
    [
        ("port: ${X}", "8080", 8080),
        ("port: ${NOT_SET:-80}", "", 80),
        ("label: '${X}'", "8080", "8080"),
        ("label: ${X}", "1.10", "1.10"),
        ("label: ${X}", "no", "no"),
        ("token: ${X}", "1234", "1234"),
        ("retries: '${X}'", "08", 8),
        ("rate: ${X}", "1e-3", 0.001),
        ("rate: ${NOT_SET:-}", "", None),
        ("verify: ${X}", "false", False),
        ("retries: ${X}", "many", ValueError),
    ],
)
def test_a_variable_in_yaml_gets_the_type_of_its_argument(
    tmp_path, installed, monkeypatch, line, variable, expected
):
    monkeypatch.setenv("X", variable)
    name, file = line.partition(":")[0], tmp_path / "t.yaml"
    file.write_text(f"sinks:\n  untyped:\n    {line}\n" + "    port: 1\n" * (name != "port"))
    if expected is ValueError:
        with pytest.raises(ValueError, match="line 3: retries must be int, not 'many'"):
            read_arguments(file, lambda sinks: sinks)
    else:
        [sink] = read_arguments(file, lambda sinks: sinks)
        assert repr(sink.given[name]) == repr(expected)


def test_all_that_our_sinks_are_written_with_is_exported():
    assert {name for name in sinks.__all__ if name not in api.__all__} == {
        name for name in sinks.__all__ if name.endswith("Sink") and name != "Sink"
    }
    assert set(api.__all__) < set(sinks.__all__)
