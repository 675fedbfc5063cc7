"""An experiment's life, and what it is known to hold. The SDK's calls only queue a message."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import logging
import os
import queue
import re
import shutil
import threading
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import comet_ml
from comet_ml import exceptions

from ray_trackers.sinks import api
from ray_trackers.sinks.api import FatalError, Record, Run, Status, TransientError
from ray_trackers.sinks.comet.calls import ExperimentCalls

#: `comet upload` thins each metric of an archive to 15,000 points.
_RESULTS_PER_ARCHIVE = 10_000
#: Until its archive is done, an artifact is kept twice: by the SDK, and beside the journal.
_BYTES_PER_ARCHIVE = 256 << 20
#: The SDK starts a request when it has this many.
_POINTS_PER_REQUEST = 1000
#: How the SDK words an answer that would be the same next time.
_REFUSAL = re.compile(r"(got |failed \()(400|413|422)\b|reached the maximum number")
_NOT_ALLOWED = (
    exceptions.InvalidWorkspace,
    exceptions.MaxExperimentNumberReachedException,
    exceptions.ProjectNameIsTooLong,
    exceptions.ViewOnlyAccessException,
)


class _Errors(logging.Handler):
    """Keeps the errors that the SDK logs, since it tells of them in no other way."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._kept: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR or record.exc_info:
            self._kept.put(record)

    def take(self) -> list[logging.LogRecord]:
        return [self._kept.get() for _ in range(self._kept.qsize())]


class CometWriter(ABC):
    _calls: ExperimentCalls

    def __init__(
        self, run: Run, arguments: dict[str, Any], settings: dict[str, Any], tags: list[str]
    ) -> None:
        self._run, self._arguments, self._settings, self._tags = run, arguments, settings, tags
        self._experiment: Any = None
        self._errors = _Errors()

    @abstractmethod
    def write(self, records: Sequence[Record]) -> None: ...

    def confirmed(self) -> int | None:
        return None

    def close(self, status: Status | None) -> None:
        if (text := self._run.output() if status else "") and self._start():
            self._calls.log_text_file("output.log", text)
        if self._experiment is not None and not self._experiment.disabled:
            self._finish()
        self.abort()

    def abort(self) -> None:
        experiment, self._experiment = self._experiment, None
        logging.getLogger("comet_ml").removeHandler(self._errors)
        if experiment is not None:
            with contextlib.suppress(exceptions.ExperimentCleaningException):
                experiment.end()

    @abstractmethod
    def _create(self) -> Any: ...

    @abstractmethod
    def _finish(self) -> None:
        """Return once all that was logged is held."""

    def _start(self) -> bool:
        """Open the experiment if need be, and tell whether it takes anything."""
        if self._experiment is None:
            logging.getLogger("comet_ml").addHandler(self._errors)
            self._experiment = experiment = self._create()
            causes = [each.getMessage() for each in self._errors.take()]
            if not experiment.alive and not experiment.disabled:
                raise TransientError(" ".join(["Comet did not open the experiment.", *causes[:1]]))
            is_online = isinstance(experiment, comet_ml.Experiment)
            self._calls = ExperimentCalls(experiment, self._run, has_artifacts=is_online)
        return not self._experiment.disabled

    def _get_or_create(self, *, online: bool, **settings: Any) -> Any:
        config = comet_ml.ExperimentConfig(**self._settings, **settings)
        return comet_ml.start(
            mode="get_or_create", online=online, experiment_config=config, **self._arguments
        )

    def _log_rest(self, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record, api.Open) and not self._run.state.get("is_described"):
                self._calls.describe_run(self._tags)
                self._run.state["is_described"] = True  # Saved with the next mark.
            self._calls.log_rest(record)

    def _count_refusals(self) -> None:
        """An error while this thread only queues, or a mere warning, is about one value."""
        for error in self._errors.take():
            is_system = error.exc_info and isinstance(error.exc_info[1], OSError)
            is_of_value = error.thread == threading.get_ident() or error.levelno < logging.ERROR
            if is_of_value and not is_system:
                self._run.drop(error.getMessage()[:300])
            else:
                self._errors.emit(error)

    def _check_sent(self) -> None:
        errors = self._errors.take()
        refused = [each for each in errors if _REFUSAL.search(each.getMessage())]
        # An error with no cause of its own follows from a refusal, if there is one.
        if failed := [e for e in errors if e not in refused and (e.exc_info or not refused)]:
            raise TransientError(failed[0].getMessage())
        for error in refused:
            self._run.drop(error.getMessage()[:300])


class OnlineCometWriter(CometWriter):
    _has_sent_points = False

    def write(self, records: Sequence[Record]) -> None:
        if not self._start():
            return
        # Metrics go last and alone, so that no other request's failure sends them twice.
        rest = self._run.unsent(records, "rest")
        if any(not isinstance(each, api.Result | api.Output) or _has_media(each) for each in rest):
            self._log_rest(rest)
            self._finish()
            self._run.mark_sent(rest[-1].line, "rest")
        results = [
            each
            for each in self._run.unsent(records, "metrics")
            if isinstance(each, api.Result) and each.values
        ]
        points = 0
        for result, following in itertools.zip_longest(results, results[1:]):
            self._calls.log_metrics(result)
            points += len(result.values)
            is_full = following is None or points + len(following.values) > _POINTS_PER_REQUEST
            # One request for each mark, or its failure would repeat the others. The SDK sends an
            # experiment's first points at once, and later ones when it is asked to.
            if is_full or not self._has_sent_points:
                self._finish()
                self._run.mark_sent(result.line, "metrics")
                self._has_sent_points, points = True, 0

    def _create(self) -> Any:
        if self._settings.get("disabled"):
            return comet_ml.OfflineExperiment(disabled=True)
        if comet_ml.get_api_key(self._arguments["api_key"], comet_ml.get_config()) is None:
            raise FatalError("Comet has no key: set COMET_API_KEY, or run `comet login`")
        try:
            experiment = self._get_or_create(online=True)
        except exceptions.InvalidAPIKey:
            raise FatalError("Comet refuses the key") from None
        except _NOT_ALLOWED as error:
            raise FatalError(f"Comet refuses the experiment: {error}") from None
        self._run.state["url"] = experiment.url
        return experiment

    def _finish(self) -> None:
        experiment = self._experiment
        self._count_refusals()
        is_flushed = experiment.flush()
        # Without a connection the SDK sets messages aside, logs no error, and calls that flushed.
        if not hasattr(experiment.streamer, "has_connection_to_server"):
            raise FatalError(
                f"comet_ml {comet_ml.__version__} does not tell whether results have arrived. "
                "Please report this."
            )
        if not (is_flushed and experiment.streamer.has_connection_to_server()):
            raise TransientError("the connection to Comet was lost")
        self._check_sent()
        self._run.progress()


class OfflineCometWriter(CometWriter):
    """The SDK writes an archive only at its end. So each is made aside, and then moved in."""

    def __init__(self, *arguments: Any, directory: str) -> None:
        super().__init__(*arguments)
        self._directory = Path(directory)
        # One run may be sent to several projects, whose archives share a directory.
        place = hashlib.sha256(json.dumps(self._arguments, sort_keys=True).encode()).hexdigest()
        self._stem = f"{self._run.info.key}-{place[:8]}"
        self._draft = self._directory / f".{self._stem}.draft"
        self._results = self._bytes = self._line = 0

    def write(self, records: Sequence[Record]) -> None:
        if not (records := self._run.unsent(records)) or not self._start():
            return
        for record in records:
            self._log_rest([record])
            if isinstance(record, api.Result):
                self._calls.log_metrics(record)
                self._results += 1
            elif isinstance(record, api.Artifact):
                self._bytes += record.size_bytes
        self._line = records[-1].line
        self._count_refusals()
        if self._results >= _RESULTS_PER_ARCHIVE or self._bytes >= _BYTES_PER_ARCHIVE:
            self._finish()

    def confirmed(self) -> int | None:
        return None if self._experiment is None or self._experiment.disabled else -1

    def abort(self) -> None:
        super().abort()
        shutil.rmtree(self._draft, ignore_errors=True)

    def _create(self) -> Any:
        shutil.rmtree(self._draft, ignore_errors=True)
        self._draft.mkdir(parents=True)
        return self._get_or_create(online=False, offline_directory=str(self._draft))

    def _finish(self) -> None:
        self._count_refusals()
        self._experiment.end()
        self._check_sent()
        [archive] = self._draft.glob("*.zip")
        with zipfile.ZipFile(archive) as content:
            if "messages.json" not in content.namelist():
                raise TransientError(f"Comet could not write {archive}")
        # A replay after a crash just here takes the same number, and so replaces this one.
        number = self._run.state.get("archives", 0) + 1
        os.replace(archive, self._directory / f"{self._stem}-{number:05d}.zip")
        self._run.state["archives"] = number
        self._run.mark_sent(self._line)
        self._experiment, self._results, self._bytes = None, 0, 0


def _has_media(record: Record) -> bool:
    return isinstance(record, api.Result) and bool(record.media)
