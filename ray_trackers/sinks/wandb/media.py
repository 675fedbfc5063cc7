"""Turn captured media into W&B's own types."""

from __future__ import annotations

import importlib.util
import io
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import wandb

from ray_trackers.common.templates import TEMPLATES
from ray_trackers.events.media.images import DEFAULT_FPS
from ray_trackers.sinks.api import BadValueError, Media
from ray_trackers.sinks.encoding import StoredMedia
from ray_trackers.sinks.shared import encoding

_VIDEO_FORMATS = ("gif", "mp4", "webm", "ogg")


def to_wandb(media: Media, image_kwargs: dict[str, Any], video_kwargs: dict[str, Any]) -> object:
    """Return the value to give to `run.log`. What a value says of itself wins over the kwargs."""
    with encoding.decoded(media) as value:
        return Converter(image_kwargs, video_kwargs).convert(value)


@dataclass
class Converter:
    image_kwargs: dict[str, Any]
    video_kwargs: dict[str, Any]

    def convert(self, value: StoredMedia) -> Any:
        if value.items:
            return self._list(value.items)
        match value.kind:
            case "image":
                return self._image(value)
            case "video":
                return self._video(value)
            case "table":
                return self._table(value)
            case "audio":
                extension, content = encoding.encode(value)
                return _from_file(wandb.Audio, extension, content, caption=value.caption)
            case "histogram":
                bins = value.bins()
                return wandb.Histogram(np_histogram=(bins.counts, bins.edges))
            case "text":
                template = TEMPLATES.get_template("sinks/wandb/text.html")
                return _page(template.render(text=value.text()))
            case "html":
                return _page(value.text())
            case "plotly":
                return wandb.Plotly(encoding.plotly_figure(value))
        return _special_file(value)

    def _list(self, items: list[StoredMedia]) -> Any:
        if _has_gallery(items):
            return self._gallery(items)
        return self.convert(items[0]) if len(items) == 1 else self._table_of(items)

    def _gallery(self, items: list[StoredMedia]) -> list[Any]:
        # W&B drops every caption unless the first item has one, and the items past its limit.
        blank = {"caption": ""} if any(item.caption for item in items) else {}
        converter = Converter(blank | self.image_kwargs, blank | self.video_kwargs)
        values = [converter.convert(item) for item in items]
        values[0].MAX_ITEMS = len(values)
        return values

    def _table_of(self, items: list[StoredMedia]) -> Any:
        kinds = list(dict.fromkeys(item.kind for item in items))
        rows = [
            [item.caption, *(self.cell(item) if item.kind == kind else None for kind in kinds)]
            for item in items
        ]
        return new_table(["caption", *kinds], rows)

    def _image(self, value: StoredMedia) -> Any:
        options = dict(self.image_kwargs)
        options |= {key: value.meta[key] for key in ("grouping", "classes") if key in value.meta}
        if value.caption is not None:
            options["caption"] = value.caption
        if "boxes" in value.meta:
            options["boxes"] = {
                name: {"box_data": layer["box_data"], **_class_labels(layer)}
                for name, layer in value.meta["boxes"].items()
            }
        if value.masks:
            options["masks"] = {
                name: {
                    "mask_data": np.asarray(encoding.open_image(mask.content)),
                    **_class_labels(mask.meta),
                }
                for name, mask in value.masks.items()
            }
        # Decoding shows up a damaged file here, where it costs only this value.
        picture = encoding.plain_picture(value)
        converted = options.get("mode") or options.get("file_type")
        if value.format in ("png", "jpg", "jpeg", "gif") and not converted:
            return _from_file(wandb.Image, value.format, value.content, **options)
        if options.get("mode"):
            picture = picture.convert(options["mode"])
        if picture.mode == "RGBA" and options.get("file_type") in ("jpg", "jpeg"):
            picture = picture.convert("RGB")
        return wandb.Image(picture, **options)

    def _video(self, value: StoredMedia) -> Any:
        options = dict(self.video_kwargs)
        fps = options.pop("fps", None) or DEFAULT_FPS
        if value.caption is not None:
            options["caption"] = value.caption
        if value.format == "npy":
            options["format"] = "gif"
            content = encoding.gif(value.array(), value.meta.get("fps", fps))
        elif value.format in _VIDEO_FORMATS:
            options["format"], content = value.format, value.content
        else:
            raise BadValueError(f"W&B plays only {', '.join(_VIDEO_FORMATS)} videos")
        return wandb.Video(io.BytesIO(content), **options)

    def _table(self, value: StoredMedia) -> Any:
        columns, rows = value.table()
        if len(rows) > wandb.Table.MAX_ARTIFACT_ROWS:
            raise BadValueError(f"a W&B table holds at most {wandb.Table.MAX_ARTIFACT_ROWS} rows")
        table = new_table(columns, [[self.cell(cell) for cell in row] for row in rows])
        if "chart" in value.meta:
            return wandb.plot_table(data_table=table, **value.meta["chart"])
        return wandb.visualize(value.meta["preset"], table) if "preset" in value.meta else table

    def cell(self, cell: Any) -> Any:
        if not isinstance(cell, StoredMedia):
            return cell
        if any(item.kind == "audio" for item in cell.items):
            # W&B fails to work out the type of a cell that is a list of sounds.
            return self._table_of(cell.items)
        if cell.items:
            return [self.cell(item) for item in cell.items]
        if "chart" in cell.meta or "preset" in cell.meta:
            raise BadValueError("W&B shows a chart only under a key of its own")
        if cell.kind == "histogram":
            # A `wandb.Histogram` in a cell makes `run.log` fail, and the whole row with it.
            return encoding.encode(cell)[1].decode()
        return self.convert(cell)


def _has_gallery(items: list[StoredMedia]) -> bool:
    """Tell whether W&B can show these values side by side under one key."""
    galleries = {"image", "video", "text", "html", "Object3D", "Molecule"}
    # W&B asks for soundfile to log a list of sounds, even of ready files.
    if importlib.util.find_spec("soundfile"):
        galleries.add("audio")
    types = {item.meta.get("wandb_type", item.kind) for item in items}
    return len(types) == 1 and types <= galleries


def new_table(columns: list[str], rows: list[list[Any]]) -> Any:
    # W&B shows media and charts numbers by each column's type, so give types up only if needed.
    try:
        return wandb.Table(columns=columns, data=rows)
    except TypeError:
        return wandb.Table(columns=columns, data=rows, allow_mixed_types=True)


def _class_labels(layer: dict[str, Any]) -> dict[str, Any]:
    labels = {int(number): label for number, label in layer["class_labels"].items()}
    return {"class_labels": labels} if labels else {}


def _page(markup: str) -> Any:
    # Given a string, W&B would upload the file of that name, if there is one.
    return wandb.Html(io.StringIO(markup), inject=False)


def _special_file(value: StoredMedia) -> Any:
    match value.meta.get("wandb_type"):
        case "Object3D":
            extension = "pts.json" if value.format == "json" else value.format
            return _from_file(wandb.Object3D, extension, value.content, caption=value.caption)
        case "Molecule":
            return _from_file(wandb.Molecule, value.format, value.content, caption=value.caption)
        case "Bokeh":
            # Only bokeh can load its documents, and it imports the modules that they name.
            raise BadValueError("a Bokeh plot is kept as a file, which W&B cannot show")
    raise BadValueError("W&B has no viewer for this kind of value")


def _from_file(build: Callable[..., Any], extension: str, content: bytes, **options: Any) -> Any:
    """Build a value from a file that lasts as long as it does: W&B copies the file when logged."""
    directory = tempfile.mkdtemp(prefix="ray_trackers-")
    try:
        path = Path(directory, f"media.{extension}")
        path.write_bytes(content)
        value = build(str(path), **options)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    weakref.finalize(value, shutil.rmtree, directory, ignore_errors=True)
    return value
