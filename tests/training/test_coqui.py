import inspect
import wave
from types import SimpleNamespace

import pytest

from ray_trackers.events.records import Artifact, Config, End, Loss, Result, Tags
from ray_trackers.training import DashboardLogger
from tests.support.journals import lines, records
from tests.support.processes import ROOT, run_file

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def coqui(tmp_path_factory):
    """Three real runs of Coqui's Trainer, in one process since it is slow to load."""
    directory = tmp_path_factory.mktemp("coqui")
    script = ROOT / "tests" / "training" / "coqui_run.py"
    done = run_file(script, cwd=directory, exit_code=130, MPLBACKEND="agg")
    return SimpleNamespace(runs=directory / "runs", run=directory / "runs/whole", out=done.stdout)


def test_every_method_takes_coquis_arguments():
    from trainer.logging import BaseDashboardLogger

    def arguments(cls):
        return {
            name: [
                (each.name, each.default) for each in inspect.signature(method).parameters.values()
            ]
            for name, method in inspect.getmembers(cls, inspect.isfunction)
            if not name.startswith("_")
        }

    ours, theirs = arguments(DashboardLogger), arguments(BaseDashboardLogger)
    assert {name: ours.get(name) for name in theirs} == theirs


def test_the_losses_arrive_under_coquis_scopes(coqui):
    steps = lines(coqui.run / "metrics.TrainIterStats.jsonl")
    assert [line["step"] for line in steps] == [0, 1, 2, 3]
    assert steps[-1]["loss"] < steps[0]["loss"]
    for scope in ("TrainEpochStats", "EvalStats"):
        first, second = lines(coqui.run / f"metrics.{scope}.jsonl")
        assert (first["step"], second["step"]) == (2, 4)
        assert second["avg_loss"] < first["avg_loss"]


def test_figures_audio_text_and_weights_arrive(coqui):
    results = records(coqui.run, Result)
    kinds = {key: media.kind for result in results for key, media in result.media.items()}
    for phase in ("Train", "Eval", "Test"):
        assert kinds[f"{phase}Figures/alignment"] == "image"
        assert kinds[f"{phase}Audios/speech"] == "audio"
    assert kinds["training-script"] == "text"
    assert kinds["layer1-line.weight/param"] == "histogram"
    weights = lines(coqui.run / "metrics.jsonl")[-1]
    assert {"layer1-line.weight/std", "layer2-line.bias/value"} <= set(weights)
    assert records(coqui.run, Loss) == []
    assert "open figures: 0" in coqui.out


def test_the_audio_plays(coqui):
    speech = lines(coqui.run / "metrics.EvalAudios.jsonl")[-1]["speech"]
    with wave.open(str(coqui.run / speech["path"])) as clip:
        assert (clip.getframerate(), clip.getnframes()) == (8000, 800)


def test_the_config_and_the_artifacts_arrive(coqui):
    (config,) = records(coqui.run, Config)
    assert (config.added["epochs"], config.added["run_name"]) == (2, "whole")
    assert [(each.name, each.type, each.aliases) for each in records(coqui.run, Artifact)] == [
        ("coqui_run.py", "file", ["latest"]),
        ("checkpoint", "model", ["latest", "epoch-0", "step-0"]),
        ("checkpoint", "model", ["latest", "epoch-1", "step-3"]),
    ]
    assert list((coqui.run / "artifacts").rglob("best_model.pth"))


def test_the_mode_follows_the_epochs(coqui):
    modes = [tags.values["Mode"] for tags in records(coqui.run, Tags) if "Mode" in tags.values]
    assert modes == ["training", "evaluation", "test"] * 2


@pytest.mark.parametrize(
    ("name", "status"), [("whole", "finished"), ("crashed", "failed"), ("stopped", "interrupted")]
)
def test_the_run_ends_as_the_training_did(coqui, name, status):
    assert [end.status for end in records(coqui.runs / name, End)] == [status]
