"""Encode captured media as ordinary files. This is the heavy work that sinks share."""

from __future__ import annotations

import contextlib
import csv
import importlib
import io
import json
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ray_trackers.events.media.annotations import annotate
from ray_trackers.events.media.bundles import zipped
from ray_trackers.events.media.capture import cause_of
from ray_trackers.events.media.images import CHANNELS, DEFAULT_FPS
from ray_trackers.events.media.inputs import Array, positive_number
from ray_trackers.events.media.stored import StoredMedia, load
from ray_trackers.events.records import Media
from ray_trackers.sinks.shared.contract import BadValueError

# Pillow's other readers include one that runs Ghostscript.
_PILLOW_READERS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
#: Interpolation takes floats a little out of [0, 1], which should not change their scale.
_OVERSHOOT = 0.05
#: Browsers play a GIF at a tenth of a second per frame if it asks for less than this.
_SHORTEST_FRAME_MS = 20


@contextmanager
def decoded(media: Media) -> Iterator[StoredMedia]:
    """Load a value, and turn whatever its content makes the block raise into `BadValueError`."""
    try:
        yield load(media)
    except BadValueError:
        raise
    except Exception as error:
        # The system's errors, such as a full disk, have a number and may pass. Pillow's have none.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise BadValueError(f"cannot show this {media.kind}: {cause_of(error)}") from error


def to_file(media: Media) -> tuple[str, bytes]:
    """Return the extension and content of a viewable file; a ZIP, if it takes several."""
    with decoded(media) as value:
        files = to_files(value, "value")
        if not value.items:
            files.pop(caption_name("value"), None)  # The caller has it in `media.meta`.
        if len(files) > 1:
            return "zip", zipped(files)
        [(name, content)] = files.items()
        return name.rpartition(".")[2], content


def inline(media: Media) -> object | None:
    """Return plain JSON for a value that can stand in a line of text, or None."""
    if media.kind not in ("text", "histogram") or media.format not in ("", "npy"):
        return None
    with decoded(media) as value:
        if value.kind == "text":
            return value.text()
        return value.meta["values"] if "values" in value.meta else value.bins().as_json()


def to_files(value: StoredMedia, stem: str) -> dict[str, bytes]:
    """Return, by name, every file that it takes to show a value. Each name starts with `stem`."""
    files: dict[str, bytes] = {}
    if value.items:
        for number, item in enumerate(value.items):
            files |= to_files(item, f"{stem}.{number}")
    elif value.kind == "table":
        files = _table_files(value, stem)
    else:
        extension, content = encode(value)
        files[f"{stem}.{extension}"] = content
    if value.caption is not None:
        files[caption_name(stem)] = value.caption.encode()
    return files


def caption_name(stem: str) -> str:
    return f"{stem}.caption.txt"


def encode(value: StoredMedia) -> tuple[str, bytes]:
    """Return the extension and content of one value that is not a list or a table."""
    match value.kind, value.format:
        case "image", _:
            return "png", image_bytes(picture(value), "png")
        case "audio", "npy":
            return "wav", _wav(value.array(), value.meta["sample_rate"])
        case "video", "npy":
            return "gif", gif(value.array(), value.meta.get("fps", DEFAULT_FPS))
        case "text", _:
            return "txt", value.text().encode()
        case "histogram", "" if "values" in value.meta:
            return "json", json.dumps({"values": value.meta["values"]}).encode()
        case "histogram", _:
            return "json", json.dumps(value.bins().as_json()).encode()
        case "plotly", _:
            # As `mlflow.log_figure` does, link to plotly.js rather than copy 4 MB for each step.
            page = plotly_figure(value).to_html(include_plotlyjs="cdn", div_id="figure")
            return "html", page.encode()
        case (("audio" | "video" | "html" | "file"), extension) if extension:
            return extension, value.content
    raise ValueError("its kind or format is unknown")


def picture(value: StoredMedia) -> Image.Image:
    """Return an image with its masks and boxes drawn on, for viewers that have no overlays."""
    masks = [np.asarray(open_image(mask.content)) for mask in value.masks.values()]
    return annotate(plain_picture(value), masks, value.meta.get("boxes", {}))


def plain_picture(value: StoredMedia) -> Image.Image:
    """Return an 8-bit image in mode L, RGB or RGBA."""
    if value.format == "npy":
        return _from_pixels(_to_uint8(value.array()))
    image = open_image(value.content)
    # Cameras store a rotation as a tag, which a PNG copy would lose.
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return _from_pixels(_to_uint8(np.atleast_3d(np.asarray(image))))
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode == "L" else image.convert("RGB")


def open_image(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=_PILLOW_READERS)
    except UnidentifiedImageError:
        # Pillow's message holds an address, which would make each warning a new one.
        raise ValueError("the file is not an image") from None


def image_bytes(image: Image.Image, format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def gif(frames: Array, fps: object) -> bytes:
    first, *rest = map(_from_pixels, _to_uint8(frames))
    # A GIF counts in hundredths of a second, and Pillow would round down.
    duration_ms = max(_SHORTEST_FRAME_MS, 10 * round(100 / positive_number(fps, "fps")))
    # Without disposal, earlier frames show through the transparent parts of later ones.
    disposal = 2 if first.mode == "RGBA" else 0
    return image_bytes(
        first,
        "gif",
        save_all=True,
        append_images=rest,
        duration=duration_ms,
        disposal=disposal,
        loop=0,
    )


def plotly_figure(value: StoredMedia) -> Any:
    # plotly uses pandas if it is in `sys.modules`, also while another sink is still importing it.
    with contextlib.suppress(ImportError):
        importlib.import_module("pandas")
    try:
        import plotly.graph_objects
    except ImportError:
        raise BadValueError("showing a plotly figure needs plotly: pip install plotly") from None
    return plotly.graph_objects.Figure(dict(json.loads(value.content)))


def cell_text(cell: object) -> str:
    """Spell a table's plain cell."""
    if cell is None:
        return ""
    return json.dumps(cell, ensure_ascii=False) if isinstance(cell, list) else str(cell)


def _from_pixels(pixels: Array) -> Image.Image:
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNELS:
        raise ValueError("its pixels are not height by width by 1, 3 or 4 channels")
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _to_uint8(pixels: Array) -> Array:
    """Scale [0, 1] up, keep whole numbers in [0, 255], and stretch anything else to fit."""
    if pixels.dtype == np.uint8:
        return pixels
    fractional = pixels.dtype.kind in "bf"
    pixels = pixels.astype(np.result_type(pixels.dtype, np.float32))
    finite = pixels[np.isfinite(pixels)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if fractional and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        low, high = 0, 1
    elif low == high or (low >= 0 and high <= 255 and (finite == finite.round()).all()):
        low, high = 0, 255
    # Halving first keeps the widest range from overflowing.
    shares = (pixels / 2 - low / 2) / (high / 2 - low / 2)
    scaled: Array = np.nan_to_num(shares.clip(0, 1)) * 255
    return scaled.round().astype(np.uint8)


def _wav(samples: Array, sample_rate: int) -> bytes:
    if samples.ndim != 2:
        raise ValueError("its samples are not frames by channels")
    buffer = io.BytesIO()
    pcm = _to_int16(samples)
    with wave.open(buffer, "wb") as file:
        file.setparams((samples.shape[1], 2, sample_rate, len(pcm), "NONE", ""))
        file.writeframes(pcm.tobytes())
    return buffer.getvalue()


def _to_int16(samples: Array) -> Array:
    """Convert to 16-bit PCM. A signal that is too loud is turned down, not clipped."""
    if samples.dtype == np.uint8:
        return (samples.astype(np.int16) - 128) * 256
    if samples.dtype == np.int8:
        return samples.astype(np.int16) * 256
    if samples.dtype.kind in "iu" and samples.min() >= -(2**15) and samples.max() < 2**15:
        return samples.astype(np.int16)
    # float16 cannot hold 32767, so widen before scaling.
    signal = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
    full_scale = 2**31 if samples.dtype == np.int32 else 1
    scaled: Array = signal / max(full_scale, np.abs(signal).max()) * 32767
    return scaled.round().astype(np.int16)


def _table_files(value: StoredMedia, stem: str) -> dict[str, bytes]:
    """Return a CSV file, and a file for each cell of media, which that cell names."""
    columns, rows = value.table()
    files: dict[str, bytes] = {}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_spreadsheet_text, columns))
    for row_number, row in enumerate(rows):
        for column_number, cell in enumerate(row):
            if isinstance(cell, StoredMedia):
                cell_files = to_files(cell, f"{stem}.row{row_number}.column{column_number}")
                files |= cell_files
                row[column_number] = " ".join(cell_files)
        writer.writerow(map(_spreadsheet_text, row))
    return {f"{stem}.csv": text.getvalue().encode(errors="backslashreplace"), **files}


def _spreadsheet_text(cell: object) -> str:
    """Keep a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell_text(cell)
