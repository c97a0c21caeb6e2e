"""Formatted tables for people, and the per-task table in Markdown and LaTeX."""

import numpy as np
import pandas as pd

from replaykit.comparison.differences import ALL_TASKS
from replaykit.comparison.result import Comparison
from replaykit.report import markdown
from replaykit.report.cells import (
    BEST_NOTE,
    Cell,
    count_decimals,
    format_interval_cells,
    mark_best,
    pivot_cells,
)
from replaykit.report.latex import render_latex_table
from replaykit.report.printing import format_interval
from replaykit.stats.intervals import compute_t_margin

METRIC_TITLES = {
    "iqm": "IQM",
    "median": "Median",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
}
MIN_BOOTSTRAP_RUNS = 5
"""A bootstrap interval from fewer runs is too narrow to set a method apart."""


def format_per_task_cells(comparison: Comparison) -> pd.DataFrame:
    """Return tasks × methods, as Cells of `mean ± standard deviation (runs)`."""
    table, cells = comparison.per_task, {}
    standard_errors = table["std"].where(table["std"] > 0) / np.sqrt(table["n_runs"])
    margins = compute_t_margin(standard_errors, table["n_runs"] - 1)
    table = table.assign(
        estimate=table["mean"], ci_low=table["mean"] - margins, ci_high=table["mean"] + margins
    )
    for _, rows in _add_lost_counts(table, comparison).groupby("task"):
        decimals = count_decimals(rows["mean"], 4)
        for row, is_best in zip(rows.itertuples(), mark_best(rows), strict=True):
            detail = "" if pd.isna(row.std) else f"± {row.std:.{decimals}f} "
            detail += f"({row.n_runs}{f'; {row.n_unscored} unscored' if row.n_unscored else ''})"
            cells[row.Index] = Cell(f"{row.mean:z.{decimals}f}", detail, is_best)
    return _relabel(pivot_cells(table, "task", pd.Series(cells)), comparison)


def format_aggregate_cells(comparison: Comparison) -> pd.DataFrame:
    """Return metrics × methods, as Cells of `estimate [low, high]`, and the unscored runs."""
    table, cells = _add_lost_counts(comparison.aggregates, comparison), dict[int, Cell]()
    if not comparison.settings["normalised"]:  # The gap to a score of 1 needs a scale.
        table = table[table["metric"] != "optimality_gap"]
    run_counts = comparison.per_task.groupby("method")["n_runs"]
    is_replicated = (run_counts.sum() >= MIN_BOOTSTRAP_RUNS) & (run_counts.min() > 1)
    table = table.assign(n_runs=table["method"].map(run_counts.sum().where(is_replicated, 1)))
    for metric, rows in table.groupby("metric"):
        is_best = mark_best(rows, -1 if metric == "optimality_gap" else 1)
        cells.update(zip(rows.index, format_interval_cells(rows, is_best), strict=True))
    pivoted = pivot_cells(table, "metric", pd.Series(cells)).rename(index=METRIC_TITLES)
    if table["n_unscored"].any():
        counts = table.groupby("method")["n_unscored"].first()
        pivoted.loc["Unscored runs"] = counts.map(lambda count: Cell(str(count)))
    return _relabel(pivoted, comparison)


def format_difference_cells(comparison: Comparison) -> pd.DataFrame:
    """Return a row for each method: its difference from the baseline over all tasks."""
    table = comparison.differences[comparison.differences["task"] == ALL_TASKS]
    relabel = comparison.options.relabel
    labels = {name: relabel(label) for name, label in comparison.method_labels.items()}
    baseline = labels.get(comparison.settings["baseline"])
    estimates = [
        format_interval(row.estimate, row.ci_low, row.ci_high) or "withheld: see --unscored"
        for row in table.itertuples()
    ]
    return pd.DataFrame(
        {
            "Method": [labels[method] for method in table["method"]],
            f"Mean difference from {baseline}": estimates,
            "95% t interval": ["paired by seed" if x else "unpaired" for x in table["paired"]],
        }
    )


def format_table_caption(comparison: Comparison) -> str:
    settings = comparison.settings
    treatment = "count as their task's worst" if settings["unscored"] == "worst" else "are left out"
    return (
        f"Mean ± sample standard deviation (runs) of raw final scores: {settings['final_score']}. "
        f"In aggregates, scores are {settings['scores']}, with 95% stratified bootstrap intervals."
        + (f" Unscored runs {treatment}." if comparison.aggregates["n_unscored"].any() else "")
        + f" {BEST_NOTE} Tasks use t intervals."
    )


def render_markdown(comparison: Comparison) -> str:
    def format_cell(cell: Cell) -> str:
        return str(cell._replace(number=f"**{cell.number}**") if cell.is_best else cell)

    table = pd.concat([format_per_task_cells(comparison), format_aggregate_cells(comparison)])
    lines = [markdown.format_table_row(["Task", *map(markdown.escape_markdown, table.columns)])]
    lines.append("|---" + "|--:" * table.shape[1] + "|")
    lines += [
        markdown.format_table_row([markdown.escape_markdown(name), *map(format_cell, cells)])
        for name, *cells in table.itertuples()
    ]
    return "\n".join([*lines, "", markdown.escape_markdown(format_table_caption(comparison)), ""])


def render_latex(comparison: Comparison) -> str:
    blocks = [format_per_task_cells(comparison), format_aggregate_cells(comparison)]
    return render_latex_table(blocks, format_table_caption(comparison))


def _add_lost_counts(table: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    """Add `n_lost`: the runs without a score, unless `--unscored` says how they count."""
    return table.assign(n_lost=0 if comparison.settings["unscored"] else table["n_unscored"])


def _relabel(cells: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    return cells.rename(index=comparison.options.relabel, columns=comparison.options.relabel)
