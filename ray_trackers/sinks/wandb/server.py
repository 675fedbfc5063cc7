"""Asking the W&B server what it holds of a run.

The SDK cannot tell: `finish()` returns even after the server refused every row. `wandb.Api`
could, but it retries for a long time and hides the HTTP status that tells an outage from a
revoked key. So two queries, both parts of the SDK's own, are made directly.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import requests

from ray_trackers.sinks.base import FatalError, TransientError

_TIMEOUT_SECONDS = 10.0
_VIEWER = "query Viewer { viewer { id } }"
_LAST_ROW = """
query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) {
    bucket(name: $name, missingOk: true) { summaryMetrics historyTail }
  }
}
"""


@dataclass(frozen=True)
class LastRow:
    step: int = 0
    time: float = 0.0


@dataclass(frozen=True)
class Server:
    url: str
    key: str = field(repr=False)
    verify_certificate: bool = True

    def check_key(self) -> None:
        self._query(_VIEWER, {})

    def last_row(self, entity: str | None, project: str, run_id: str) -> LastRow | None:
        """Return the last row that the server holds, or None if it has no such run."""
        answer = self._query(_LAST_ROW, {"entity": entity, "project": project, "name": run_id})
        bucket = ((answer.get("data") or {}).get("model") or {}).get("bucket")
        if bucket is None:
            errors = "; ".join(str(error.get("message")) for error in answer.get("errors") or [])
            if errors and "not found" not in errors.lower():
                raise TransientError(f"the server answers: {errors}")
            return None
        tail = json.loads(bucket.get("historyTail") or "[]")
        row = json.loads(tail[-1] if tail else bucket.get("summaryMetrics") or "{}")
        return LastRow(int(row.get("_step", 0)), float(row.get("_timestamp", 0.0)))

    def _query(self, query: str, variables: dict[str, str | None]) -> Any:
        response = requests.post(
            f"{self.url}/graphql",
            json={"query": query, "variables": variables},
            auth=("api", self.key),
            timeout=_TIMEOUT_SECONDS,
            verify=self.verify_certificate,
        )
        if response.status_code in (401, 403):
            raise FatalError(f"the server refuses the API key (HTTP {response.status_code})")
        if response.status_code == 404 and "not found" in response.text.lower():
            return {}  # The project is yet to be created.
        if not response.ok:
            raise TransientError(f"the server answers HTTP {response.status_code}")
        return response.json()
