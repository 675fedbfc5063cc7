"""One callback for each tracker. Those for W&B, MLflow and Comet take every argument of Ray's."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ray_trackers.common import limits
from ray_trackers.common.spelling import check_names
from ray_trackers.events.routing import ITERATION
from ray_trackers.runs.settings import OPTIONS, UploadPolicy
from ray_trackers.sinks import (
    CometSink,
    JsonlSink,
    MLflowSink,
    TensorBoardSink,
    TrackioSink,
    WandbSink,
)
from ray_trackers.sinks.comet.sink import ARGUMENTS
from ray_trackers.sinks.mlflow.address import share_with_driver
from ray_trackers.sinks.wandb.sink import check_init_arguments
from ray_trackers.tune.callback import TrackerCallback


def _sink_option(name: str) -> Any:
    """Ray's classes keep their arguments as attributes, which subclasses read and set."""
    return property(
        lambda self: getattr(self._sinks[0], name),
        lambda self, value: setattr(self._sinks[0], name, value),
    )


class WandbLoggerCallback(TrackerCallback):
    """Logs each trial to Weights & Biases.

    It takes the arguments of `WandbSink` and the options of `TrackerCallback`. Any other
    keyword argument reaches `wandb.init`.
    """

    project = _sink_option("project")
    group = _sink_option("group")
    kwargs = _sink_option("init")

    def __init__(
        self,
        project: str | None = None,
        group: str | None = None,
        api_key_file: str | os.PathLike[str] | None = None,
        api_key: str | None = None,
        excludes: Iterable[str] | None = None,
        log_config: bool = False,
        upload_checkpoints: UploadPolicy = False,
        save_checkpoints: bool = False,
        upload_timeout: float | None = limits.UPLOAD_TIMEOUT_SECONDS,
        video_kwargs: Mapping[str, Any] | None = None,
        image_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if save_checkpoints:
            message = "save_checkpoints is deprecated; use upload_checkpoints"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
        options = {name: kwargs.pop(name) for name in OPTIONS if name in kwargs}
        check_init_arguments(kwargs, also_known=list(OPTIONS))
        sink = WandbSink(
            project,
            group,
            api_key_file=api_key_file,
            api_key=api_key,
            video_kwargs=video_kwargs,
            image_kwargs=image_kwargs,
            **kwargs,
        )
        super().__init__(
            [sink],
            excludes=excludes,
            log_config=log_config,
            upload_checkpoints=upload_checkpoints or save_checkpoints,
            upload_timeout=upload_timeout,
            **options,
        )


class MLflowLoggerCallback(TrackerCallback):
    """Logs each trial to MLflow. See `MLflowSink`, and `TrackerCallback` for the `options`."""

    experiment_name = _sink_option("experiment_name")
    tags = _sink_option("tags")

    def __init__(
        self,
        tracking_uri: str | os.PathLike[str] | None = None,
        *,
        registry_uri: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        tracking_token: str | None = None,
        save_artifact: bool = False,
        log_params_on_trial_end: bool = False,
        parent_run: bool | str | None = False,
        **options: Any,
    ) -> None:
        sink = MLflowSink(
            tracking_uri,
            registry_uri=registry_uri,
            experiment_name=experiment_name,
            tags=tags,
            tracking_token=tracking_token,
            save_artifact=save_artifact,
            log_params_on_trial_end=log_params_on_trial_end,
            parent_run=parent_run,
        )
        super().__init__([sink], **_checked(options, MLflowSink))

    def setup(self, *args: Any, **info: Any) -> None:
        super().setup(*args, **info)
        if address := getattr(self._sinks[0], "address", None):
            share_with_driver(address.restored("MLFLOW_TRACKING_URI"))


class CometLoggerCallback(TrackerCallback):
    """Logs each trial to Comet.

    It takes the arguments of `CometSink` and the options of `TrackerCallback`. `save_checkpoints`
    is Ray's name for `upload_checkpoints`.
    """

    online = _sink_option("online")
    tags = _sink_option("tags")
    experiment_kwargs = _sink_option("experiment_kwargs")

    def __init__(
        self,
        online: bool = True,
        tags: Iterable[str] | None = None,
        save_checkpoints: bool = False,
        **experiment_kwargs: Any,
    ) -> None:
        check_names(experiment_kwargs, [*ARGUMENTS, *OPTIONS, "save_checkpoints"])
        options = {"step_key": ITERATION, "upload_checkpoints": save_checkpoints}
        options |= {
            name: experiment_kwargs.pop(name) for name in OPTIONS if name in experiment_kwargs
        }
        # As Ray's does. Tune's driver imports Comet through tensorboardX, and it would then
        # make experiments of its own out of calls to MLflow and others.
        os.environ.setdefault("COMET_DISABLE_AUTO_LOGGING", "1")
        super().__init__([CometSink(online, tags, **experiment_kwargs)], **options)


class TrackioLoggerCallback(TrackerCallback):
    """Logs each trial to Trackio. See `TrackioSink`, and `TrackerCallback` for the `options`."""

    def __init__(
        self,
        project: str | None = None,
        *,
        directory: str | os.PathLike[str] | None = None,
        server_url: str | None = None,
        write_token: str | None = None,
        group: str | None = None,
        **options: Any,
    ) -> None:
        sink = TrackioSink(
            project,
            directory=directory,
            server_url=server_url,
            write_token=write_token,
            group=group,
        )
        super().__init__([sink], **_checked(options, TrackioSink))


class TensorBoardLoggerCallback(TrackerCallback):
    """Writes event files. See `TensorBoardSink`, and `TrackerCallback` for `options`."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__([TensorBoardSink(directory)], **_checked(options, TensorBoardSink))


class JsonlLoggerCallback(TrackerCallback):
    """Writes `metrics.jsonl`. See `JsonlSink`, and `TrackerCallback` for the `options`."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__([JsonlSink(directory)], **_checked(options, JsonlSink))


def _checked(options: dict[str, Any], sink: type) -> dict[str, Any]:
    check_names(options, [*OPTIONS, *inspect.signature(sink).parameters])
    return options
