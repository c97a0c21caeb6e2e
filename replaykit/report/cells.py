"""Cells of score tables: their precision, and which of them are marked as best."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

BEST_NOTE = (
    "Bold: the best estimate, and each one whose 95% interval overlaps its interval. None is bold "
    "if the best has too few runs for an interval, or has runs without a score."
)


class Cell(NamedTuple):
    number: str
    detail: str = ""
    """What follows the number, such as its interval."""
    is_best: bool = False

    def __str__(self) -> str:
        return f"{self.number} {self.detail}".strip()


def count_decimals(values: Iterable[float], digits: int) -> int:
    """Return the decimals that show `digits` significant digits of the largest of `values`."""
    largest = max((abs(value) for value in values if np.isfinite(value)), default=0) or 1
    return max(0, digits - 1 - int(np.floor(np.log10(largest))))


def mark_best(rows: pd.DataFrame, sign: int = 1) -> np.ndarray:
    """Return a mask of the best of `rows`, and of those that the intervals do not tell from it.

    `rows` has `estimate`, `ci_low`, `ci_high`, `n_runs` and `n_lost`. With `sign` -1, lower is
    better. Identical scores have no interval: they count as a point beside a row that has one.
    """
    estimates = sign * rows["estimate"].to_numpy(float)
    lows, highs = np.sort(sign * rows[["ci_low", "ci_high"]].to_numpy(float)).T
    is_scored, has_interval = ~np.isnan(estimates), ~np.isnan(lows)
    is_replicated = rows["n_runs"].to_numpy() > 1
    best = np.argmax(np.where(is_scored, estimates, -np.inf))
    if is_scored.sum() < 2 or not is_replicated[best] or rows["n_lost"].iloc[best]:
        return np.zeros(len(rows), bool)
    is_below = np.fmax(highs, estimates) < np.fmin(lows, estimates)[best]
    return is_scored & ~(is_below & is_replicated & (has_interval | has_interval[best]))


def format_interval_cells(rows: pd.DataFrame, is_best: Iterable[bool]) -> list[Cell]:
    """Format each of `rows` as `estimate [low, high]`, all with the same decimals."""
    decimals, cells = count_decimals(rows["estimate"], 3), []
    for row, is_marked in zip(rows.itertuples(), is_best, strict=True):
        number, low, high = (f"{x:z.{decimals}f}" for x in (row.estimate, row.ci_low, row.ci_high))
        interval = "" if pd.isna(row.ci_low) else f"[{low}, {high}]"
        cells.append(Cell("" if pd.isna(row.estimate) else number, interval, is_marked))
    return cells


def pivot_cells(table: pd.DataFrame, index: str, cells: pd.Series) -> pd.DataFrame:
    """Arrange `cells`, one for each row of `table`, as `index` × method in order of appearance."""
    pivoted = table.assign(cell=cells).pivot(index=index, columns="method", values="cell")
    pivoted = pivoted.reindex(index=table[index].unique(), columns=table["method"].unique())
    return pivoted.map(lambda cell: cell if isinstance(cell, Cell) else Cell(""))
