"""All that a sink is written with, which `ray_trackers.sinks` exports beside the sinks themselves.

Ours import it from here, as that package imports them.
"""

from ray_trackers.common.files import check_directory
from ray_trackers.common.imports import import_lean
from ray_trackers.common.secrets import Secret, explain
from ray_trackers.common.spelling import check_names
from ray_trackers.events.flattening import flatten_config
from ray_trackers.events.records import (
    Alert,
    Artifact,
    ChartRule,
    Config,
    End,
    Failure,
    Media,
    Open,
    Output,
    Record,
    Result,
    RunInfo,
    Scalar,
    Status,
    Summary,
    Tags,
)
from ray_trackers.sinks.shared.contract import (
    BadValueError,
    FatalError,
    Receipt,
    Run,
    Sink,
    ThrottledError,
    TransientError,
    Upload,
)
from ray_trackers.sinks.shared.links import Links, public_url, url_part
from ray_trackers.sinks.shared.names import Renamer, repair_path
from ray_trackers.sinks.shared.throttling import seconds_to_wait

__all__ = [
    "Alert",
    "Artifact",
    "BadValueError",
    "ChartRule",
    "Config",
    "End",
    "Failure",
    "FatalError",
    "Links",
    "Media",
    "Open",
    "Output",
    "Receipt",
    "Record",
    "Renamer",
    "Result",
    "Run",
    "RunInfo",
    "Scalar",
    "Secret",
    "Sink",
    "Status",
    "Summary",
    "Tags",
    "ThrottledError",
    "TransientError",
    "Upload",
    "check_directory",
    "check_names",
    "explain",
    "flatten_config",
    "import_lean",
    "public_url",
    "repair_path",
    "seconds_to_wait",
    "url_part",
]
