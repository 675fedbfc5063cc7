"""A trainable that calls MLflow itself. scikit-learn's autolog lands in each trial's own run."""

import os

from ray import tune
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from ray_trackers import MLflowLoggerCallback, setup_mlflow


def train(config):
    mlflow = setup_mlflow(config)
    mlflow.sklearn.autolog()  # Params, training metrics, plots and the model.
    features, labels = load_iris(return_X_y=True)
    model = LogisticRegression(C=config["C"], max_iter=500).fit(features[::2], labels[::2])
    mlflow.log_dict({"weights": model.coef_.tolist()}, "weights.json")
    return {"accuracy": (model.predict(features[1::2]) == labels[1::2]).mean()}


tune.run(
    train,
    config={"C": tune.grid_search([0.01, 1.0])},
    storage_path=os.path.abspath("sweeps"),
    reuse_actors=True,
    callbacks=[MLflowLoggerCallback("sqlite:///mlflow.db", experiment_name="iris")],
)
