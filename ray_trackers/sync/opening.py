"""Finding the runs that `status` and `sync` are asked about, in a directory or at a URI."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ray_trackers.common.locations import is_uri, normalized, without_credentials
from ray_trackers.common.remote import advice_on
from ray_trackers.common.secrets import explain
from ray_trackers.journal.lines import Journal, JournalError
from ray_trackers.journal.remote import checkout
from ray_trackers.journal.remote.checkout import Checkout
from ray_trackers.journal.remote.layout import mend_download
from ray_trackers.journal.status import status_of

#: What `sync --to` reads of runs that ran without us: Tune's, Lightning's and Transformers'.
_LOGS = {"result.json", "progress.csv", "params.json", "error.txt"}
_LOGS |= {"metrics.csv", "hparams.yaml", "trainer_state.json", "config.json"}


class LocationError(ValueError):
    """The directory cannot be read, or not be written back to."""


@contextlib.contextmanager
def opened_for_status(location: str | os.PathLike[str], part: str = "") -> Iterator[Checkout]:
    """Of remote runs, only those are downloaded whose directories' names have `part`."""
    with _explained(location := normalized(location)):
        if not is_uri(location):
            yield _local(location)
            return
        with checkout.for_reading(location, part) as copy:
            yield copy


@contextlib.contextmanager
def opened_for_sync(location: str | os.PathLike[str], *, replaying: bool) -> Iterator[Checkout]:
    with _explained(location := normalized(location)):
        if not is_uri(location):
            here = _local(location)
            mend_download(here.root.parent if here.root.is_file() else here.root)
            yield here
            return
        needs_files, logs = (lambda _: True, _LOGS) if replaying else (_owes_any, set())
        with checkout.for_delivery(location, needs_files, logs) as copy:
            yield copy


def _local(path: str) -> Checkout:
    if not Path(path).exists():
        raise LocationError(f"{path}: it does not exist")
    return Checkout(Path(path))


def _owes_any(journal: Journal) -> bool:
    try:
        run = status_of(journal)
    except JournalError:
        return False  # The survey meets the same error.
    return run is not None and (run.status is None or any(each.pending for each in run.deliveries))


@contextlib.contextmanager
def _explained(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = ": ".join(filter(None, [advice_on(error), explain(error)]))
        raise LocationError(f"{without_credentials(location)}: {cause}") from None
