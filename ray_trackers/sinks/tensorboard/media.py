"""Turn captured media into TensorBoard summaries."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from PIL import Image
from tensorboardX.proto.summary_pb2 import HistogramProto, Summary, SummaryMetadata
from tensorboardX.proto.tensor_pb2 import TensorProto
from tensorboardX.proto.tensor_shape_pb2 import TensorShapeProto

from ray_trackers.events.media.record import FIRST_ROW
from ray_trackers.sinks.api import BadValueError, Media
from ray_trackers.sinks.encoding import StoredMedia
from ray_trackers.sinks.shared import encoding

#: TensorBoard renders every cell of every step as Markdown on each page load.
_MAX_TABLE_CELLS = 20_000
#: A number, or one line of words and punctuation in which Markdown finds nothing to change.
_PLAIN = re.compile(r"(-?\d[\d.e+-]*|[^\W\d_](?: ?(?:[^\W_]|[.,:;?!'\"/()%=+-]))*)?")


def to_summary_values(media: Media, tag: str) -> list[Summary.Value]:
    """Return the summaries that show a value. Items and captions get tags under `tag`."""
    with encoding.decoded(media) as value:
        return _summaries(value, tag)


def row_summaries(part: Media, tag: str) -> list[tuple[int, list[Summary.Value]]]:
    """Return appended rows as grids that are not too large, each with its first row's number."""
    with encoding.decoded(part) as value:
        columns, rows = value.table()
        first, size = part.meta[FIRST_ROW], max(1, _MAX_TABLE_CELLS // max(1, len(columns)))
        return [
            (first + start, _table(columns, rows[start : start + size], tag, first + start))
            for start in range(0, len(rows), size)
        ]


def text_value(tag: str, text: str) -> Summary.Value:
    """Return a summary that shows text exactly as it is written."""
    return _text_tensor(tag, [text], shape=[])


def _summaries(value: StoredMedia, tag: str) -> list[Summary.Value]:
    if value.items:
        numbered = enumerate(value.items)
        return [each for number, item in numbered for each in _summaries(item, f"{tag}/{number}")]
    if value.kind == "table":
        return _table(*value.table(), tag)
    captions = [] if value.caption is None else [text_value(f"{tag}/caption", value.caption)]
    return [_summary(value, tag), *captions]


def _summary(value: StoredMedia, tag: str) -> Summary.Value:
    match value.kind, value.format:
        case ("image", _) | ("video", "npy" | "gif"):
            _, content = encoding.encode(value)
            return Summary.Value(tag=tag, image=_image(encoding.open_image(content), content))
        case "audio", "npy" | "wav":
            return Summary.Value(tag=tag, audio=_audio(value))
        case "histogram", _:
            return Summary.Value(tag=tag, histo=_histogram(value))
        case "text", _:
            return text_value(tag, value.text())
        case "video", _:
            raise BadValueError("TensorBoard plays only GIF videos")
        case "audio", _:
            raise BadValueError("TensorBoard plays only WAV audio")
    name = value.meta.get("wandb_type", value.kind)
    raise BadValueError(f"TensorBoard has no viewer for {name} values")


def _image(image: Image.Image, content: bytes) -> Summary.Image:
    return Summary.Image(
        height=image.height,
        width=image.width,
        colorspace=3 if image.mode == "P" else len(image.getbands()),
        encoded_image_string=content,
    )


def _audio(value: StoredMedia) -> Summary.Audio:
    audio = Summary.Audio(encoded_audio_string=encoding.encode(value)[1], content_type="audio/wav")
    # The player needs only the file, so a ready one is not parsed for these.
    if value.format == "npy":
        audio.sample_rate = value.meta["sample_rate"]
        audio.length_frames, audio.num_channels = value.array().shape
    return audio


def _histogram(value: StoredMedia) -> HistogramProto:
    bins = value.bins()
    return HistogramProto(
        min=bins.edges[0],
        max=bins.edges[-1],
        num=sum(bins.counts),
        sum=bins.sum,
        sum_squares=bins.sum_squares,
        bucket_limit=bins.edges[1:],
        bucket=bins.counts,
    )


def _table(
    columns: list[str], rows: list[list[Any]], tag: str, first: int = 0
) -> list[Summary.Value]:
    """Return a grid of text, and a summary for each cell of media, which that cell names."""
    if len(columns) * len(rows) > _MAX_TABLE_CELLS:
        raise BadValueError(f"TensorBoard cannot show a table of over {_MAX_TABLE_CELLS} cells")
    cells, media = list(columns), []
    for number, row in enumerate(rows, first):
        for column, cell in zip(columns, row, strict=True):
            text, summaries = _cell(cell, f"{tag}/{column}/{number}")
            cells.append(text)
            media += summaries
    return [_text_tensor(tag, cells, shape=[len(rows) + 1, len(columns)]), *media]


def _cell(cell: Any, tag: str) -> tuple[str, list[Summary.Value]]:
    if not isinstance(cell, StoredMedia):
        return encoding.cell_text(cell), []
    try:
        return tag, _summaries(cell, tag)
    except BadValueError as error:
        return f"<{error}>", []


def _text_tensor(tag: str, texts: Sequence[str], shape: Sequence[int]) -> Summary.Value:
    return Summary.Value(
        tag=tag,
        metadata=SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text")),
        tensor=TensorProto(
            dtype="DT_STRING",
            string_val=[_literal(text).encode(errors="backslashreplace") for text in texts],
            tensor_shape=TensorShapeProto(dim=[TensorShapeProto.Dim(size=size) for size in shape]),
        ),
    )


def _literal(text: str) -> str:
    """Return Markdown that renders as `text`, fenced by more backticks than it holds in a row."""
    if _PLAIN.fullmatch(text):
        return text
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
