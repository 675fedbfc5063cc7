"""Draw the masks and boxes of a `wandb.Image` onto its pixels."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ray_trackers.events.media.inputs import Array

_MASK_OPACITY = 110
#: Stepping round the colour wheel by this share keeps neighbouring classes far apart.
_GOLDEN_RATIO = 0.618034


def annotate(image: Image.Image, masks: Sequence[Array], boxes: Mapping[str, Any]) -> Image.Image:
    """Tint each class but 0, which is the background by custom, and outline each box."""
    if not masks and not boxes:
        return image
    canvas = image.convert("RGBA")
    for mask in masks:
        tints = [(*_colour(number), _MASK_OPACITY if number else 0) for number in range(256)]
        overlay = Image.fromarray(np.array(tints, np.uint8)[mask.astype(np.uint8)])
        canvas.alpha_composite(overlay.resize(canvas.size, Image.Resampling.NEAREST))
    draw = ImageDraw.Draw(canvas)
    for layer in boxes.values():
        for box in layer["box_data"]:
            corners = _corners(box, *canvas.size)
            number = int(box.get("class_id", 0))
            label = box.get("box_caption") or layer["class_labels"].get(str(number), "")
            draw.rectangle(corners, outline=_colour(number))
            draw.text((corners[0] + 2, corners[1]), str(label), fill=_colour(number))
    return canvas


def _colour(class_number: int) -> tuple[int, ...]:
    shares = colorsys.hsv_to_rgb(class_number * _GOLDEN_RATIO % 1, 1, 1)
    return tuple(round(255 * share) for share in shares)


def _corners(box: Mapping[str, Any], width: int, height: int) -> list[float]:
    position = box["position"]
    if "middle" in position:
        x, y = map(float, position["middle"])
        half_width, half_height = float(position["width"]) / 2, float(position["height"]) / 2
        edges = [x - half_width, y - half_height, x + half_width, y + half_height]
    else:
        edges = [float(position[name]) for name in ("minX", "minY", "maxX", "maxY")]
    size = np.array([width, height])
    points = np.nan_to_num(np.reshape(edges, (2, 2)))
    if box.get("domain") != "pixel":
        points = points.clip(0, 1) * size
    return [float(edge) for edge in np.sort(points.clip(0, size - 1), axis=0).ravel()]
