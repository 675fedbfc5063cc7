"""What a `validation_fn` returns: logged at its checkpoint's step, and the best chosen by it."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray_trackers.events import records
from ray_trackers.events.cleaning import as_number
from ray_trackers.events.steps import last_step
from ray_trackers.journal import attachments
from ray_trackers.ranking.rule import BEST, is_better
from ray_trackers.ray_train.trial_reports import TrialShare
from ray_trackers.runs.file_copying import Source, hard_link, source_of
from ray_trackers.runs.hosted_run import HostedRun

#: A validation ends after later reports, so its step lies on an axis of its own, with this prefix.
AXIS = "validation/"
#: In the run's directory: links to the checkpoints that await their validation.
_WAITING = ".ray_trackers-validating"


@dataclass
class _Pending:
    checkpoint: Source
    #: Train's own dict, to which it adds the results; and what that held at first.
    metrics: Mapping[str, Any]
    reported: dict[str, Any]
    axis: str
    step: float
    result: records.Result | None
    files: Source | None = None


class Validations:
    """With `prunes`, Train may delete a checkpoint as soon as it is validated."""

    def __init__(self, run: HostedRun, prunes: bool, share: TrialShare | None = None) -> None:
        self._run, self._settings, self._share = run, run.host.settings, share
        self._needs_links = prunes and bool(
            self._settings.register_model or self._settings.upload_checkpoints == "best"
        )
        self._waiting = run.recorder.journal.run_directory / _WAITING
        self._pending: list[_Pending] = []

    def expect(self, checkpoint: Any, metrics: Mapping[str, Any], axis: str, step: float) -> None:
        source = source_of(checkpoint)
        pending = _Pending(source, metrics, dict(metrics), axis, step, self._run.last_result)
        self._pending.append(pending)
        if self._settings.upload_checkpoints != "best":
            self._run.upload(source, pending.result)
        if self._needs_links and (local := source.local):
            with contextlib.suppress(OSError):  # It is then read from where it lies.
                hard_link(local, links := self._waiting / uuid.uuid4().hex)
                pending.files = Source(None, str(links))

    def log_finished(self) -> None:
        for pending in list(self._pending):
            reported = pending.reported
            if new := {k: v for k, v in pending.metrics.items() if v is not reported.get(k, ...)}:
                self._pending.remove(pending)
                self._log(pending, new)
                self._judge(pending)

    def finish(self) -> None:
        """A checkpoint whose validation failed or was cut short is judged by its report."""
        self.log_finished()
        while self._pending:
            self._judge(self._pending.pop(0))
        self._run.tasks.after_pending(functools.partial(attachments.discard, self._waiting))

    def missed_among(
        self, kept: Sequence[tuple[Any, Mapping[str, Any]]]
    ) -> tuple[Any, Mapping[str, Any]] | None:
        """Return the best checkpoint that beats all that is logged.

        A resumed run finishes the validations of an earlier controller, and no hook tells of those.
        """
        objective, selection = self._settings.objective, self._run.host.router.selection
        if (
            not objective
            or selection.excluded(objective[0])
            or not selection.included(objective[0])
        ):
            return None
        (metric, mode), missed = objective, None
        history = self._run.recorder.history
        best: object = history.summary.get(BEST + metric)
        if history.best_checkpoint and is_better(history.best_checkpoint.value, best, mode):
            best = history.best_checkpoint.value
        for checkpoint, metrics in kept:
            if is_better(value := as_number(metrics.get(metric)), best, mode):
                best, missed = value, (checkpoint, metrics)
        return missed

    def log_missed(self, checkpoint: Any, metrics: Mapping[str, Any]) -> None:
        axis = self._run.route(metrics)[0].axis
        step = (last_step(AXIS + axis, "", self._run.recorder.history.steps) or 0) + 1
        pending = _Pending(source_of(checkpoint), metrics, {}, axis, step, None)
        self._log(pending, metrics)
        self._judge(pending)

    def _log(self, pending: _Pending, values: Mapping[str, Any]) -> None:
        host, recorder = self._run.host, self._run.recorder
        flat = host.router.route(values, recorder.drop).flat
        host.expectations.see(flat.values)
        validated, known = flat.values, pending.result.values if pending.result else {}
        # As in Train, it takes a reported value's place. But one series cannot have two axes.
        flat.values = {f"{k}/validated" if k in known else k: v for k, v in validated.items()}
        defer = host.background.submit
        logged = recorder.result(flat, pending.step, AXIS + pending.axis, defer=defer)
        if self._share:
            self._share.validated(flat, pending.step, recorder.scrubber)
        reported = pending.result or logged
        pending.result = replace(reported, values={**known, **validated})

    def _judge(self, pending: _Pending) -> None:
        run, objective = self._run, self._settings.objective
        if self._settings.upload_checkpoints == "best":
            run.upload(pending.checkpoint, pending.result, pending.files)
        run.judge(pending.checkpoint, pending.result, objective, pending.files)
        if pending.files and (links := pending.files.local):
            run.tasks.after_pending(functools.partial(attachments.discard, links))
