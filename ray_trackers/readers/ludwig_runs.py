"""A Ludwig experiment's test statistics and hyperparameters as a run."""

from __future__ import annotations

from pathlib import Path

from ray_trackers.readers.configs import flatten_config
from ray_trackers.readers.errors import Warn
from ray_trackers.readers.json_files import read_json_object
from ray_trackers.readers.runs import LoggedRun, Row, collect, leaves

STATISTICS = "test_statistics.json"


def read_ludwig_run(path: Path, statistics: Path, warn: Warn) -> LoggedRun:
    document = read_json_object(statistics)
    run = LoggedRun(
        path, "ludwig", collect(statistics, lambda: [Row(0, "", leaves(document))], warn)
    )
    for feature, metrics in document.items():
        if isinstance(metrics, dict):
            run.features.update({name: feature for name, _ in leaves({feature: metrics})})
            # Ludwig's `error` is the mean signed error, so lower is not better.
            run.goals[f"{feature}/error"] = None
    hyperparameters = statistics.parent / "model" / "model_hyperparameters.json"
    if hyperparameters.is_file():
        run.config = flatten_config(read_json_object(hyperparameters))
    description = statistics.parent / "description.json"
    if description.is_file():
        dataset = read_json_object(description).get("dataset")
        run.dataset = dataset if isinstance(dataset, str) else None
    return run
