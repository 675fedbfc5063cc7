"""All HTML comes from Jinja2 templates, which lie beside the code that fills them."""

from __future__ import annotations

import jinja2

#: A template is named by its path within the package. Every value is escaped.
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ray_trackers", ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
