"""Render one self-contained HTML page. Its content security policy lets it load nothing."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib import resources

from markupsafe import Markup

from ray_trackers.common.templates import TEMPLATES
from ray_trackers.pages.document import printable, words

# Beyond this, the distance between two values can overflow.
_LARGEST = 1e300


def _printable_value(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_plain_text else value


def drawable(value: float | None) -> float | None:
    """Return None for a value that no chart can place, such as NaN or infinity."""
    return value if value is not None and abs(value) < _LARGEST else None


_PAGES = TEMPLATES.overlay(finalize=_printable_value)
_PAGES.globals = {**TEMPLATES.globals, "words": words}
_PAGES.filters = {**TEMPLATES.filters, "drawable": drawable}
_PAGES.policies = {
    **TEMPLATES.policies,
    "json.dumps_kwargs": {"separators": (",", ":"), "allow_nan": False},
}


def render_page(
    template: str, scripts: Sequence[str] = (), data: object = None, **values: object
) -> str:
    """Fill a template that extends `pages/page.html`.

    The `scripts` find `data` as JSON in the element whose id is "data".
    """
    digests = [
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts
    ]
    return _PAGES.get_template(template).render(values, scripts=scripts, digests=digests, data=data)


def asset(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def chart_scripts() -> list[str]:
    """Return Plotly, and the scripts that draw with it in the page's style."""
    from plotly.offline import get_plotlyjs

    return [get_plotlyjs(), asset(__package__, "plotting.js"), asset(__package__, "outliers.js")]
