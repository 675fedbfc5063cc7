"""MLflow's `log_model` through a `Tracker`, and its model as another process finds it."""

import json

import pytest

from tests.support.processes import run_python

LOG = """
import json, os, mlflow
from sklearn.linear_model import LinearRegression
from ray_trackers import Tracker, setup_mlflow
from ray_trackers.sinks import MLflowSink

sink = MLflowSink(os.environ["STORE"], experiment_name=os.environ["EXPERIMENT"])
with Tracker("run", [sink], excludes=["password"]) as run:
    setup_mlflow(tracker=run)
    options = {"pip_requirements": [], "serialization_format": "cloudpickle"}
    if mlflow.__version__ > "3":
        options["params"] = {"password": "hunter2hunter2", "depth": 2}

    def log(slope, name, **more):
        line = LinearRegression().fit([[0], [1]], [0, slope])
        return mlflow.sklearn.log_model(line, name, **options, **more).model_uri

    uris = [log(1, "line"), log(2, "line", registered_model_name="line")]
    with mlflow.start_run(nested=True, run_name="fold1"):
        uris.append(log(3, "line"))
    inside = [round(mlflow.pyfunc.load_model(uri).predict([[1]])[0]) for uri in uris]
print(json.dumps([uris, inside]))
"""


@pytest.mark.slow
def test_each_model_uri_loads_during_the_run_and_after_it(tmp_path, mlflow_sqlite, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    done = run_python(LOG, STORE=mlflow_sqlite.uri, EXPERIMENT=mlflow_sqlite.experiment)
    uris, inside = json.loads(done.stdout.splitlines()[-1])
    assert "This call makes no version of 'line'" in done.stderr
    mlflow.set_tracking_uri(mlflow_sqlite.uri)
    run = mlflow_sqlite.only_run().raw.info
    after = [
        round(mlflow.pyfunc.load_model(uri).predict([[1]])[0])
        for uri in [*uris, f"runs:/{run.run_id}/line"]
    ]
    is_3 = hasattr(mlflow, "search_logged_models")
    slopes = [1 if is_3 else 2, 2, 3]  # In MLflow 2, a model writes over one of the same name.
    assert (inside, after) == (slopes, [*slopes, 2])
    with pytest.raises(mlflow.MlflowException, match="run `ray-trackers sync` first"):
        mlflow.pyfunc.load_model("ray-trackers://m-0")
    if is_3:
        models = mlflow_sqlite.client.search_logged_models([run.experiment_id])
        assert [model.name for model in models] == ["fold1_line", "line", "line"]
        assert all((m.status, m.params) == ("READY", {"depth": "2"}) for m in models)
