"""Keeping keys, tokens and passwords out of pickles, journals and messages."""

from __future__ import annotations

import io
import re
from typing import Any

import cloudpickle

HIDDEN = "***"

# The password runs to the authority's last "@", because people leave theirs unescaped.
_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")
_QUERY_SECRET = re.compile(
    r"((?:[?&;]|%3B)[\w.-]{0,40}?(?:password|passwd|pwd|token|secret|key|signature|sig)(?:=|%3D))"
    r"[^\s&;'\"]+",
    re.IGNORECASE,
)


class Secret:
    """A string that pickles as nothing and prints as stars.

    Tune pickles callbacks into storage, so a restored callback holds empty secrets.
    """

    def __init__(self, value: str | None = None, *, lost: bool = False) -> None:
        self.value = value or None
        #: There was a value before this object was pickled.
        self.lost = lost

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (), {"lost": self.lost or self.value is not None}

    def __deepcopy__(self, memo: object) -> Secret:
        return self

    def __repr__(self) -> str:
        return HIDDEN


class _RevealingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, Secret):
            return Secret, (obj.value,)
        return super().reducer_override(obj)


def pickle_with_secrets(obj: object) -> bytes:
    """Pickle for a pipe to one of our own processes. The bytes must never be stored."""
    buffer = io.BytesIO()
    _RevealingPickler(buffer).dump(obj)
    return buffer.getvalue()


def redact(text: str) -> str:
    """Hide the passwords and tokens inside any URIs in `text`."""
    if "://" not in text:
        return text
    return _QUERY_SECRET.sub(rf"\1{HIDDEN}", _PASSWORD.sub(rf"\1{HIDDEN}@", text))


def redact_uri(uri: str) -> str:
    """Like `redact` for a whole URI, whose password may then hold slashes and spaces too."""
    if not uri.startswith(("http:", "https:")):
        uri = re.sub(r"^([\w+.-]+://[^/:@]*:).+@", rf"\1{HIDDEN}@", uri)
    return redact(uri)


def explain(error: BaseException) -> str:
    """Describe an error in one line that is safe to show."""
    text = " ".join(redact(re.sub(r" at 0x[0-9a-f]+", "", str(error))).split())
    return text[:400] or type(error).__name__
