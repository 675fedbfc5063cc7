"""A destination is a sink's identity: it owns a cursor, and journals name it."""

from __future__ import annotations

import functools
import hashlib
import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Destination:
    kind: str
    description: str
    options: dict[str, Any]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Destination:
        return cls(str(fields["kind"]), str(fields["description"]), dict(fields["options"]))

    @property
    def id(self) -> str:
        """A file name, whatever a journal holds."""
        return _id_of(self.kind, self.description)


@functools.lru_cache  # Each run asks a dozen times.
def _id_of(kind: str, description: str) -> str:
    digest = hashlib.sha256(ascii(description).encode()).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', kind)[:40]}-{digest}"
