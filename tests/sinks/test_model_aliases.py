"""A later sweep's model takes `best` only if it is no worse, and the user is told which."""

import shutil
import uuid

import pytest

from ray_trackers.events import records
from tests.sinks.test_output_and_models import versions, with_model
from tests.support.delivering import Bench
from tests.support.troubled_proxy import LOSE_REPLY


def scored(value, metric="loss", mode="min"):
    return {"metric": metric, "mode": mode, "value": value, "config": {"lr": 0.1}, "run": "run"}


def outcome(bench):
    [text] = bench.deliver().models.values()
    return text


def test_mlflows_alias_moves_only_to_a_model_that_is_no_worse(tmp_path, mlflow_sqlite):
    name, client = uuid.uuid4().hex, mlflow_sqlite.client
    scores = [scored(0.33), scored(0.33), scored(50.3), scored(0.9, "f1", "max"), scored(None)]
    scores += [scored(0.33), scored(0.2)]
    late, *benches = (
        with_model(tmp_path / str(n), mlflow_sqlite.sink(), name, "w", metadata=score)
        for n, score in enumerate(scores)
    )
    assert late.standing().models[name].startswith("its delivery is pending")
    said = [outcome(bench).partition(", and ")[2] for bench in [*benches[:-1], late, benches[-1]]]
    assert said == [
        f"is now {name}@best",
        "@best stays with version 1, whose loss = 0.33 is better",
        "@best stays with version 1, which has no f1 to compare",
        "@best stays with version 1, as the new version has no loss to compare",
        f"is now {name}@best",
        "@best stays with version 5, which a later sweep chose",
        f"is now {name}@best",
    ]
    shutil.rmtree(benches[0].journal.directory / "cursors")
    assert outcome(benches[0]).endswith("version 7, whose loss = 0.2 is better")
    assert (
        len(versions(client, name)),
        int(client.get_registered_model(name).aliases["best"]),
    ) == (7, 7)


@pytest.mark.parametrize(("value", "holder"), [(0.8, 1), (0.9, 2)])
def test_a_holder_with_no_tags_is_judged_by_its_runs_best(tmp_path, mlflow_sqlite, value, holder):
    name, client = uuid.uuid4().hex, mlflow_sqlite.client
    earlier = with_model(tmp_path / "earlier", mlflow_sqlite.sink(), name, "w")
    for f1 in (0.9, 0.7):
        earlier.log({"val/f1": f1})
    earlier.deliver()
    score = scored(value, "val/f1", "max")
    with_model(tmp_path / "later", mlflow_sqlite.sink(), name, "w", metadata=score).deliver()
    assert int(client.get_registered_model(name).aliases["best"]) == holder


def test_wandbs_alias_likewise(tmp_path, wandb_online):
    said = [
        outcome(with_model(tmp_path / str(v), wandb_online.sink(), "m", str(v), metadata=scored(v)))
        for v in (0.33, 50.3, 0.2)
    ]
    assert said[1].endswith(":best stays with v0, whose loss = 0.33 is better")
    assert said[0] == said[2] == "a version is logged, and is now m:best"
    artifacts = [each for run in wandb_online.runs() for each in run.raw.artifacts]
    had_alias = {each.metadata["value"]: "best" in each.aliases for each in artifacts}
    assert had_alias == {0.33: True, 50.3: False, 0.2: True}


def with_logged_model(directory, sink):
    bench, model_id = Bench(directory, sink, {"lr": 0.1}), f"m-{uuid.uuid4().hex}"
    logged = {"id": model_id, "name": "net", "step": 3, "params": {"depth": "2"}}
    for number, source in enumerate(["logged_model", "registered_model"], 1):
        (snapshot := bench.journal.directory / "snapshots" / source / "data").mkdir(parents=True)
        (snapshot / "weights").write_text("1")
        bench.add(
            records.Artifact,
            **{"number": number, "name": model_id, "type": "model", "source": source},
            folder="net" if number == 1 else "registered_model/net",
            path=f"snapshots/{source}",
            metadata={"logged_model": logged, "same_files_as": "net", "mlflow_model": "."},
        )
    bench.end()
    return bench, model_id


def test_a_logged_model_is_made_and_uploaded_once_despite_lost_replies(
    tmp_path, mlflow_http, mlflow_behind
):
    if not hasattr(mlflow_http.client, "create_logged_model"):
        pytest.skip("MLflow 2 has no logged models")
    lost, uploads = {"/logged-models", "/outputs"}, []

    def trouble(path, body):
        uploads.extend([path] * (path.endswith("/weights") and body == b"1"))
        if (ending := "/" + path.rpartition("/")[2]) in lost:
            lost.remove(ending)
            return LOSE_REPLY

    bench, name = with_logged_model(tmp_path, mlflow_behind(trouble))
    while (standing := bench.deliver()).pending:
        assert len(bench.reports) < 200
    run = mlflow_http.client.get_run(mlflow_http.only_run().raw.info.run_id)
    [model] = mlflow_http.client.search_logged_models([run.info.experiment_id])
    assert (model.name, model.status, model.params) == ("net", "READY", {"lr": "0.1", "depth": "2"})
    assert [(each.model_id, each.step) for each in run.outputs.model_outputs] == [
        (model.model_id, 3)
    ]
    assert (lost, standing.dropped) == (set(), {})
    assert [model.model_id in path for path in uploads] == [True]
    assert [each.source for each in versions(mlflow_http.client, name)] == [model.artifact_location]


def test_a_server_with_no_logged_models_gets_a_folder(tmp_path, mlflow_http, mlflow_behind):
    sink = mlflow_behind(lambda path, body: 404 if "logged-models" in path else None)
    bench, name = with_logged_model(tmp_path, sink)
    assert not bench.deliver().pending
    run = mlflow_http.only_run()
    assert mlflow_http.files(run) == {"net/data/weights": b"1"}
    uri = f"runs:/{run.raw.info.run_id}/net"
    assert [each.source for each in versions(mlflow_http.client, name)] == [uri]
    assert run.tags[f"ray_trackers.model.{name}"] == uri
