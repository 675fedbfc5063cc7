"""Text files as people save them: from any editor, shell or spreadsheet, on any system."""

from __future__ import annotations

import codecs
import io
import os
from typing import Any, BinaryIO, TextIO

_CHUNK_BYTES = 64 * 1024
_AS_WINDOWS_1252 = "ray_trackers.windows-1252"
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def open_text(path: str | os.PathLike[str]) -> TextIO:
    """Open `path` for reading as a stream, with every kind of line end turned into "\\n".

    It may be UTF-8, UTF-16 or UTF-32. Bytes that are not UTF-8 are read as Windows-1252.
    Opening and reading raise `ValueError`, naming the file and the cause.
    """
    try:
        file = open(path, "rb")  # noqa: SIM115 - closed with the stream that wraps it
    except OSError as error:
        raise ValueError(f"{os.fspath(path)}: cannot be read ({error.strerror})") from error
    try:
        source = _AsUtf8(file, os.fspath(path))
    except BaseException:
        file.close()
        raise
    return io.TextIOWrapper(io.BufferedReader(source), encoding="utf-8")


def read_text(path: str | os.PathLike[str]) -> str:
    """Return the whole of what `open_text` reads."""
    with open_text(path) as file:
        return file.read()


class _AsUtf8(io.RawIOBase):
    """Re-encodes a file on the way through, so that a late fault still names the file."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self._file = file
        head = self._next_chunk()
        self._encoding, mark_length = _detect_encoding(head, name)
        errors = _AS_WINDOWS_1252 if self._encoding == "utf-8" else "strict"
        self._decoder = codecs.getincrementaldecoder(self._encoding)(errors)
        self._ready = self._convert(head[mark_length:])

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            chunk = self._next_chunk()
            if not chunk:
                self._ready = self._convert_tail()
                break
            self._ready = self._convert(chunk)
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        self._ready = self._ready[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()

    def _next_chunk(self) -> bytes:
        try:
            return self._file.read(_CHUNK_BYTES)
        except OSError as error:
            raise ValueError(f"{self.name}: cannot be read ({error.strerror})") from error

    def _convert(self, chunk: bytes, *, final: bool = False) -> memoryview:
        try:
            return memoryview(self._decoder.decode(chunk, final).encode())
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{self.name}: starts as {self._encoding.upper()} but is not valid "
                f"({error.reason}). Save it again as UTF-8."
            ) from None

    def _convert_tail(self) -> memoryview:
        if self._encoding != "utf-8":
            self._decoder.errors = "replace"  # The file may be cut short inside a character.
        return self._convert(b"", final=True)


def _detect_encoding(head: bytes, name: str) -> tuple[str, int]:
    """Return the encoding of a file that starts with `head`, and the length of its mark."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding, len(mark)
    # A crash can leave zeros at the end of a file, so those say nothing about the rest.
    if b"\0" not in head.rstrip(b"\0"):
        return "utf-8", 0
    # Mostly-Latin text in UTF-16 has a zero in every other byte, and hardly any between.
    pairs, even, odd = len(head) // 2, head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > pairs / 2 and min(even, odd) <= pairs / 10:
        return "utf-16-le" if odd > even else "utf-16-be", 0
    raise ValueError(f"{name}: is not a text file (it holds zero bytes). Save it as UTF-8 text.")


def _decode_as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _decode_as_windows_1252)
