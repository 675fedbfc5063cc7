"""Capture W&B's own media objects, so that every sink can show them.

W&B has no public way to read these objects back. This file alone knows their private
attributes, and a test holds each against the installed release.
"""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray_trackers.common.imports import is_a
from ray_trackers.events.media.bundles import bundle
from ray_trackers.events.media.capture import Captured
from ray_trackers.events.media.histograms import capture_bins, from_counts
from ray_trackers.events.media.inputs import as_numpy, captioned
from ray_trackers.events.media.record import MediaKind
from ray_trackers.events.media.tables import Capture, capture_table

_KINDS_OF_FILE: dict[str, MediaKind] = {
    "Audio": "audio",
    "Video": "video",
    "Plotly": "plotly",
    "Object3D": "file",
    "Molecule": "file",
    "Bokeh": "file",
}


def is_wandb_value(value: object) -> bool:
    is_media = is_a(value, "wandb.sdk.data_types.base_types.wb_value", "WBValue")
    return is_media or _is_chart(value) or _is_preset(value)


def capture_wandb_value(value: Any, capture: Capture) -> Captured:
    if _is_chart(value):
        return _chart(value, capture)
    if _is_preset(value):
        return replace(capture_wandb_value(value.table, capture), meta={"preset": value.spec.name})
    if _is(value, "Image"):
        return _image(value)
    if _is(value, "Table"):
        return capture_table(value.data, value.columns, capture)
    if _is(value, "Histogram"):
        return capture_bins(from_counts(value.histogram, value.bins))
    if _is(value, "Html"):
        return Captured("html", "html", value.html.encode(errors="backslashreplace"))
    for name, kind in _KINDS_OF_FILE.items():
        if _is(value, name):
            return _file(value, kind, {"wandb_type": name} if kind == "file" else {})
    raise ValueError(f"wandb's {type(value).__name__} cannot be copied out of its process")


def _is(value: object, name: str) -> bool:
    return is_a(value, "wandb.data_types", name)


def _is_chart(value: object) -> bool:
    return is_a(value, "wandb.plot.custom_chart", "CustomChart")


def _is_preset(value: object) -> bool:
    """`wandb.visualize` makes it, for most charts of `wandb.sklearn`."""
    return is_a(value, "wandb.plot.viz", "Visualize")


def _file(value: Any, kind: MediaKind, meta: dict[str, Any]) -> Captured:
    name = f"wandb.{type(value).__name__}"
    if value._path is None or "://" in value._path:
        raise ValueError(f"this {name} has no local file to copy")
    path = Path(value._path)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(
            f"the file behind this {name} is gone, or is on another node; "
            "the Image, Audio and Video of ray_trackers carry their data with them"
        ) from error
    meta = {**captioned(getattr(value, "_caption", None)), **meta}
    return Captured(kind, path.suffix[1:].lower() or "bin", content, meta)


def _image(value: Any) -> Captured:
    meta: dict[str, Any] = {}
    if value._grouping is not None:
        meta["grouping"] = value._grouping
    if value._classes is not None:
        meta["classes"] = value._classes._class_set
    if value._boxes:
        meta["boxes"] = {
            name: {"box_data": boxes._val, "class_labels": _labels(boxes._class_labels)}
            for name, boxes in value._boxes.items()
        }
    image = _file(value, "image", _plain(meta))
    if not value._masks:
        return image
    masks = [_mask(mask) for mask in value._masks.values()]
    return bundle([image, *masks], {**captioned(value._caption), "masks": list(value._masks)})


def _mask(mask: Any) -> Captured:
    # A mask that was built from a path has no `_val`.
    labels = getattr(mask, "_val", {}).get("class_labels", {})
    return _file(mask, "image", {"class_labels": _labels(labels)})


def _labels(labels: dict[Any, Any]) -> dict[str, str]:
    return {str(int(number)): str(label) for number, label in labels.items()}


def _chart(value: Any, capture: Capture) -> Captured:
    chart = {
        "vega_spec_name": value.spec.spec_name,
        "fields": value.spec.fields,
        "string_fields": value.spec.string_fields,
        "split_table": value.spec.split_table,
    }
    return replace(capture_wandb_value(value.table, capture), meta={"chart": _plain(chart)})


def _plain(value: Any) -> Any:
    """Copy as strict JSON what may hold numpy or torch numbers."""
    text = json.dumps(value, default=lambda item: as_numpy(item).tolist())
    return json.loads(text, parse_constant=str)
