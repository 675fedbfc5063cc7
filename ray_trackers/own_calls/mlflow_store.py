"""The tracking store behind `setup_mlflow`."""

from __future__ import annotations

import abc
import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mlflow import entities
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from mlflow.store.tracking.abstract_store import AbstractStore
from mlflow.utils.async_logging.run_operations import RunOperations

from ray_trackers.own_calls.current import Current, say_unused, unserved, warn
from ray_trackers.own_calls.mlflow_models import LoggedModels
from ray_trackers.own_calls.mlflow_run import MLflowRun
from ray_trackers.own_calls.mlflow_runs import ASK_THE_SERVER, runs
from ray_trackers.own_calls.mlflow_uri import EXPERIMENT_ID, URI


class TrialStore(LoggedModels, AbstractStore):  # type: ignore[misc]
    def create_run(
        self, experiment_id: str, user_id: str, start_time: int, tags: Any, run_name: str | None
    ) -> Any:
        texts = _texts(tags) | ({"mlflow.runName": run_name} if run_name else {})
        name, parent = texts.get("mlflow.runName"), texts.get("mlflow.parentRunId")
        self.get_experiment(experiment_id)  # It warns of another one.
        with runs.lock:
            run = runs.find(parent) if parent else runs.start()
            is_own_name = run is run.root and name and name == run.tags.get("mlflow.runName")
            if (parent or name) and not is_own_name:
                run = runs.nest(run, name)
            run.set_tags(run.root.current, texts)
            return run.as_entity()

    def get_run(self, run_id: str) -> Any:
        with self._open(run_id) as (_, run):
            # MLflow's system monitor, left by an earlier trial, stops on seeing its run finished.
            return run.as_entity(is_over=run.id != run_id or not runs.is_bound(run))

    def update_run_info(
        self, run_id: str, run_status: int | None, end_time: object, run_name: str | None
    ) -> Any:
        """Ray or the `Tracker` says how the run ends, so only a nested run's failure is kept."""
        with self._open(run_id) as (current, run):
            if run_name:
                run.set_tags(current, {"mlflow.runName": run_name})
            if run_status:
                run.set_status(entities.RunStatus.to_string(run_status))
                if run.status in ("FAILED", "KILLED"):
                    run.set_tags(current, {"status": run.status})
            return run.as_entity().info

    def log_batch(self, run_id: str, metrics: Any, params: Any, tags: Any) -> None:
        with self._open(run_id) as (current, run):
            run.just_ended = None  # On its own, MLflow would start a run for this.
            if params:
                run.log_params(current, _texts(params))
            if tags:
                run.set_tags(current, _texts(tags))
            run.log_metrics(current, metrics)

    def log_batch_async(self, run_id: str, metrics: Any, params: Any, tags: Any) -> Any:
        self.log_batch(run_id, metrics, params, tags)  # A queue could die with the trial's actor.
        return RunOperations([])

    def log_inputs(self, run_id: str, datasets: Any = None, models: Any = None) -> None:
        with self._open(run_id) as (current, run):
            for each in datasets or ():
                context = _texts(each.tags).get("mlflow.data.context", each.dataset.name)
                text = f"{each.dataset.name} ({each.dataset.digest})"
                run.set_tags(current, {f"dataset/{context}": text})

    def get_metric_history(self, run_id: str, metric_key: str, *_: Any, **__: Any) -> Any:
        with self._open(run_id) as (_current, run):
            return PagedList(run.points.history(run.id, metric_key), None)

    def get_experiment(self, experiment_id: str) -> Any:
        if str(experiment_id) != EXPERIMENT_ID:
            say_unused("mlflow.set_experiment", {"experiment_id": experiment_id})
        return entities.Experiment(EXPERIMENT_ID, "Default", URI, "active")

    def get_experiment_by_name(self, experiment_name: str) -> Any:
        say_unused("mlflow.set_experiment", {"experiment_name": experiment_name})
        return entities.Experiment(EXPERIMENT_ID, experiment_name, URI, "active")

    def search_experiments(
        self, view_type: object = None, max_results: int = 1, filter_string: str = "", **_: Any
    ) -> Any:
        """Libraries such as Accelerate look for their experiment by its name in this way."""
        if named := re.fullmatch(r"(?:attributes?\.)?name *= *(['\"])(.*)\1", filter_string or ""):
            return PagedList([self.get_experiment_by_name(named[2])], None)
        return refusal("search_experiments")()

    def create_experiment(self, name: str, *_: Any, **__: Any) -> str:
        say_unused("mlflow.create_experiment", {"experiment_name": name})
        return EXPERIMENT_ID

    @contextlib.contextmanager
    def _open(self, run_id: str | None) -> Iterator[tuple[Current, MLflowRun]]:
        with runs.lock:
            run = runs.find(run_id)
            self._models = run.root.models
            yield run.root.current, run


def refusal(name: str) -> Callable[..., None]:
    """A write is skipped with a warning. A read has no answer to go on with, so it raises."""

    def refuse(*arguments: object, **options: object) -> None:
        if name.startswith(("get_", "batch_get_", "search_", "list_", "query_")):
            raise MlflowException(unserved(f"MLflow's {name}", ASK_THE_SERVER))
        warn(unserved(f"MLflow's {name}", ASK_THE_SERVER))

    return refuse


def _texts(pairs: Sequence[Any] | None) -> dict[str, str]:
    return {pair.key: str(pair.value) for pair in pairs or ()}


# MLflow's own versions of these lead to `log_batch`, tend a queue that stays empty, or say no.
_INHERITED = re.compile(r"_|supports_|(log_metric|log_param|set_tag)(_async)?$|\w+_async_logging$")
for _name, _method in inspect.getmembers(AbstractStore, inspect.isfunction):
    _is_abstract = getattr(_method, "__isabstractmethod__", False)
    if getattr(TrialStore, _name) is _method and (_is_abstract or not _INHERITED.match(_name)):
        setattr(TrialStore, _name, refusal(_name.lstrip("_")))
TrialStore.delete_tag = refusal("delete_tag")  # The base class lacks it.
abc.update_abstractmethods(TrialStore)  # From 3.19 on, MLflow insists on its abstract methods.
