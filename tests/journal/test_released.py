"""What users have stored opens whole. `tests/fixtures/make.py` made it with earlier releases."""

import base64
import hashlib
import io
import json
import pickle
import shutil
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

import ray_trackers
from ray_trackers import Tracker, sinks
from ray_trackers.cli import main
from ray_trackers.journal.destination import Destination
from ray_trackers.sinks.destinations import destination_of, sink_for
from tests.support import trackers, wandb_standin
from tests.support.processes import run_command
from tests.support.trackers import WANDB_KEY, files_in

FIXTURES = Path(__file__).parents[1] / "fixtures"
MADE_WITH_STORE = "sqlite:////tmp/fixture/mlflow.db"
STEPS = [1, 2, 3, 4]
MODELS = [b"weights 1", b"weights 3", b"weights 4"]


def copy_of(name):
    return Path(shutil.copytree(FIXTURES / name, name)).absolute()


def redirect(root, replacements):
    """Change text in the journals under `root`, and mend checksums, offsets and cursors' names."""

    def changed(text):
        for old, new in replacements.items():
            text = text.replace(old, new)
        return text

    def id_of(description):
        return hashlib.sha256(ascii(description).encode()).hexdigest()[:10]

    for journal in root.rglob("journal.jsonl"):
        header, *records = journal.read_text().splitlines()
        bodies = [changed(line).partition(",")[2] for line in records]
        lines = [f"{header}\n", *(f'{{"crc":"{zlib.crc32(b.encode()):08x}",{b}\n' for b in bodies)]
        journal.write_text("".join(lines))
        [file] = journal.parent.glob("cursors/*.json")
        description = json.loads(file.read_text())["destination"]["description"]
        old, new = id_of(description), id_of(changed(description))
        cursor = json.loads(changed(file.read_text()))
        file.write_text(json.dumps(cursor | {"offset": len("".join(lines[: cursor["line"]]))}))
        for path in list(file.parent.iterdir()):
            path.rename(path.with_name(path.name.replace(old, new)))
        for note in journal.parent.glob("snapshots/*.owed"):
            note.write_text(note.read_text().replace(old, new))


def standings(root):
    runs = json.loads(CliRunner().invoke(main, ["status", str(root), "--json"]).stdout)["runs"]
    return [standing for run in runs for standing in run["destinations"]]


def sync(root):
    run_command("sync", root, WANDB_API_KEY=WANDB_KEY)
    for standing in standings(root):
        assert (standing["state"], standing["dropped"]) == ("delivered", {})
    assert not list(root.rglob("snapshots/*"))


def resume(root):
    """Complete a run whose version 1 cursor has media and a model on either side."""
    [file] = root.rglob("cursors/*.json")
    cursor = json.loads(file.read_text())
    assert (cursor["version"], cursor["last_artifact"], cursor["status"]) == (1, 1, None)
    assert cursor["last_result"] in (1, 2)
    sync(root)


def assert_whole(run, files):
    assert (run.name, run.status, float(run.config["lr"])) == ("run", "finished", 0.5)
    assert run.series["loss"] == [(step, 1 / 2**step) for step in STEPS]
    assert run.summary["best/loss"] == 1 / 16
    pictures = [Image.open(io.BytesIO(data)) for data in files if data.startswith(b"\x89PNG")]
    assert sorted(picture.convert("L").getpixel((0, 0)) for picture in pictures) == STEPS


def models_in(files):
    return sorted(data for data in files if data.startswith(b"weights"))


def decoded(files):
    return {name: base64.b64decode(text) for name, text in files.items()}


def restore_mlflow(root, store):
    """Put into `store` what MLflow held when the fixture was made."""
    from mlflow.entities import Metric, Param

    held, client = json.loads((root / "held.json").read_text()), store.client
    store.experiment = root.name
    experiment = client.create_experiment(root.name, (root.parent / "artifacts").as_uri())
    run_id = client.create_run(experiment, held["start_time"], held["tags"]).info.run_id
    params = [Param(*param) for param in held["params"].items()]
    client.log_batch(run_id, [Metric(*point) for point in held["metrics"]], params)
    for name, data in decoded(held["files"]).items():
        (file := Path("files", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    client.log_artifacts(run_id, "files")
    if held["status"] != "RUNNING":
        client.set_terminated(run_id, held["status"], held["end_time"])
    redirect(root, {MADE_WITH_STORE: store.uri, held["run_id"]: run_id})


def test_jsonl_goes_on_from_a_version_1_cursor():
    resume(root := copy_of("stopped-jsonl-v1"))
    files = files_in(root / "run")
    assert_whole(trackers.Jsonl.read(root / "run"), files.values())
    assert models_in(files.values()) == MODELS
    listed = [json.loads(line)["path"] for line in files["artifacts.jsonl"].splitlines()]
    assert [files[f"{folder}/weights.txt"] for folder in listed] == MODELS


def test_tensorboard_goes_on_from_a_version_1_cursor():
    resume(root := copy_of("stopped-tensorboard-v1"))
    run = trackers.TensorBoard(root).read(root / "run" / "tensorboard")
    run.name = "run"  # TensorBoard knows a run by its folder.
    assert_whole(run, [image.encoded_image_string for image in run.raw.Images("picture")])
    [models] = [tag for tag in run.raw.Tags()["tensors"] if tag.startswith("artifacts/model")]
    assert [event.step for event in run.raw.Tensors(models)] == [1, 3, 4]


def test_mlflow_goes_on_from_a_version_1_cursor(mlflow_sqlite):
    restore_mlflow(root := copy_of("stopped-mlflow-v1"), mlflow_sqlite)
    resume(root)
    files = mlflow_sqlite.files(run := mlflow_sqlite.only_run()).values()
    assert_whole(run, files)
    assert models_in(files) == MODELS


def test_wandb_offline_goes_on_from_a_version_1_cursor():
    from tests.support.wandb_offline import read_offline_run

    resume(root := copy_of("stopped-wandb-offline-v1"))
    assert_whole(trackers.WandbOffline(root / "run").only_run(), files_in(root).values())
    folders = sorted(root.glob("run/wandb/offline-run-*"))
    assert [read_offline_run(folder).artifacts for folder in folders] == [["model"], ["model"] * 2]


def test_wandb_online_goes_on_from_a_version_1_cursor(wandb_online):
    root, server = copy_of("stopped-wandb-online-v1"), wandb_online.server
    held = json.loads((root / "held.json").read_text())
    run = server.runs[held["run"]["id"]] = wandb_standin.Run(**held["run"])
    run.files = decoded(run.files)
    run.artifacts = [
        wandb_standin.Artifact(**each | {"files": decoded(each["files"])}) for each in run.artifacts
    ]
    run.streams = {name: dict(enumerate(lines.values())) for name, lines in run.streams.items()}
    run.arrivals = dict.fromkeys(range(len(run.history)), 0.0)
    redirect(root, {held["url"]: server.url})

    resume(root)
    assert_whole(wandb_online.only_run(), run.files.values())
    assert [artifact.files["weights.txt"] for artifact in run.artifacts] == MODELS
    assert server.rows_received == 1


def test_a_version_2_outbox_sends_the_file_that_it_owes(mlflow_sqlite):
    restore_mlflow(root := copy_of("outbox-v2"), mlflow_sqlite)
    assert models_in(mlflow_sqlite.files(mlflow_sqlite.only_run()).values()) == MODELS[:2]
    assert [each["pending"] for each in standings(root)] == [{"results": 0, "artifacts": 1}]
    sync(root)
    files = mlflow_sqlite.files(run := mlflow_sqlite.only_run()).values()
    assert_whole(run, files)
    assert models_in(files) == MODELS


def test_the_journals_of_a_sweep_and_its_trials_are_delivered_whole(mlflow_sqlite):
    redirect(root := copy_of("sweep-v1"), {MADE_WITH_STORE: mlflow_sqlite.uri})
    sync(root)
    mlflow_sqlite.experiment = root.name
    *trials, sweep = mlflow_sqlite.runs()
    assert (sweep.name, sweep.status, sweep.summary["best/loss"]) == ("sweep", "finished", 1)
    for x, trial in zip([1, 2], trials, strict=True):
        assert (trial.status, trial.config["x"]) == ("finished", str(x))
        assert trial.series["loss"] == [(1, x), (2, 2 * x)]
        assert trial.tags["mlflow.parentRunId"] == sweep.raw.info.run_id
        assert list(mlflow_sqlite.files(trial).values()) == [b"state 1"]


def unpickled(name):
    return pickle.loads((FIXTURES / "pickles-v1" / f"{name}.pkl").read_bytes())


def test_pickled_sinks_deliver_pickled_media(tmp_path, mlflow_sqlite, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_sqlite.uri)
    media = unpickled("media")
    with Tracker(tmp_path, unpickled("sinks")) as tracker:
        tracker.log({"loss": 0.5, **media})

    outcomes = [(each["state"], each["dropped"]) for each in standings(tmp_path)]
    assert outcomes == [("delivered", {})] * 4
    mlflow_sqlite.experiment = "pickled"
    assert mlflow_sqlite.only_run().tags["team"] == "vision"
    assert trackers.TensorBoard(tmp_path).read(tmp_path / "tensorboard").values("loss") == [0.5]
    assert media.keys() <= trackers.WandbOffline(tmp_path).only_run().series.keys()
    run = trackers.Jsonl.read(tmp_path)
    assert media.keys() <= run.series.keys()
    assert run.values("text") == ["a sample"]
    assert Image.open(tmp_path / run.values("image")[0]["path"]).getpixel((0, 0)) == 7


def test_pickled_callbacks_keep_their_options_and_can_be_set_up():
    then = {"max_processes": 16}  # The default when they were stored.
    expected = [
        ray_trackers.TrackerCallback(unpickled("sinks"), includes=["loss"], max_processes=2),
        ray_trackers.JsonlLoggerCallback(step_key="epoch", **then),
        ray_trackers.TensorBoardLoggerCallback(log_config=True, **then),
        ray_trackers.MLflowLoggerCallback("http://127.0.0.1:9", save_artifact=True, **then),
        ray_trackers.WandbLoggerCallback("pickled", mode="offline", **then),
    ]
    for stored, built in zip(unpickled("callbacks"), expected, strict=True):
        assert (repr(stored), stored._settings) == (repr(built), built._settings)
        assert [s.options() for s in stored._sinks] == [s.options() for s in built._sinks]
        with pytest.MonkeyPatch.context() as patch:  # Or `setup` would choose for this process.
            patch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
            stored.setup()
            stored.on_experiment_end(trials=[])


@pytest.mark.parametrize(
    "stored",
    json.loads((FIXTURES / "destinations-v1" / "destinations.json").read_text()),
    ids=lambda stored: stored["id"],
)
def test_a_destination_keeps_its_name_and_so_its_cursor(stored):
    sink = getattr(sinks, stored["class"])(**stored["arguments"])
    assert (sink.describe(), destination_of(sink).id) == (stored["describe"], stored["id"])
    assert destination_of(sink_for(Destination.from_json(stored["destination"]))).id == stored["id"]
