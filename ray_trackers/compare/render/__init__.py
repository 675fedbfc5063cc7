"""A comparison as text, in each format. A name from a user's file stays plain text in all."""

from __future__ import annotations

from collections.abc import Callable

from ray_trackers.compare.model.findings import Findings
from ray_trackers.compare.render.data import to_csv, to_json
from ray_trackers.compare.render.page import to_html
from ray_trackers.compare.render.tables import document
from ray_trackers.pages.markdown import to_markdown
from ray_trackers.pages.terminal import to_table

RENDERERS: dict[str, Callable[[Findings], str]] = {
    "table": lambda comparison: to_table(document(comparison)),
    "markdown": lambda comparison: to_markdown(document(comparison)),
    "csv": to_csv,
    "json": to_json,
    "html": to_html,
}
