"""Code written for MLflow alone. `twice.py` runs it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import mlflow
import numpy as np

from tests.own_calls.twice import needs

X, Y = np.arange(24.0).reshape(12, 2), np.array([0, 1] * 6)


def basics():
    with mlflow.start_run(tags={"team": "vision"}, description="A note") as run:
        mlflow.log_params({"lr": 0.5, "code": "007", "layers": [1, 2], "none": None})
        for step in (0, 5, 3, 3):
            mlflow.log_metrics({"loss": step / 2, "val/acc": step}, step=step, synchronous=True)
        mlflow.log_metric("stepless", 1)
        mlflow.log_metric("stepless", 2)
        mlflow.set_tag("epochs", 3)
        Path("plots").mkdir()
        Path("plots/a.txt").write_text("a")
        mlflow.log_artifact("plots", "deep")
        mlflow.log_artifacts("plots")
        mlflow.log_dict({"n": 1}, "facts/n.json")
        for row in range(2):
            mlflow.log_table({"row": [row]}, "table.json")
    data = mlflow.get_run(run.info.run_id).data
    facts = mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/facts/n.json")
    return data.params, data.metrics, facts, mlflow.last_active_run().info.run_id == run.info.run_id


def _fold(number):
    mlflow.log_param("fold", number)
    mlflow.log_metric("acc", number / 10, step=1)
    mlflow.log_text(str(number), "fold.txt")


def folds():
    ids = []
    for number in range(3):
        with mlflow.start_run(run_name=f"fold{number}"):
            _fold(number)
        ids.append(mlflow.last_active_run().info.run_id)
    with mlflow.start_run(run_id=ids[0]):
        mlflow.log_metric("test_acc", 0.9)
    runs = [*map(mlflow.get_run, ids), mlflow.last_active_run()]
    return [(run.info.run_name, run.info.status, run.data.metrics) for run in runs]


def folds_started_in_other_ways():
    mlflow.end_run()
    mlflow.start_run(run_name="by_hand")
    _fold(1)
    mlflow.end_run()
    with mlflow.start_run(tags={"mlflow.runName": "by_tag"}) as run:
        _fold(2)
    client = mlflow.MlflowClient()
    made = client.create_run(run.info.experiment_id, run_name="by_client").info.run_id
    client.log_metric(made, "acc", 0.3)
    client.set_terminated(made)
    for number in (4, 5):
        with mlflow.start_run(None, None, "same"):
            _fold(number)


def folds_in_threads():
    def fit(number):
        with mlflow.start_run(run_name=f"fold{number}"):
            _fold(number)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, range(4)))


def nested_runs():
    def in_thread(parent_id):
        with mlflow.start_run(run_name="threaded", parent_run_id=parent_id):
            _fold(3)

    with mlflow.start_run(run_name="search") as parent, ThreadPoolExecutor(1) as pool:
        mlflow.log_metric("acc", 1)
        with mlflow.start_run(run_name="first", nested=True) as child:
            _fold(1)
        with suppress(ZeroDivisionError), mlflow.start_run(run_name="broken", nested=True):
            _fold(2)
            _fold(1 / 0)
        pool.submit(in_thread, parent.info.run_id).result()
    with mlflow.start_run(run_name="late", parent_run_id=parent.info.run_id):
        _fold(4)
    return mlflow.get_parent_run(child.info.run_id).info.run_name


def own_timestamp():
    mlflow.log_metric("old", 1, timestamp=1_000_000)


@needs("accelerate")
def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(log_with="mlflow")
    name = mlflow.get_experiment(mlflow.tracking.fluent._get_experiment_id()).name
    accelerator.init_trackers(name, config={"lr": 0.5})
    for step in range(3):
        accelerator.log({"loss": 1 / (step + 1)}, step=step)
    accelerator.end_training()


@needs("sklearn")
def sklearn_autolog():
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    mlflow.sklearn.autolog(log_models=False, log_datasets=False, max_tuning_runs=0)
    try:
        with mlflow.start_run(run_name="grid"):
            GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2).fit(X, Y)
        with mlflow.start_run(run_name="ridge"):
            Ridge().fit(X, Y).score(X, Y)
    finally:
        mlflow.sklearn.autolog(disable=True)


@needs("xgboost")
def xgboost_autolog():
    import xgboost

    mlflow.xgboost.autolog(log_models=False, log_datasets=False, importance_types=[])
    try:
        data = xgboost.DMatrix(X, Y)
        options = {"evals": [(data, "val")], "early_stopping_rounds": 5, "verbose_eval": False}
        xgboost.train({"nthread": 1}, data, 3, **options)
    finally:
        mlflow.xgboost.autolog(disable=True)
