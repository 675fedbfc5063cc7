import argparse
import dataclasses
import time

import matplotlib.pyplot as plt
import numpy as np
import pytest

from ray_trackers import Tracker
from ray_trackers.events.records import Artifact, Config, Result, Tags
from ray_trackers.sinks import JsonlSink, Sink
from ray_trackers.training import DashboardLogger
from tests.support.journals import lines, records

TONE = np.sin(np.arange(80) / 4)


@pytest.fixture
def run(tmp_path):
    with Tracker(tmp_path / "run", sinks=[JsonlSink()]) as tracker:
        yield tracker


def media_of(directory):
    results = records(directory, Result)
    return {key: (media.kind, each.step) for each in results for key, media in each.media.items()}


def test_single_and_plural_forms(run, tmp_path):
    plt.switch_backend("agg")
    one, other, unrelated = (plt.figure(figsize=(1, 1)) for _ in range(3))
    dashboard = DashboardLogger(run)
    dashboard.add_scalar("lr", 0.5, 1)
    dashboard.add_text("note", "hello", 2)
    dashboard.add_figure("plot", one, 3)
    dashboard.add_audio("tone", TONE, 4, 8000)
    dashboard.add_scalars("Extra", {"a": 1, "b": 2}, 5)
    dashboard.add_texts("Extra", {"note": "hello"}, 6)
    dashboard.add_figures("Extra", {"plot": other}, 7)
    dashboard.add_audios("Extra", {"silent": None, "tone": TONE}, 8, 8000)
    dashboard.finish()

    assert lines(tmp_path / "run" / "metrics.jsonl")[0]["lr"] == 0.5
    assert lines(tmp_path / "run" / "metrics.Extra.jsonl")[0].items() >= {"a": 1, "b": 2}.items()
    assert media_of(tmp_path) == {
        "note": ("text", 2),
        "plot": ("image", 3),
        "tone": ("audio", 4),
        "Extra/note": ("text", 6),
        "Extra/plot": ("image", 7),
        "Extra/tone": ("audio", 8),
    }
    assert [plt.fignum_exists(each.number) for each in (one, other, unrelated)] == [0, 0, 1]
    plt.close(unrelated)


def test_the_mode_is_written_only_when_it_changes(run, tmp_path):
    dashboard = DashboardLogger(run)
    for step in range(3):
        dashboard.train_step_stats(step, {"loss": 1})
    dashboard.train_epoch_stats(3, {"loss": 1})
    dashboard.eval_stats(3, {"loss": 1})
    dashboard.add_scalar("lr", 0.1, 3)
    dashboard.eval_audios(3, {"tone": TONE}, 8000)
    dashboard.test_figures(3, {})
    dashboard.train_step_stats(4, {"loss": 1})
    dashboard.finish()

    modes = [tags.values["Mode"] for tags in records(tmp_path, Tags) if "Mode" in tags.values]
    assert modes == ["training", "evaluation", "test", "training"]


def test_closing_the_eval_scope_leaves_the_train_scope_logging(run, tmp_path):
    train, evaluation = run.scope("train"), run.scope("eval")
    train.log({"loss": 3}, step=1)
    evaluation.log({"loss": 4}, step=1)
    evaluation.close()
    train.log({"loss": 2}, step=2)
    run.close()

    assert [line["loss"] for line in lines(tmp_path / "run" / "metrics.train.jsonl")] == [3, 2]
    assert [line["loss"] for line in lines(tmp_path / "run" / "metrics.eval.jsonl")] == [4]


@dataclasses.dataclass
class Settings:
    width: int = 3


def test_configs_of_any_common_kind_and_several_artifacts(run, tmp_path):
    (tmp_path / "vocab.txt").write_text("a b")
    dashboard = DashboardLogger(run)
    for config in ({"lr": 0.1}, Settings(), argparse.Namespace(seed=7)):
        dashboard.add_config(config)
    with pytest.raises(TypeError, match="mapping"):
        dashboard.add_config("config.json")
    dashboard.add_artifacts({"vocab": tmp_path / "vocab.txt"}, "dataset", aliases=["clean"])
    dashboard.finish()

    added = [config.added for config in records(tmp_path, Config) if config.added]
    assert added == [{"lr": 0.1}, {"width": 3}, {"seed": 7}]
    (artifact,) = records(tmp_path, Artifact)
    assert (artifact.name, artifact.type, artifact.aliases) == (
        "vocab",
        "dataset",
        ["latest", "clean"],
    )


class StalledSink(Sink):
    """A destination that answers only once the run's directory has a file named `go`."""

    def write(self, records):
        deadline = time.monotonic() + 30
        while not (self.run.directory / "go").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        (self.run.directory / "answered").touch()


def test_flush_does_not_wait_for_a_stalled_destination(tmp_path):
    with Tracker(tmp_path, sinks=[StalledSink()]) as run:
        dashboard = DashboardLogger(run)
        started = time.monotonic()
        for step in range(20):
            dashboard.train_step_stats(step, {"loss": 1})
            dashboard.flush()
        waited = time.monotonic() - started
        (tmp_path / "go").touch()
    assert waited < 5
    assert (tmp_path / "answered").exists()


def test_a_directory_is_not_a_tracker():
    with pytest.raises(TypeError, match="needs a Tracker, not str"):
        DashboardLogger("runs/vits")
