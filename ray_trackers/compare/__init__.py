"""Compare two runs from their files: metrics, config and resource use. See `docs/compare.md`."""

from ray_trackers.compare.comparison import compare
from ray_trackers.compare.errors import CompareError
from ray_trackers.compare.profiler import profile
from ray_trackers.compare.results import (
    Check,
    Comparison,
    ConfigDiff,
    MetricDiff,
    ResourceDiff,
    RunSummary,
)

__all__ = [
    "Check",
    "CompareError",
    "Comparison",
    "ConfigDiff",
    "MetricDiff",
    "ResourceDiff",
    "RunSummary",
    "compare",
    "profile",
]
