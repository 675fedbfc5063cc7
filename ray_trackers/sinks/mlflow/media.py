"""Lay captured media out as the artifacts that MLflow's UI shows."""

from __future__ import annotations

from pathlib import Path

from PIL import Image, ImageDraw

from ray_trackers.events.media.histograms import Bins
from ray_trackers.sinks.api import BadValueError, Media
from ray_trackers.sinks.encoding import StoredMedia
from ray_trackers.sinks.shared import encoding
from ray_trackers.sinks.shared.names import digest

_IMAGES = "images"
_THUMBNAIL_SIZE = (256, 256)
#: What a file name of 255 bytes has left for the key, beside a step, a time and the rest.
_MAX_KEY_BYTES = 160


def stage(media: Media, key: str, step: int, time: float, into: Path) -> dict[str, str]:
    """Write a value's files under `into`, the artifact root, and return the run tags they need.

    The same arguments give the same names, so a replay overwrites and adds nothing.
    """
    if media.optional and media.kind != "image":
        return {}
    if any(part in ("", ".", "..") for part in key.split("/")):
        raise BadValueError("its key cannot be the name of a directory")
    with encoding.decoded(media) as value:
        pictures, files = _split(value, str(step))
        staged = {f"{_directory(key)}/{name}": content for name, content in files.items()}
        for number, picture in enumerate(pictures):
            staged |= _stepped_image(picture, key, step, time, number)
    for name, content in staged.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        (into / name).write_bytes(content)
    return {"mlflow.loggedImages": "True"} if pictures else {}


def _split(value: StoredMedia, stem: str) -> tuple[list[Image.Image], dict[str, bytes]]:
    """Part a value into the pictures that the UI steps through, and other files by name."""
    if value.items:
        splits = [_split(item, f"{stem}.{number}") for number, item in enumerate(value.items)]
        pictures = [picture for found, _ in splits for picture in found]
        return pictures, {name: content for _, files in splits for name, content in files.items()}
    if value.kind == "image":
        caption = value.caption
        files = {} if caption is None else {encoding.caption_name(stem): caption.encode()}
        return [encoding.picture(value)], files
    # Bare lists come with every RLlib result, so only a declared histogram is drawn.
    drawn = value.kind == "histogram" and "counts" in value.meta
    return [_bar_chart(value.bins())] if drawn else [], encoding.to_files(value, stem)


def _directory(key: str) -> str:
    # One file in `images` that is not named as a stepped image makes the UI show none of them.
    return f"{key}~" if key == _IMAGES else "/".join(map(_shortened, key.split("/")))


def _stepped_image(
    picture: Image.Image, key: str, step: int, time: float, number: int
) -> dict[str, bytes]:
    """Name an image and its thumbnail as MLflow 3.11 does.

    Earlier releases write "%" for "+" and "#" for "~", and their artifact server garbles both.
    Their UI reads these names too.
    """
    label = _shortened(key).replace("/", "~")
    # Where MLflow has a random id, a number makes a replay overwrite.
    stem = f"{_IMAGES}/{label}+step+{step}+timestamp+{int(time * 1000)}+n{number:04}"
    thumbnail = picture.copy()
    thumbnail.thumbnail(_THUMBNAIL_SIZE)
    return {
        f"{stem}.png": encoding.image_bytes(picture, "png"),
        f"{stem}+compressed.webp": encoding.image_bytes(thumbnail, "webp"),
    }


def _shortened(name: str) -> str:
    encoded = name.encode()
    if len(encoded) <= _MAX_KEY_BYTES:
        return name
    ending = f"-{digest(name)}"
    return encoded[: _MAX_KEY_BYTES - len(ending)].decode(errors="ignore") + ending


def _bar_chart(bins: Bins) -> Image.Image:
    """Draw a histogram, since MLflow has no chart for one."""
    width, height, margin = 256, 192, 16
    chart = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(chart)
    low, high, tallest = bins.edges[0], bins.edges[-1], max(bins.counts)
    span = high / 2 - low / 2 or 1
    xs = [margin + (edge / 2 - low / 2) / span * (width - 2 * margin) for edge in bins.edges]
    base = height - margin
    for left, right, count in zip(xs, xs[1:], bins.counts, strict=False):
        if count > 0:
            top = base - count / tallest * (height - 2 * margin)
            draw.rectangle((left, top, right, base), fill="steelblue")
    draw.line((margin, base, width - margin, base), fill="black")
    draw.text((margin, 2), f"tallest bin: {tallest:g}", fill="black")
    draw.text((margin, base + 2), f"{low:.4g}", fill="black")
    label = f"{high:.4g}"
    draw.text((width - margin - draw.textlength(label), base + 2), label, fill="black")
    return chart
