"""Making a journal from the files of a run that ran without us."""

from __future__ import annotations

import hashlib
import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ray_trackers.common.notices import say
from ray_trackers.event_files.finding import is_event_file
from ray_trackers.events.cleaning import as_text
from ray_trackers.events.records import RunInfo, Status
from ray_trackers.events.selection import CONFIG_PREFIX
from ray_trackers.events.steps import last_step
from ray_trackers.journal.lines import HOME, Journal
from ray_trackers.readers.errors import PassOver, listed
from ray_trackers.readers.folders import Found, find_folders
from ray_trackers.readers.journal_runs import IMPORTED
from ray_trackers.readers.lightning_runs import METRICS
from ray_trackers.readers.runs import Kind
from ray_trackers.readers.sources import LOG_READERS, plain_kind
from ray_trackers.readers.transformers_runs import STATE
from ray_trackers.readers.tune_files import (
    is_tune_experiment,
    read_trial_config,
    read_trial_results,
    result_file,
)
from ray_trackers.recording.recorder import Recorder
from ray_trackers.runs.host import InUseError, RunHost
from ray_trackers.runs.hosted_run import HostedRun
from ray_trackers.sync.importing_events import import_events
from ray_trackers.sync.importing_logs import import_log

_FAILURE = re.compile(r"^Failure # \d+ \(occurred at ([\d_-]+)\)", re.MULTILINE)


def find_importable(root: Path) -> list[Found]:
    """Return the runs under `root` that have no journal of their own. Name those that must stay."""
    if root.is_file() and (root.name in (METRICS, STATE) or is_event_file(root.name)):
        root = root.parent
    found = find_folders(root.absolute(), _kind_of, say, anywhere="ray_trackers")
    if others := [str(run.path) for run in found if run.kind in ("jsonl", "ludwig")]:
        say(f"passed over JSON lines and Ludwig runs, which only compare reads: {listed(others)}")
    return [run for run in found if run.kind in ("tune", "tensorboard", *LOG_READERS)]


def _kind_of(directory: Path, pass_over: PassOver) -> Kind | None:
    if is_tune_experiment(directory):
        return None
    if any(home.name != IMPORTED and home.is_dir() for home in (directory / HOME).glob("*")):
        return "ray_trackers"
    return plain_kind(directory, pass_over)


def import_run(run: Found, host: RunHost) -> bool:
    """Journal the results that are new since the last import, and tell whether all were read."""
    directory, kind = run
    journal = Journal.of(directory, IMPORTED)
    try:
        journal.directory.mkdir(parents=True, exist_ok=True)
        host.lock(journal, wait_seconds=60.0)
        if kind in LOG_READERS:
            import_log(directory, LOG_READERS[kind](directory, host.warn), journal, host)
        elif kind == "tensorboard":
            import_events(directory, journal, host)
        else:
            _import_trial(directory, journal, host)
    except InUseError:
        say(f"{directory}: another sync is importing it")
    except OSError as error:
        say(f"{directory}: {error.strerror}. Sync keeps a journal there, so sync a writable copy.")
    except ValueError as error:
        say(str(error))
    else:
        return True
    finally:
        host.unlock()
    return False


def _import_trial(trial: Path, journal: Journal, host: RunHost) -> None:
    results = read_trial_results(trial, host.warn)
    head = list(itertools.islice(results, 1))
    info = _describe(trial, head[0] if head else {}, host)
    recorder = host.recorder(journal, info, {}, fresh=False)
    unseen = itertools.islice(itertools.chain(head, results), recorder.history.results, None)
    head = list(itertools.islice(unseen, 1))
    if not head and recorder.history.status in ("finished", "failed"):
        host.session.announce(journal, recorder.history.info, live=False, ended=True)
        return
    host.open(recorder, new_attempt=False)
    status: Status = "interrupted"
    try:
        last = _record(itertools.chain(head, unseen), HostedRun(host, recorder))
        status = _note_failure(trial, last, recorder)
    finally:
        recorder.end(status, at=recorder.history.last_time or recorder.history.info.started)


def _describe(trial: Path, first: dict[str, Any], host: RunHost) -> RunInfo:
    trial_id = as_text(first.get("trial_id") or "")
    before, found, _ = trial.name.partition(trial_id) if trial_id else ("", "", "")
    started = _number(first, "timestamp") or result_file(trial).stat().st_mtime
    # From the results alone where they can tell, so that a copy of the trial is the same run.
    identity = f"{trial.name}/{trial_id}/{first.get('timestamp') or trial}"
    key = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]
    config = host.router.config(read_trial_config(trial), lambda *loss: host.warn(": ".join(loss)))
    return RunInfo(
        key=key,
        id=trial_id if re.fullmatch(r"[\w-]+", trial_id) and trial_id != "default" else key[:8],
        name=as_text(before + found or trial.name),
        started=started - _number(first, "time_total_s"),
        kind="trial",
        group=as_text(trial.parent.name),
        config=config,
    )


def _record(results: Iterable[dict[str, Any]], run: HostedRun) -> dict[str, Any]:
    recorder, history, router = run.recorder, run.recorder.history, run.host.router
    result: dict[str, Any] = {}
    for result in results:
        charted = {k: v for k, v in result.items() if not k.startswith(CONFIG_PREFIX)}
        routed = router.route(charted, recorder.drop)
        step = history.results + 1 if routed.step is None else routed.step
        if (last := last_step(routed.axis, "", history.steps)) is not None and step < last:
            recorder.open()  # A retry, or PBT going back to a checkpoint.
        if isinstance(result.get("config"), dict):
            recorder.config(router.config(result["config"], lambda key, cause: None))
        run.record(routed, step, at=_number(result, "timestamp") or history.info.started)
    return result


def _note_failure(trial: Path, last: dict[str, Any], recorder: Recorder) -> Status:
    if not (trial / "error.txt").is_file() or (trial / "error.txt").is_symlink():
        return "finished"
    errors = (trial / "error.txt").read_text(encoding="utf-8", errors="replace")
    recorder.failure(errors)
    # Both dates are written as 2026-01-31_23-59-59, which sorts as text.
    failed_at = max(_FAILURE.findall(errors), default=None)
    recovered = last.get("done") is True or (failed_at and failed_at < str(last.get("date", "")))
    return "finished" if recovered else "failed"


def _number(result: dict[str, Any], key: str) -> float:
    value = result.get(key)
    return float(value) if isinstance(value, int | float) and 0 < value < 1e11 else 0.0
