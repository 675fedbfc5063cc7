"""What `compare` returns."""

from __future__ import annotations

from dataclasses import dataclass

from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.model.findings import (
    Check,
    ConfigDiff,
    Findings,
    MetricDiff,
    ResourceDiff,
    RunSummary,
)
from ray_trackers.pages.document import Format

__all__ = ["Check", "Comparison", "ConfigDiff", "MetricDiff", "ResourceDiff", "RunSummary"]


@dataclass(frozen=True, kw_only=True)
class Comparison(Findings):
    """How the experimental run differs from the base, and that as a report."""

    def render(self, format: Format = "table") -> str:
        """Return the report as "table", "markdown", "csv", "json" or "html"."""
        from ray_trackers.compare.render import RENDERERS  # Spares `profile` the import of rich.

        if format not in RENDERERS:
            raise CompareError(f"format must be one of {', '.join(RENDERERS)}, not {format!r}")
        return RENDERERS[format](self)
