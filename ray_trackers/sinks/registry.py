"""Finding a sink class by its kind: ours, and those that installed packages declare."""

from __future__ import annotations

from ray_trackers.common.spelling import unknown
from ray_trackers.sinks import (
    CometSink,
    JsonlSink,
    MLflowSink,
    Sink,
    TensorBoardSink,
    TrackioSink,
    WandbSink,
)

ENTRY_POINT_GROUP = "ray_trackers.sinks"

_BUILT_IN: dict[str, type[Sink]] = {
    cls.kind: cls
    for cls in (CometSink, JsonlSink, MLflowSink, TensorBoardSink, TrackioSink, WandbSink)
}


def sink_class(kind: str) -> type[Sink]:
    if kind in _BUILT_IN:
        return _BUILT_IN[kind]
    from importlib.metadata import entry_points

    declared = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in declared.names:
        raise ValueError(
            f"{unknown('sink', kind, [*_BUILT_IN, *declared.names])} A sink of your own is "
            f"found by name once a package declares it in the group {ENTRY_POINT_GROUP!r}."
        )
    loaded = declared[kind].load()
    if not (isinstance(loaded, type) and issubclass(loaded, Sink)):
        raise ValueError(f"the entry point {kind!r} is not a subclass of Sink: {loaded!r}")
    if loaded.kind != kind:
        raise ValueError(f"{loaded.__name__}.kind must be {kind!r}, the name of its entry point")
    return loaded
