"""The libraries that come with the extra `report`."""

from __future__ import annotations

import importlib

_USES = {"optuna": "importances", "plotly": "charts"}


def is_installed(library: str) -> bool:
    try:
        importlib.import_module(library)
    except ImportError:
        return False
    return True


def missing_extra(*libraries: str) -> str | None:
    """Say what to install, if any of them is missing."""
    lacking = [_USES[library] for library in libraries if not is_installed(library)]
    advice = "install the extra ray_trackers[report]: `pip install optuna plotly scikit-learn`"
    return f"for {' and '.join(lacking)}, {advice}" if lacking else None
