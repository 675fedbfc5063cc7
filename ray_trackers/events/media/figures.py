"""Capture matplotlib and plotly figures."""

from __future__ import annotations

import copy
import io
import threading
from types import ModuleType
from typing import Any

from ray_trackers.common.imports import is_a
from ray_trackers.events.media.capture import Captured

# Drawing changes a figure and matplotlib's font cache, and each callback has its own thread.
_DRAWING = threading.Lock()


def capture_figure(value: Any, meta: dict[str, Any]) -> Captured | None:
    """Capture a figure, or return None for anything else."""
    if is_a(value, "plotly.basedatatypes", "BaseFigure"):
        return Captured("plotly", "json", lambda: value.to_json().encode(), meta)
    if isinstance(value, ModuleType) and value.__name__ == "matplotlib.pyplot":
        value = value.gcf()
    if not is_a(value, "matplotlib.artist", "Artist"):
        return None
    if value.figure is None:
        raise ValueError(f"this matplotlib {type(value).__name__} belongs to no figure")
    # The second step leads from a subfigure to the whole; a whole figure names itself.
    figure = value.figure.figure
    return Captured("image", "png", lambda: _draw(figure), meta)


def _draw(figure: Any) -> bytes:
    buffer = io.BytesIO()
    with _DRAWING:
        # Drawing writes to a figure's arrays, and those from Ray's object store are read-only.
        if not figure.bbox_inches.get_points().flags.writeable:
            figure = _private_copy(figure)
        # Naming Agg keeps a GUI backend from being driven off its own thread.
        figure.savefig(buffer, format="png", backend="agg")
    return buffer.getvalue()


def _private_copy(figure: Any) -> Any:
    """A plain `deepcopy` would open the copy in pyplot, as the user's current figure."""
    twin, state = object.__new__(type(figure)), figure.__getstate__()
    state.pop("_restore_to_pylab", None)
    twin.__setstate__(copy.deepcopy(state, {id(figure): twin}))
    return twin
