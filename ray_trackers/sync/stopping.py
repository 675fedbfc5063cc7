"""Finding a running trial in storage, and asking its sweep to stop it."""

from __future__ import annotations

import contextlib
import getpass
import os

from ray_trackers.common.remote import RemoteFolder
from ray_trackers.common.spelling import nearest
from ray_trackers.events.records import RunInfo
from ray_trackers.journal.history import History
from ray_trackers.journal.lines import Journal, find_journals
from ray_trackers.journal.ownership import has_writer
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.stops import request_stop
from ray_trackers.sync.opening import opened_for_status

_Runs = list[tuple[Journal, RunInfo]]


def stop_trial(location: str, trial: str) -> str:
    """Return the trial's name. Raise `ValueError` if it cannot be stopped."""
    trial = trial.strip()
    # By default both a trial's name and its directory's have its id, so one download is enough.
    with opened_for_status(location, part=trial) as checkout:
        runs = _runs_in(checkout)
        if not checkout.uri or any(_is_called(trial, i) and i.id in trial for _, i in runs):
            return _request(_named(trial, runs, checkout), checkout)
    with opened_for_status(location) as checkout:
        return _request(_named(trial, _runs_in(checkout), checkout), checkout)


def _request(named: _Runs, checkout: Checkout) -> str:
    reason = "ray-trackers stop"
    with contextlib.suppress(OSError, KeyError):
        reason += f", run by {getpass.getuser()}"
    runs = _running(named, checkout)
    for journal, info in runs:  # One for each callback.
        sweep = journal.run_directory.parent
        if checkout.uri:
            folder = RemoteFolder.from_uri(checkout.uri)
            request_stop(folder.at(os.path.relpath(sweep, checkout.root)), info.key, reason)
        else:
            request_stop(sweep, info.key, reason)
    return runs[0][1].name


def _runs_in(checkout: Checkout) -> _Runs:
    return [(each, info) for each in find_journals(checkout.root) if (info := each.info())]


def _is_called(trial: str, info: RunInfo) -> bool:
    return info.kind == "trial" and trial in (info.id, info.name)


def _named(trial: str, runs: _Runs, checkout: Checkout) -> _Runs:
    if not runs:
        raise ValueError(f"{checkout.name}: there is no journal in it")
    if all(info.kind == "run" for _, info in runs):
        raise ValueError(f"{checkout.name} holds no sweep, and only Tune's trials can be stopped")
    if named := [(journal, info) for journal, info in runs if _is_called(trial, info)]:
        return named
    trials = [info for _, info in runs if info.kind == "trial"]
    meant = nearest(trial, {name for info in trials for name in (info.id, info.name)})
    hint = f"Did you mean {meant!r}?" if meant else "`ray-trackers status` lists those that have."
    raise ValueError(f"no trial with the id or name {trial!r} has started. {hint}")


def _running(named: _Runs, checkout: Checkout) -> _Runs:
    live = [
        (journal, info)
        for journal, info in named
        if journal.run_directory in checkout.live or has_writer(journal, info)
    ]
    if not live:
        raise ValueError(f"the sweep in {checkout.name} is not running")
    # One that was interrupted goes on, once the restored sweep gets to it.
    running = [run for run in live if History.read(*run).status in (None, "interrupted")]
    if not running:
        raise ValueError(f"{live[0][1].name} has ended already")
    if len(ids := sorted({info.id for _, info in running})) > 1:
        raise ValueError(f"{len(ids)} trials have that name. Give an id: {', '.join(ids)}")
    return running
