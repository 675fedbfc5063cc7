"""A media value as a result holds it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

MediaKind = Literal[
    "image", "audio", "video", "text", "histogram", "table", "plotly", "html", "file"
]

#: In `meta`, these mark a table as rows to append: how many came before, and how many it has.
FIRST_ROW, ROW_COUNT = "first_row", "row_count"


@dataclass(kw_only=True)
class Media:
    """A value that is not a scalar, as it was captured. Sinks encode it for display."""

    kind: MediaKind
    #: The file's extension, such as "npy" or "png"; "" if `meta` holds the whole value.
    format: str = ""
    #: Relative in the journal; absolute, and known to exist, when a sink gets it.
    path: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    #: A sink that cannot show this value natively may pass over it without a warning.
    optional: bool = False

    @property
    def appends(self) -> bool:
        """Tell whether it is more rows for the table of its key, and not a table of its own."""
        counts = self.meta.get(FIRST_ROW), self.meta.get(ROW_COUNT)
        return self.kind == "table" and all(type(count) is int for count in counts)
