"""Delivering what journals still owe to the destinations that they name."""

from __future__ import annotations

import os
from collections import defaultdict

from ray_trackers.common.errors import log_traceback
from ray_trackers.common.notices import counted, say
from ray_trackers.common.secrets import explain
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.status import DeliveryStatus, RunStatus, delivery_status
from ray_trackers.pipeline.client.finishing import DeliveryTotals
from ray_trackers.pipeline.client.session import Session
from ray_trackers.sinks.destinations import sink_for
from ray_trackers.sync.opening import opened_for_sync
from ray_trackers.sync.watching import take_stock, watch

_Owed = list[tuple[RunStatus, DeliveryStatus]]


def deliver_pending(location: str | os.PathLike[str]) -> bool:
    """Tell whether nothing is left. Raise `ValueError` if there is no journal to be read."""
    with opened_for_sync(location, replaying=False) as checkout:
        return _deliver_all(checkout)


def _deliver_all(checkout: Checkout) -> bool:
    runs, complete = take_stock(checkout)
    if not runs and complete:
        raise ValueError(
            f"{checkout.name}: there is no journal in it. For plain Tune results, add --to."
        )
    # By options too: sweeps that share a tracker may differ in their tags or their parent run.
    plan: dict[str, _Owed] = defaultdict(list)
    for run in runs:
        for delivery in run.deliveries:
            if delivery.pending and run.status is not None:
                plan[repr(delivery.destination)].append((run, delivery))
    if running := [run for run in runs if run.status is None and run.deliveries]:
        say(f"left to the process that is still writing them: {counted(len(running), 'run')}")
        complete = False
    for owed in plan.values():
        say(f"sending {counted(len(owed), 'run')} to {owed[0][1].destination.description}")
    for owed in plan.values():
        complete &= _deliver(owed)
    if complete and not plan:
        say("nothing is pending")
    return complete


def _deliver(owed: _Owed) -> bool:
    destination = owed[0][1].destination
    try:
        sink = sink_for(destination)
        sink.prepare(None)
        session = Session([sink], destinations=[destination])
    except Exception as error:  # The journal may be anyone's, and the sink a third party's.
        log_traceback(error)
        say(f"{destination.description}: cannot be delivered to: {explain(error)}")
        return False
    for run, delivery in owed:
        session.announce(run.journal, run.info, live=False, ended=True, until=delivery.until)
    watch(session, len(owed))
    total = DeliveryTotals()
    for run, delivery in owed:
        now = delivery_status(run.journal, destination, delivery.until)
        total.add(now, is_sweep=run.info.kind == "sweep")
    say(f"{destination.description}: {total}")
    total.announce_models(destination)
    return not total.pending_runs
