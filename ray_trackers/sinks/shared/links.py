"""Where a person finds a run, and the parts of its URL."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import quote

from ray_trackers.common.secrets import redact_uri


@dataclass(frozen=True)
class Links:
    """What is not known yet, or does not apply, is None."""

    #: The destination's own id for the run.
    run_id: str | None = None
    run_url: str | None = None
    #: The page with all of the sweep's runs, and the server's front page.
    sweep_url: str | None = None
    server_url: str | None = None
    #: What opens a store that has no server.
    command: str | None = None
    #: To sync an offline run before its end would repeat its rows.
    only_afterwards: bool = False
    #: The run's pages will be known once the server has the run.
    is_pending: bool = False


def public_url(url: str) -> str:
    """Leave out a login and a query, either of which may hold a secret."""
    return re.sub(r"[?#].*", "", re.sub(r"://[^/]*@", "://", redact_uri(url))).rstrip("/")


def url_part(name: object) -> str:
    return quote(str(name), safe="", errors="replace")
