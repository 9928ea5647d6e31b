"""The report as one HTML page that loads nothing and runs nothing."""

import base64
from collections.abc import Container
from html import escape
from urllib.parse import quote

from koopmanrl_utils.report.figures import Drawing
from koopmanrl_utils.report.results import Results
from koopmanrl_utils.report.tables import (
    Entry,
    Table,
    absence_table,
    comparison_table,
    cost_table,
    effort_table,
    tally,
)

_MOST_OPEN_ROWS = 40
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.7rem; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin-top: 2.5rem; border-bottom: 1px solid #ddd }
a { color: #0072B2 }
nav a { margin-right: 1rem; white-space: nowrap }
.warning { background: #fdf1e7; border-left: 4px solid #D55E00; padding: .5rem .8rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #e6e6e6 }
th { border-bottom: 2px solid #444; white-space: nowrap }
small { display: block; white-space: nowrap }
small, figcaption, .caption { color: #555; font-size: .85rem }
figure { margin: 1.5rem 0 }
img { width: 100% }
summary { cursor: pointer }
"""


def page(name: str, results: Results, drawings: list[Drawing], files: list[str]) -> str:
    def figures(section: str) -> str:
        return "".join(_figure(drawing) for drawing in drawings if drawing.section == section)

    absent, featured = absence_table(results), {str(variant) for variant in results.featured}
    sections = {
        "costs": ("Final costs", _table(cost_table(results), featured) + figures("costs")),
        "curves": ("Learning curves", figures("curves")),
        "comparisons": ("Which beats which", figures("comparisons") + _table(comparison_table(results))),
        "ablations": ("Ablations", figures("ablations")),
        "effort": ("Steps and time", _table(effort_table(results), featured)),
        "absent": ("Missing and failed runs", _table(absent) or "<p>None.</p>"),
        "files": ("Files", f"<ul>{''.join(f'<li>{_link(file, file)}</li>' for file in files)}</ul>"),
    }
    sections = {key: section for key, section in sections.items() if section[1]}
    left_out = ' Only finished runs are measured: see <a href="#absent">the others</a>.' if absent.rows else ""
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Report on {escape(name)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>Report on {escape(name)}</h1>",
            f'<p class="{"warning" if absent.rows else "tally"}">{escape(tally(results))}{left_out}</p>',
            "<nav>",
            *(f'<a href="#{key}">{title}</a>' for key, (title, _) in sections.items()),
            "</nav>",
            *(f'<h2 id="{key}">{title}</h2>\n{body}' for key, (title, body) in sections.items()),
            "</body>\n</html>\n",
        ]
    )


def _link(file: str, text: str) -> str:
    return f'<a href="{quote(file)}">{escape(text)}</a>'


def _figure(drawing: Drawing) -> str:
    source, caption = f"data:image/svg+xml;base64,{base64.b64encode(drawing.svg).decode()}", escape(drawing.caption)
    image = f'<img src="{source}" alt="{escape(drawing.caption.partition(";")[0])}">'
    return f"<figure>{image}<figcaption>{caption} {_link(drawing.file, 'PDF')}</figcaption></figure>\n"


def _table(table: Table, featured: Container[str] = ()) -> str:
    """A long one is folded away, but for the rows that are named in `featured`."""

    def cell(first: str, *remarks: str) -> str:
        return f"<td>{escape(first)}{''.join(f' <small>{escape(remark)}</small>' for remark in remarks)}</td>"

    def shown(rows: list[list[Entry]]) -> str:
        head = "".join(f'<th scope="col">{escape(name)}</th>' for name in table.header)
        body = "".join(f"<tr>{''.join(cell(*entry) for entry in row)}</tr>\n" for row in rows)
        return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>\n{body}</table></div>\n' if rows else ""

    text = shown(table.rows)
    if len(table.rows) > _MOST_OPEN_ROWS:
        folded = f"<details><summary>All {len(table.rows):,} rows</summary>{text}</details>\n"
        text = shown([row for row in table.rows if row[0][0] in featured]) + folded
    return text and f'<p class="caption">{escape(table.caption)}</p>\n{text}'
