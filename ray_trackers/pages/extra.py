"""The libraries that come with the extra `report`."""

from __future__ import annotations

from importlib.util import find_spec

_USES = {"optuna": "importances", "sklearn": "importances", "plotly": "charts"}


def is_installed(library: str) -> bool:
    try:
        return find_spec(library) is not None
    except ImportError:
        return False


def missing_extra(*libraries: str) -> str | None:
    """Say what to install, if any of them is missing."""
    lacking = dict.fromkeys(_USES[each] for each in libraries if not is_installed(each))
    advice = "install the extra ray_trackers[report]: `pip install optuna plotly scikit-learn`"
    return f"for {' and '.join(lacking)}, {advice}" if lacking else None
