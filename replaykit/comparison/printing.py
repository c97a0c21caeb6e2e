"""Output of a comparison to the terminal."""

from collections.abc import Iterable

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from replaykit.comparison import documents
from replaykit.comparison.readers.types import format_names
from replaykit.comparison.result import Comparison

MAX_SUBJECTS, MAX_SKIP_REASONS = 5, 10


def print_comparison(comparison: Comparison, console: Console) -> None:
    """Print the inventory, the skipped files, the aggregates, the differences and the notes."""
    inventory = []
    for method, rows in comparison.inventory.groupby("method", sort=False):
        first, last = rows["first_step"].min(), rows["last_step"].max()
        steps = "" if pd.isna(first) else f"{first:,.10g}–{last:,.10g}"
        names = (format_names(rows[column].unique(), 2) for column in ("metric", "step"))
        inventory.append([method, len(rows), rows["runs"].sum(), steps, *names])
    headers = "Method", "Tasks", "Runs", "Steps", "Metric", "Step column"
    console.print(build_table(headers, inventory))
    skipped = list(comparison.skipped.groupby("reason")["file"])
    for reason, files in skipped[:MAX_SKIP_REASONS]:
        console.out(f"Skipped {format_names(list(files), 2)}: {reason}")
    if len(skipped) > MAX_SKIP_REASONS:
        console.out(f"Skipped {len(comparison.skipped)} files in all, listed in skipped.csv")

    console.out(f"{comparison.caption} · scores are {comparison.settings['scores']}")
    cells = documents.format_aggregate_cells(comparison).T
    cells = cells.map(lambda cell: f"{cell.number}\n{cell.detail}".strip())
    console.print(build_table(["Method", *cells.columns], cells.itertuples()))
    if len(differences := documents.format_difference_cells(comparison)):
        console.print(build_table(differences.columns, differences.itertuples(index=False)))
    for note in comparison.format_notes(MAX_SUBJECTS):
        console.out(f"Note: {note}")


def build_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """Cells are Text, so that a name is never read as markup."""
    table = Table(*(Column(Text(header), overflow="fold") for header in headers), box=box.SIMPLE)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    return table
