"""HTML of tables and figures, for notebooks and report.html. All text is escaped."""

import base64
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from replaykit.report.cells import Cell


def render_table(table: pd.DataFrame) -> Markup:
    """Render the columns of `table`, without its index."""
    header = Markup().join(Markup('<th scope="col">{}</th>').format(name) for name in table.columns)
    rows = Markup("\n").join(
        Markup("<tr>{}</tr>").format(Markup().join(map(_render_cell, row)))
        for row in table.itertuples(index=False)
    )
    template = "<table><thead><tr>{}</tr></thead><tbody>\n{}\n</tbody></table>"
    return Markup(f'<div class="scroll">{template}</div>').format(header, rows)


def render_paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def render_image(name: str, png_path: Path) -> Markup:
    template = Markup('<img alt="{}" style="max-width: 100%" src="data:image/png;base64,{}">')
    return template.format(name, base64.b64encode(png_path.read_bytes()).decode())


def render_notebook_output(parts: Iterable[str]) -> str:
    """Join `parts` in an element that MathJax skips, as it would typeset text between `$`."""
    template = Markup('<div class="tex2jax_ignore mathjax_ignore">\n{}\n</div>')
    return str(template.format(Markup("\n").join(parts)))


def _render_cell(cell: object) -> Markup:
    if isinstance(cell, Cell):
        cell = Markup("<b>{}</b> {}").format(cell.number, cell.detail) if cell.is_best else cell
    elif pd.isna(cell):
        cell = ""
    return Markup("<td>{}</td>").format(f"{cell:,.10g}" if isinstance(cell, float) else cell)
