"""LaTeX tables that need only booktabs, and escaping of user-supplied text."""

import re
import unicodedata

import pandas as pd

from replaykit.report.cells import Cell

MAX_METHOD_COLUMNS = 4
"""With more methods, they become the rows if that makes the table narrower."""

_ESCAPES = {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
# Options of a preceding \\, and glyphs that OT1 fonts lack.
_ESCAPES |= {symbol: f"{{{symbol}}}" for symbol in "[]*"} | {"±": r"$\pm$", "·": r"$\cdot$"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_ESCAPES |= {"≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "∞": r"$\infty$", "−": "$-$"}
_ESCAPES |= {
    letter: f"$\\{name if letter.islower() else name.title()}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}


def escape_latex(text: str) -> str:
    """Escape `text`, and collapse its whitespace."""
    return " ".join(text.split()).translate(str.maketrans(_ESCAPES))


def render_latex_table(blocks: list[pd.DataFrame], caption: str, corner: str = "Task") -> str:
    """Return a tabular of `blocks`, tables of Cells with a column for each method.

    Each cell takes three columns, so that decimal points align: the integer part, the fraction
    and the detail. `caption` is a comment above it, and `corner` heads the rows' names.
    """
    table, rule_index = pd.concat(blocks), len(blocks[0])
    if table.shape[1] > max(MAX_METHOD_COLUMNS, len(table)):
        table, corner, rule_index = table.T, "Method", table.shape[1]
    headers = [rf"\multicolumn{{3}}{{c}}{{{escape_latex(name)}}}" for name in table.columns]
    rows = [
        " & ".join([escape_latex(name), *map(_format_cell, cells)]) + r" \\"
        for name, *cells in table.itertuples()
    ]
    if rule_index < len(rows):
        rows.insert(rule_index, r"\midrule")
    lines = [r"% Needs \usepackage{booktabs}. A caption:", f"% {escape_latex(caption)}"]
    lines += [r"\begin{tabular}{l" + r" r@{}l@{\,}l" * table.shape[1] + "}", r"\toprule"]
    lines += [" & ".join([corner, *headers]) + r" \\", r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _format_cell(cell: Cell) -> str:
    integer, point, fraction = cell.number.partition(".")
    parts = [
        re.sub(r"-(?=\d)", "$-$", escape_latex(part))
        for part in (integer, point + fraction, cell.detail)
    ]
    if cell.is_best:
        parts[:2] = (part and rf"\textbf{{{part}}}" for part in parts[:2])
    return " & ".join(parts)
