"""A comparison as text, in each format. A name from a user's file stays plain text in all."""

from __future__ import annotations

from ray_trackers.compare.render.data import to_csv, to_json
from ray_trackers.compare.render.markdown import to_markdown
from ray_trackers.compare.render.page import to_html
from ray_trackers.compare.render.terminal import to_table

RENDERERS = {
    "table": to_table,
    "markdown": to_markdown,
    "csv": to_csv,
    "json": to_json,
    "html": to_html,
}
