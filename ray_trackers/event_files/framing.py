"""The records of an event file: each is a length, its checksum, an event, and its checksum.

TensorBoard's own loader imports TensorFlow where that is installed, cannot start in the middle of
a file, and takes a damaged record for the file's end without a word.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c

from ray_trackers.common import limits

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
#: The file is closed after this much, so that any number of files can be read side by side.
_CHUNK_BYTES = 1 << 13


def read_records(
    path: Path, offset: int, chunk_bytes: int = _CHUNK_BYTES
) -> Iterator[tuple[bytes | None, int]]:
    """Yield each whole record that is there now after `offset`, with the offset after it.

    None stands for one that is damaged or too large. Raise `ValueError` where no length is to be
    trusted, since the next record cannot be found.
    """
    size = path.stat().st_size
    while chunk := _read_chunk(path, offset, size, chunk_bytes):
        yield from chunk
        offset = chunk[-1][1]


def _read_chunk(
    path: Path, start: int, size: int, chunk_bytes: int
) -> list[tuple[bytes | None, int]]:
    chunk: list[tuple[bytes | None, int]] = []
    with path.open("rb") as file:
        size, offset = min(size, os.fstat(file.fileno()).st_size), file.seek(start)
        while offset + _HEADER.size <= size and offset - start < chunk_bytes:
            length, checksum = _HEADER.unpack(header := file.read(_HEADER.size))
            if checksum != _masked_checksum(header[: -_CHECKSUM.size]):
                if chunk:
                    break  # What came before it is good.
                raise ValueError(f"it is damaged at byte {offset:,}")
            if (offset := offset + _HEADER.size + length + _CHECKSUM.size) > size:
                break
            if length > limits.MAX_MEDIA_BYTES:
                return [*chunk, (None, offset)]
            data = file.read(length)
            is_whole = file.read(_CHECKSUM.size) == _CHECKSUM.pack(_masked_checksum(data))
            chunk.append((data if is_whole else None, offset))
    return chunk


def _masked_checksum(data: bytes) -> int:
    checksum: int = google_crc32c.value(data)
    return (((checksum >> 15) | (checksum << 17)) + 0xA282EAD8) & 0xFFFFFFFF
