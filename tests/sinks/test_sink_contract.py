"""`SinkContract` on our own sinks and the example, and on sinks that are wrong on purpose."""

import contextlib
import functools
import json
import math
import runpy
import sqlite3
import uuid
from collections import defaultdict
from pathlib import Path

import pytest

from ray_trackers.sinks import Artifact, BadValueError, Result, Secret, Sink
from ray_trackers.sinks.shared.encoding import to_file
from ray_trackers.sinks.testing import Landed, SinkContract
from tests.support import trackers
from tests.support.processes import ROOT
from tests.support.trackers import files_in


class OnTracker(SinkContract):
    fixture: str

    @pytest.fixture(autouse=True)
    def _tracker(self, request):
        self.tracker = request.getfixturevalue(self.fixture)

    def make_sink(self, directory):
        return self.tracker.sink()

    def read_back(self, directory):
        return [Landed(run.series, run.status, self.files(run)) for run in self.tracker.runs()]

    def files(self, run):
        return self.tracker.files(run).values()


class TestJsonl(OnTracker):
    fixture = "jsonl"


class TestTensorBoard(OnTracker):
    fixture = "tensorboard"
    statuses = ("finished", "failed")
    holds_artifacts = False

    def files(self, run):
        images = (image for tag in run.raw.Tags()["images"] for image in run.raw.Images(tag))
        return [image.encoded_image_string for image in images]


class TestMLflowOnSqlite(OnTracker):
    fixture = "mlflow_sqlite"


class TestMLflowOverHttp(OnTracker):
    fixture = "mlflow_http"


class TestMLflowOnFiles(OnTracker):
    fixture = "mlflow_files"

    @pytest.fixture
    def mlflow_files(self, tmp_path, monkeypatch):
        monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        return trackers.MLflow((tmp_path / "mlruns").as_uri())


class TestWandbOnline(OnTracker):
    fixture = "wandb_online"

    @pytest.fixture(autouse=True)
    def _short_pauses(self, monkeypatch):
        """The second between requests spares the hosted service, and would be most of the time."""
        monkeypatch.setattr("ray_trackers.sinks.wandb.server._PAUSE_SECONDS", 0.02)

    def files(self, run):
        in_artifacts = (data for each in run.raw.artifacts for data in each.files.values())
        return [*run.raw.files.values(), *in_artifacts]


class TestWandbOffline(OnTracker):
    fixture = "wandb_offline"

    def files(self, run):
        from tests.support.wandb_offline import read_offline_run

        files = []
        for folder in self.tracker.directory.glob(f"wandb/offline-run-*-{run.raw.id}*"):
            files += files_in(folder / "files").values()
            files += [Path(path).read_bytes() for path in read_offline_run(folder).staged_files]
        return files


class TestSqliteExample(SinkContract):
    statuses = ()
    holds_images = holds_artifacts = False

    def make_sink(self, directory):
        example = runpy.run_path(ROOT / "examples" / "sqlite_sink.py")
        return example["SqliteSink"](directory / "points.db")

    def read_back(self, directory):
        runs = defaultdict(lambda: defaultdict(list))
        with contextlib.closing(sqlite3.connect(directory / "points.db")) as store:
            for run, key, step, value in store.execute("SELECT run, key, step, value FROM points"):
                runs[run][key].append((step, value))
        return [Landed(points) for points in runs.values()]


class Sound(Sink):
    """Keeps each thing in a file with a fixed name. Each subclass breaks one rule."""

    def __init__(self, directory):
        self.directory, self.token = Path(directory), Secret("made-up-token-of-a-test")

    def options(self):
        return {"directory": str(self.directory)}

    def open(self):
        self.home = self.directory / self.folder()
        self.home.mkdir(exist_ok=True)

    def folder(self):
        return self.run.info.key

    def write(self, records):
        for record in records:
            if isinstance(record, Result):
                self.check(record)
                self.put_point(record)
            if isinstance(record, Result | Artifact):
                self.upload_later(record)

    def check(self, result):
        for key, value in result.values.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise BadValueError("it is not finite", key)

    def put_point(self, result):
        self.put(f"{result.number}.point", json.dumps([result.step, result.values]).encode())

    def uploads(self, record):
        if isinstance(record, Artifact):
            for name, content in files_in(record.path).items():
                yield name, functools.partial(self.put, f"{record.number}-{name}.file", content)
        else:
            for key, media in record.media.items():
                yield key, functools.partial(self.put_media, f"{record.number}-{key}.file", media)

    def put_media(self, name, media):
        self.put(name, to_file(media)[1])

    def put(self, name, content):
        (self.home / name).write_bytes(content)

    def close(self, status):
        if status:
            self.put("status", status.encode())


class TestSound(SinkContract):
    sink_class = Sound

    def make_sink(self, directory):
        return self.sink_class(directory)

    def read_back(self, directory):
        return [self.read(home) for home in directory.iterdir()]

    def read(self, home):
        points = defaultdict(list)
        for step, values in (json.loads(file.read_text()) for file in home.glob("*.point")):
            for key, value in values.items():
                points[key].append((step, value))
        status = (home / "status").read_text() if (home / "status").exists() else None
        return Landed(points, status, [file.read_bytes() for file in home.glob("*.file")])


class OneAtATime(Sound):
    is_locked = False

    @contextlib.contextmanager
    def write_lock(self):
        self.is_locked = True
        yield
        self.is_locked = False

    def write(self, records):
        assert self.is_locked
        super().write(records)


class TestOneAtATime(TestSound):
    sink_class = OneAtATime


class DoublesOnReplay(Sound):
    def put(self, name, content):
        super().put(f"{uuid.uuid4()}.point" if name.endswith(".point") else name, content)


class TakesARepeatedStepForAReplay(Sound):
    def put_point(self, result):
        self.put(f"{result.step}.point", json.dumps([result.step, result.values]).encode())


class BuffersWithoutSaying(Sound):
    def open(self):
        super().open()
        self.buffer = []

    def put_point(self, result):
        self.buffer.append(result)

    def close(self, status):
        for result in self.buffer:
            super().put_point(result)
        super().close(status)


class ForgetsToSaveItsRunId(Sound):
    def folder(self):
        return self.run.state.setdefault("id", uuid.uuid4().hex)


class KnowsRunsByName(Sound):
    def folder(self):
        return self.run.info.name


class LosesTheStatus(Sound):
    def close(self, status):
        super().close(status and "finished")


class KeepsTheFirstStatus(Sound):
    def close(self, status):
        if not (self.home / "status").exists():
            super().close(status)


class NamesNoKeyWhenItRefuses(Sound):
    def check(self, result):
        if "nan" in result.values:
            raise BadValueError("it is not finite")


class DropsInSilence(Sound):
    def check(self, result):
        result.values.pop("nan", None)


class HidesDamagedMedia(Sound):
    def put_media(self, name, media):
        with contextlib.suppress(BadValueError):
            super().put_media(name, media)


class DoublesPictures(Sound):
    def put_media(self, name, media):
        super().put_media(f"{uuid.uuid4()}.file", media)


class UploadsFromMemory(Sound):
    written = False

    def write(self, records):
        self.written = True
        super().write(records)

    def uploads(self, record):
        return super().uploads(record) if self.written else ()


class OverwritesOlderModels(Sound):
    def put(self, name, content):
        super().put("model.file" if "weights" in name else name, content)


class RebuildsElsewhere(Sound):
    @classmethod
    def from_options(cls, options):
        return cls("elsewhere")


class JournalsItsToken(Sound):
    def describe(self):
        return f"{self.directory}?token={self.token.value}"


@pytest.mark.parametrize(
    ("sink_class", "complaint"),
    [
        (DoublesOnReplay, "each result must land once"),
        (TakesARepeatedStepForAReplay, "each result must land once"),
        (BuffersWithoutSaying, "each result must land once"),
        (ForgetsToSaveItsRunId, "must land as one run"),
        (KnowsRunsByName, "a run of its own"),
        (LosesTheStatus, "its last status"),
        (KeepsTheFirstStatus, "its last status"),
        (NamesNoKeyWhenItRefuses, "each result must land once"),
        (DropsInSilence, "dropped in silence: some of ['nan']"),
        (HidesDamagedMedia, "a damaged picture"),
        (DoublesPictures, "each picture must land once"),
        (UploadsFromMemory, "each picture must land once"),
        (OverwritesOlderModels, "each artifact must land once"),
        (RebuildsElsewhere, "somewhere else"),
        (JournalsItsToken, "would hold a secret"),
    ],
)
def test_the_contract_fails_a_sink_that_is_wrong(sink_class, complaint, pytester):
    pytester.makepyfile(
        f"""
        from tests.sinks import test_sink_contract as ours

        class TestWrong(ours.TestSound):
            sink_class = ours.{sink_class.__name__}
        """
    )
    failures = pytester.inline_run("-p", "no:cacheprovider", "--tb=line").getfailures()
    said = [failure.longrepr.reprcrash.message for failure in failures]
    assert [text for text in said if complaint in text.splitlines()[0]], said
