"""Which call of an experiment each record becomes. Names and steps are those of Ray's callback."""

from __future__ import annotations

import functools
import io
import itertools
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import comet_ml

from ray_trackers.sinks import api
from ray_trackers.sinks.api import BadValueError, Record, Renamer, Run, repair_path
from ray_trackers.sinks.encoding import StoredMedia, decoded, encode, to_files

_SYSTEM_INFO = ("node_ip", "hostname", "pid", "date")
_CURVES = ("hist_stats/episode_reward", "hist_stats/episode_lengths")
#: The SDK cuts longer ones, after which two keys could be one.
_MAX_KEY, _MAX_VALUE = 100, 1000


class ExperimentCalls:
    def __init__(self, experiment: Any, run: Run, *, has_artifacts: bool) -> None:
        self._experiment, self._run, self._has_artifacts = experiment, run, has_artifacts
        self._name = Renamer("Comet", str, _MAX_KEY, run.warn)

    def describe_run(self, tags: list[str]) -> None:
        experiment, info = self._experiment, self._run.info
        experiment.set_name(info.name)
        if tags:
            experiment.add_tags(tags)
        if info.kind == "trial":
            experiment.log_other("Created from", "Ray")
        # Ray's callback logs a nested value twice: as Comet's `a|b`, and as `a/b`.
        experiment.log_parameters(info.config)
        experiment.log_parameters(self._fitted(api.flatten_config(info.config)))

    def log_metrics(self, result: api.Result) -> None:
        values = {key: value for key, value in result.values.items() if value is not None}
        self._experiment.log_metrics(self._fitted(values), step=result.step)

    def log_rest(self, record: Record) -> None:
        """Log all but a result's metrics."""
        experiment = self._experiment
        match record:
            case api.Result():
                for key, media in record.media.items():
                    try:
                        self._log_media(key, media, record)
                    except (BadValueError, TypeError, ValueError) as error:
                        self._run.drop(f"{key!r}: {error}")
            case api.Artifact():
                self._log_artifact(record)
            case api.Config():
                values = self._fitted(record.added | record.changed)
                experiment.log_parameters(values, nested_support=False)
            case api.Tags() | api.Summary():
                for key, value in self._fitted(record.values).items():
                    log = (
                        experiment.log_system_info if key in _SYSTEM_INFO else experiment.log_other
                    )
                    log(self._beside_ours(key), value)
            case api.Open():
                experiment.log_other("status", "running")
            case api.End():
                experiment.log_other("status", record.status)
            case api.Failure():
                experiment.log_other("error", record.traceback[-_MAX_VALUE:])
                self.log_text_file(f"error-{int(record.attempt)}.txt", record.traceback)
            case api.Alert():
                text = f"{record.title}\n{record.text}".strip()
                experiment.log_text(text, metadata={"alert": record.level})
            case api.ChartRule():
                self._run.drop("Comet has no place for define_metric")

    def log_text_file(self, name: str, text: str) -> None:
        content = io.BytesIO(text.encode(errors="replace"))
        self._experiment.log_asset(content, file_name=name, overwrite=True)

    def _beside_ours(self, key: str) -> str:
        if key not in ("status", "error"):
            return key
        self._run.warn(f"in Comet, {key!r} is the run's own; yours is logged as '{key}--logged'")
        return f"{key}--logged"

    def _fitted(self, values: Mapping[str, Any]) -> dict[str, Any]:
        for key, value in values.items():
            if isinstance(value, str | list) and len(str(value)) > _MAX_VALUE:
                self._run.warn(f"Comet keeps only the first {_MAX_VALUE:,} characters of {key!r}")
        return {self._name(key): value for key, value in values.items()}

    def _log_media(self, key: str, media: api.Media, result: api.Result) -> None:
        with decoded(media) as value:
            calls = [
                call
                for n, item in enumerate(value.items or [value])
                for call in self._calls_for(self._name(key), item, f"{result.number}.{n}")
            ]
        for call in calls:
            call(step=result.step)

    def _calls_for(self, key: str, value: StoredMedia, number: str) -> Iterator[Any]:
        experiment, call = self._experiment, functools.partial
        caption = {"caption": value.caption} if value.caption else {}
        stem = f"{repair_path(key)}-{number}"
        if value.kind == "text":
            yield call(experiment.log_text, value.text(), metadata={"key": key})
        elif value.kind == "histogram" and key in _CURVES and "counts" not in value.meta:
            y = [*map(float, value.array().ravel() if value.format else value.meta["values"])]
            yield call(experiment.log_curve, key, x=range(len(y)), y=y)
        elif value.kind == "histogram":
            bins, histogram = value.bins(), comet_ml.Histogram()
            if not any(bins.counts):
                raise BadValueError("Comet takes no empty histogram")
            middles = [low / 2 + high / 2 for low, high in itertools.pairwise(bins.edges)]
            histogram.add(middles, list(bins.counts))
            yield call(experiment.log_histogram_3d, histogram, name=key)
        elif value.kind == "image":
            yield call(experiment.log_image, io.BytesIO(encode(value)[1]), key, metadata=caption)
        elif value.kind == "video":
            extension, content = encode(value)
            video = io.BytesIO(content), f"{stem}.{extension}"
            yield call(experiment.log_video, *video, format=extension, metadata=caption)
        elif value.kind == "audio":
            extension, content = encode(value)
            yield call(self._log_audio, content, extension, f"{stem}.{extension}", caption)
        else:
            for name, content in to_files(value, stem).items():
                yield call(experiment.log_asset, io.BytesIO(content), name, overwrite=True)

    def _log_audio(
        self, content: bytes, extension: str, name: str, metadata: dict[str, str], step: int
    ) -> None:
        """The SDK takes encoded audio only as a file, which it copies."""
        with tempfile.NamedTemporaryFile(suffix=f".{extension}") as file:
            file.write(content)
            file.flush()
            self._experiment.log_audio(file.name, file_name=name, metadata=metadata, step=step)

    def _log_artifact(self, record: api.Artifact) -> None:
        experiment, metadata = self._experiment, record.metadata or None
        if record.path is None:
            experiment.log_remote_asset(
                record.uri, record.name, step=record.step, metadata=metadata
            )
            return
        if record.source == "registered_model":
            self._run.warn(
                f"Comet gets the files of the model {record.name!r}, but no registry entry"
            )
        files = sorted(filter(Path.is_file, Path(record.path).rglob("*")))
        names = {str(file): file.relative_to(record.path).as_posix() for file in files}
        if not self._has_artifacts:
            for file, name in names.items():
                name = repair_path(f"{record.folder}/{name}".lstrip("/"))
                experiment.log_asset(
                    file, name, overwrite=True, step=record.step, metadata=metadata
                )
            return
        # The names belong to the workspace, and each run is to have versions of its own.
        is_own = record.source == "checkpoint" or self._run.info.id in record.name
        name = record.name if is_own else f"{record.name}-{self._run.info.id}"
        aliases = [alias for alias in record.aliases if alias != "latest"]  # Comet sets that.
        artifact = comet_ml.Artifact(name, record.type, aliases=aliases, metadata=metadata)
        for file, name in names.items():
            artifact.add(file, logical_path=name, copy_to_tmp=False)
        try:
            experiment.log_artifact(artifact)
        except comet_ml.exceptions.LogArtifactException as error:
            reply = getattr(error.__cause__, "response", None)
            if reply is not None and reply.status_code in (400, 413, 422):
                raise BadValueError(str(error)) from error
            raise
