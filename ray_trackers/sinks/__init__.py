"""Destinations for runs, and what it takes to write one. See `docs/writing-a-sink.md`."""

from ray_trackers.common.secrets import Secret
from ray_trackers.events.records import (
    Artifact,
    Config,
    End,
    Failure,
    Media,
    Record,
    Result,
    RunInfo,
    Summary,
    Tags,
)
from ray_trackers.sinks.jsonl import JsonlSink
from ray_trackers.sinks.mlflow.sink import MLflowSink
from ray_trackers.sinks.shared.contract import BadValueError, FatalError, Run, Sink, TransientError
from ray_trackers.sinks.tensorboard.sink import TensorBoardSink
from ray_trackers.sinks.wandb.sink import WandbSink

__all__ = [
    "Artifact",
    "BadValueError",
    "Config",
    "End",
    "Failure",
    "FatalError",
    "JsonlSink",
    "MLflowSink",
    "Media",
    "Record",
    "Result",
    "Run",
    "RunInfo",
    "Secret",
    "Sink",
    "Summary",
    "Tags",
    "TensorBoardSink",
    "TransientError",
    "WandbSink",
]
