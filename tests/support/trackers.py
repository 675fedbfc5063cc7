"""Each real tracker behind one face: a sink that logs to it, and the runs that it holds."""

import contextlib
import json
import os
import tempfile
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import pytest

from ray_trackers.sinks import JsonlSink, MLflowSink, TensorBoardSink, WandbSink

WANDB_KEY = "5ec7e7" + "k" * 34
_WANDB_AXES = ("step", "timesteps_total", "training_iteration", "system/seconds", "global_step")


@dataclass
class Landed:
    name: str
    status: str = "running"
    #: Each key's (step, value) pairs, in the order they were reported.
    series: dict = field(default_factory=lambda: defaultdict(list))
    times: dict = field(default_factory=lambda: defaultdict(list))
    config: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    #: Whatever the tracker's own reader gave.
    raw: object = None

    def add(self, key, step, value, time):
        self.series[key].append((step, value))
        self.times[key].append(time)

    def values(self, key):
        return [value for _, value in self.series[key]]


class _Tracker:
    def only_run(self):
        [run] = self.runs()
        return run

    def output(self, run):
        return self.files(run).get("output.log", b"").decode()


class MLflow(_Tracker):
    def __init__(self, uri):
        import mlflow

        self.uri, self.experiment = uri, uuid.uuid4().hex
        self.client = mlflow.MlflowClient(uri)

    def sink(self, cls=MLflowSink, **options):
        return cls(self.uri, experiment_name=self.experiment, **options)

    def runs(self):
        experiment = self.client.get_experiment_by_name(self.experiment)
        found = self.client.search_runs([experiment.experiment_id]) if experiment else []
        return sorted(map(self._read, found), key=lambda run: run.name)

    def files(self, run):
        # MLflow 2 looks for artifacts on the default server, whichever the client has.
        with tempfile.TemporaryDirectory() as target, pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", self.uri)
            if not self.client.list_artifacts(run.raw.info.run_id):  # MLflow 2 fails on none.
                return {}
            return files_in(self.client.download_artifacts(run.raw.info.run_id, "", target))

    def _read(self, found):
        status = {"KILLED": "interrupted"}.get(found.info.status, found.info.status.lower())
        run = Landed(found.info.run_name, status, raw=found)
        run.config, run.tags, run.summary = found.data.params, found.data.tags, found.data.metrics
        for key in found.data.metrics:
            history = self.client.get_metric_history(found.info.run_id, key)
            for point in sorted(history, key=lambda point: (point.timestamp, point.step)):
                run.add(key, point.step, point.value, point.timestamp / 1000)
        return run


class WandbOnline(_Tracker):
    def __init__(self, server):
        self.server = server
        self.options = {"mode": "online", "settings": {"base_url": server.url}}

    def sink(self, cls=WandbSink, **options):
        return cls("tests", api_key=WANDB_KEY, **self.options | options)

    def runs(self):
        found = [_wandb_run([run]) for run in list(self.server.runs.values())]
        return sorted(found, key=lambda run: run.name)

    def files(self, run):
        files = dict(run.raw.files)
        for artifact in run.raw.artifacts:
            files |= {f"{artifact.name}/{name}": data for name, data in artifact.files.items()}
        return files

    def output(self, run):
        in_logs_tab = (line.partition(" ")[2] for line in run.raw.lines("output.log"))  # No times.
        return "".join(f"{line}\n" for line in in_logs_tab) or super().output(run)


class WandbOffline(_Tracker):
    def __init__(self, directory):
        self.directory = directory

    def sink(self, cls=WandbSink, **options):
        return cls("tests", mode="offline", dir=self.directory, **options)

    def runs(self):
        from tests.support.wandb_offline import read_offline_run

        parts = defaultdict(list)
        for file in sorted(self.directory.glob("wandb/offline-run-*/*.wandb")):
            part = read_offline_run(file)
            parts[part.id].append(part)
        return sorted(map(_wandb_run, parts.values()), key=lambda run: run.name)

    def output(self, run):
        from tests.support.wandb_offline import read_offline_run

        folders = sorted(self.directory.glob(f"wandb/offline-run-*-{run.raw.id}*"))
        in_logs_tab = "".join(read_offline_run(folder).output for folder in folders)
        return in_logs_tab or (folders[-1] / "files" / "output.log").read_text()


def _wandb_run(parts):
    last = parts[-1]
    status = {None: "running", 0: "finished", 1: "failed", 255: "interrupted"}[last.exit_code]
    run = Landed(last.name or "", status, config=last.config, tags=last.config, raw=last)
    for part in parts:
        run.summary |= part.summary
        for row in part.history:
            axes = (axis for axis in _WANDB_AXES if axis in row)
            step = row[next(axes)]
            for key, value in row.items():
                run.add(key, step, value, row["_timestamp"])
    return run


class TensorBoard(_Tracker):
    def __init__(self, directory):
        self.directory = directory

    def sink(self, cls=TensorBoardSink):
        return cls(self.directory)

    def runs(self):
        return [self.read(folder) for folder in sorted(self.directory.glob("*"))]

    def output(self, run):
        return (self.directory / run.name / "output.log").read_text()

    def read(self, folder):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.plugins.hparams import api_pb2, metadata

        events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
        run = Landed(folder.name, raw=events)
        for key in events.Tags()["scalars"]:
            for point in events.Scalars(key):
                run.add(key, point.step, point.value, point.wall_time)
                run.summary[key] = point.value
        hparams = events.PluginTagToContent("hparams")
        start = metadata.parse_session_start_info_plugin_data(
            hparams[metadata.SESSION_START_INFO_TAG]
        )
        run.config = {key: getattr(v, v.WhichOneof("kind")) for key, v in start.hparams.items()}
        if ending := hparams.get(metadata.SESSION_END_INFO_TAG):
            status = metadata.parse_session_end_info_plugin_data(ending).status
            run.status = "finished" if status == api_pb2.STATUS_SUCCESS else "failed"
        return run


class Jsonl(_Tracker):
    def __init__(self, directory):
        self.directory = directory

    def sink(self, cls=JsonlSink):
        return cls(self.directory)

    def runs(self):
        return [self.read(file.parent) for file in sorted(self.directory.glob("*/run.json"))]

    def files(self, run):
        return files_in(run.raw)

    @staticmethod
    def read(folder):
        facts = json.loads((folder / "run.json").read_text())
        run = Landed(facts["name"], facts["status"], config=facts["config"], raw=folder)
        run.tags, run.summary = facts.get("tags", {}), facts.get("summary", {})
        for file in folder.glob("metrics*.jsonl"):
            scope = "".join(f"{part}/" for part in file.name.split(".")[1:-1])
            for line in file.read_text().splitlines(keepends=True):
                if run.status == "running" and not line.endswith("\n"):
                    break  # It is being appended just now.
                row = json.loads(line, parse_constant=_refuse)
                step, time = row.pop("step"), datetime.fromisoformat(row.pop("at"))
                assert time.tzinfo is not None
                for key, value in row.items():
                    run.add(scope + key, step, value, time.timestamp())
        return run


def files_in(root):
    files = {}
    for folder, _, names in os.walk(root):
        for path in filter(Path.is_file, (Path(folder, name) for name in names)):
            with contextlib.suppress(FileNotFoundError):  # A process at work there removed it.
                files[path.relative_to(root).as_posix()] = path.read_bytes()
    return files


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")
