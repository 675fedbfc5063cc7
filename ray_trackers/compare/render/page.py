"""The report as one HTML page that loads nothing and runs no script."""

from __future__ import annotations

from html import escape

from ray_trackers.compare.model.findings import Findings
from ray_trackers.compare.render.charts import chart
from ray_trackers.compare.render.tables import Cell, Table, introduction, name, tables

# Above this many metrics, their table would push the curves far down the page.
_MOST_ROWS_UNSCROLLED = 20

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2128; --faint: #59636e; --paper: #fff;
  --rule: #dde1e6; --base: #0b63c5; --experimental: #c85a00; --good: #17753a; --bad: #c9222e; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ed; --faint: #9aa4af; --paper: #14171c;
  --rule: #343b44; --base: #62a8ff; --experimental: #ffa257; --good: #56c878; --bad: #ff7b80; } }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; color: var(--ink);
  background: var(--paper); font: 15px/1.45 system-ui, sans-serif; }
h1 { font-size: 1.4rem; } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
h1, dd, li, figcaption, .name, .legend { overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem; }
dt, th, small { color: var(--faint); } dd { margin: 0; }
.table { overflow: auto; width: fit-content; max-width: 100%; } .long { max-height: 36rem; }
table { border-collapse: separate; border-spacing: 0; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .75rem; border-bottom: 1px solid var(--rule); text-align: left; }
th { position: sticky; top: 0; background: var(--paper); font-weight: 600; }
th:first-child, td:first-child { padding-left: 0; min-width: 10rem; }
.right { text-align: right; white-space: nowrap; }
.good { color: var(--good); } .bad { color: var(--bad); font-weight: 600; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr));
  gap: 1.25rem; align-items: end; }
figure { margin: 0; } figcaption { font-weight: 600; font-size: .9rem; }
small { font-weight: 400; }
svg text { fill: var(--faint); font-size: 10.5px; } svg line { stroke: var(--rule); }
.base { color: var(--base); } .experimental { color: var(--experimental); }
path { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round;
  stroke-linecap: round; }
path.base { stroke-width: 2.6; opacity: .6; } circle { fill: currentColor; }
.legend { position: sticky; top: 0; margin: 0 0 .5rem; padding: .4rem 0; background: var(--paper); }
.legend span { margin-right: 1.5rem; }
.legend span::before { content: ""; display: inline-block; width: 1.5rem; margin-right: .4rem;
  border-top: 3px solid; vertical-align: middle; }
"""


def to_html(comparison: Findings) -> str:
    base, experimental = _text(comparison.base.name), _text(comparison.experimental.name)
    title = f"{experimental} against {base}"
    facts = (f"<dt>{label}</dt><dd>{escape(c.text)}</dd>" for label, c in introduction(comparison))
    parts = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        f"<dl>{''.join(facts)}</dl>",
        *map(_table, tables(comparison)),
    ]
    if comparison.notes:
        notes = "".join(f"<li>{_text(note)}</li>" for note in comparison.notes)
        parts.append(f"<h2>Notes</h2><ul>{notes}</ul>")
    metrics = sorted(comparison.metrics, key=lambda row: (bool(row.only_in), not row.direction))
    if figures := [figure for figure in map(chart, metrics) if figure]:
        parts += [
            '<section><h2>Curves</h2><p class="legend">',
            f'<span class="base">Base: {base}</span>',
            f'<span class="experimental">Experimental: {experimental}</span>',
            '<small>A dot marks the value in the table.</small></p><div class="charts">',
            *figures,
            "</div></section>",
        ]
    return "\n".join([*parts, "</body>\n</html>\n"])


def _text(text: str) -> str:
    return escape(name(text).text)


def _table(table: Table) -> str:
    alignments = [" right" if table.is_numeric(i) else "" for i in range(len(table.header))]

    def row(tag: str, cells: list[Cell]) -> str:
        inner = "".join(
            f'<{tag} class="{cell.style}{alignment}">{escape(cell.text)}</{tag}>'
            for cell, alignment in zip(cells, alignments, strict=True)
        )
        return f"<tr>{inner}</tr>\n"

    length = " long" if len(table.rows) > _MOST_ROWS_UNSCROLLED else ""
    return (
        f"<h2>{escape(' '.join(cell.text for cell in table.title))}</h2>\n"
        f'<div class="table{length}"><table><thead>{row("th", table.header)}</thead>\n'
        f"<tbody>{''.join(row('td', cells) for cells in table.rows)}</tbody></table></div>"
    )
