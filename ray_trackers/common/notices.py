"""What the library says to the user."""

from __future__ import annotations

import contextlib
import logging
import sys
import unicodedata

from ray_trackers.common.secrets import redact

logger = logging.getLogger("ray_trackers")

_MAX_DISTINCT = 1_000


class Warnings:
    """Shows each distinct warning once."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, text: str) -> None:
        if text in self._seen or len(self._seen) > _MAX_DISTINCT:
            return
        self._seen.add(text)
        if len(self._seen) > _MAX_DISTINCT:
            text = "too many warnings to show; `ray-trackers status` lists what was dropped"
        logger.warning("ray_trackers: %s", printable(redact(text)))


def say(text: str) -> None:
    """Print a line that is no warning, and that default logging would therefore hide."""
    with contextlib.suppress(OSError, ValueError):  # The terminal may be gone.
        print(f"ray_trackers: {printable(text)}", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character)[0] == "C" else character
        for character in text
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
