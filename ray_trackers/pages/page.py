"""The parts of one HTML page that holds all it needs, and is allowed to load nothing."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from ray_trackers.pages.document import Cell, Table, printable, words

# Beyond this, the distance between two values can overflow.
_LARGEST = 1e300


def page(title: str, body: Iterable[str], scripts: Sequence[str] = (), data: object = None) -> str:
    """`body` is markup. The `scripts` find `data` as JSON in the element of that id."""
    allowed = " ".join(f"'sha256-{_digest(script)}'" for script in scripts) or "'none'"
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src {allowed}"
    parts = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f"<title>{text(title)}</title>\n<style>{asset(__package__, 'page.css')}</style>",
        "</head>\n<body>",
        *body,
    ]
    if scripts:
        # With no "<" in it, no text of a user's can end the element.
        held = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
        parts.append(f'<script type="application/json" id="data">{held}</script>')
        parts += (f"<script>{script}</script>" for script in scripts)
    return "\n".join([*parts, "</body>\n</html>\n"])


def asset(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def chart_scripts() -> list[str]:
    """Return Plotly, and what draws with it in the page's style."""
    from plotly.offline import get_plotlyjs

    return [get_plotlyjs(), asset(__package__, "plotting.js")]


def drawable(value: float | None) -> float | None:
    """NaN and infinity become gaps."""
    return value if value is not None and abs(value) < _LARGEST else None


def text(plain: object) -> str:
    return escape(printable(str(plain)))


def card(title: str, content: str, hint: str = "", kind: str = "") -> str:
    """`content` is markup."""
    small = f"<small>{text(hint)}</small>" if hint else ""
    heading = f"<header><h2>{text(title)}</h2>{small}</header>"
    return f'<section class="card {kind}">{heading}{content}</section>'


def chart(name: str, label: str, caption: str = "") -> str:
    """Return the place that a script draws the chart of this `name` into."""
    heading = f"<figcaption>{text(caption)}</figcaption>" if caption else ""
    place = f'<div class="chart" id="{name}" role="img" aria-label="{text(label)}"></div>'
    return f"<figure>{heading}{place}</figure>"


def table_card(table: Table, kind: str = "") -> str:
    return card(words(table.title), grid(table), kind=kind)


def grid(table: Table) -> str:
    """Return the table's rows and its remark."""
    alignments = [" right" if table.is_numeric(i) else "" for i in range(len(table.header))]

    def row(tag: str, cells: list[Cell]) -> str:
        inner = "".join(
            f'<{tag} class="{cell.style}{alignment}"{_number(cell)}>{escape(cell.text)}</{tag}>'
            for cell, alignment in zip(cells, alignments, strict=True)
        )
        return f"<tr>{inner}</tr>\n"

    rows = "".join(row("td", cells) for cells in table.rows)
    whole = f"<table><thead>{row('th', table.header)}</thead>\n<tbody>{rows}</tbody></table>"
    return (f'<div class="table">{whole}</div>' if rows else "") + remark(table.remark)


def remark(sentence: str) -> str:
    return f'<p class="remark">{text(sentence)}</p>' if sentence else ""


def notes_card(notes: list[str]) -> str:
    items = "".join(f"<li>{text(note)}</li>" for note in notes)
    return card("Notes", f"<ul>{items}</ul>") if notes else ""


def _number(cell: Cell) -> str:
    return "" if drawable(cell.number) is None else f' data-number="{cell.number}"'


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
