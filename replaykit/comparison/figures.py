"""The figures of a comparison. A method's label counts its runs without a score."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from replaykit.comparison.differences import ALL_TASKS
from replaykit.comparison.documents import METRIC_TITLES
from replaykit.comparison.readers.types import format_names
from replaykit.comparison.result import Comparison
from replaykit.plots import (
    Colors,
    assign_method_colors,
    escape_mathtext,
    format_axis_name,
    panels,
    plot_curves,
    plot_intervals,
    plot_profiles,
)
from replaykit.plots.style import use_paper_style
from replaykit.report.drawing import Drawing, resolve_option_names

MAX_PANELS = 60
MAX_PAIRS = 28
"""With more pairs of methods, their probabilities are drawn as a matrix."""
_CHARACTER_INCHES, _ROW_INCHES = 0.07, 0.28
_MAX_LINE_LENGTH = 36
"""Longer labels wrap instead of widening the figure."""


def draw_aggregates(comparison: Comparison) -> Drawing:
    table, colors = _add_labels(comparison.aggregates, comparison), _get_colors(comparison)
    metrics = list(METRIC_TITLES)[: 4 if comparison.settings["normalised"] else 3]
    size = 2.2 + _estimate_inches(table["label"]) / len(metrics), 0.9 + _ROW_INCHES * len(colors)
    figure, axes = panels(len(metrics), 4, size, sharey=True)
    for ax, metric in zip(axes, metrics, strict=True):
        rows = table[table["metric"] == metric]
        plot_intervals(rows, xlabel=_get_score_title(comparison), y="label", colors=colors, ax=ax)
        ax.set_title(METRIC_TITLES[metric])
    return Drawing(figure, comparison.aggregates, _describe_bootstrap(comparison))


def draw_differences(comparison: Comparison) -> Drawing | None:
    table = comparison.differences
    if (table := table[table["task"] == ALL_TASKS].dropna(subset="estimate")).empty:
        return None
    rows = _add_labels(table, comparison)
    size = 4 + _estimate_inches(rows["label"]), 1 + _ROW_INCHES * len(rows)
    figure, (ax,) = panels(1, size=size)
    baseline = escape_mathtext(comparison.method_labels[comparison.settings["baseline"]])
    xlabel = f"Difference in mean {_get_score_title(comparison).lower()}"
    ax.set_title(f"Baseline: {baseline}")
    plot_intervals(rows, xlabel=xlabel, y="label", colors=_get_colors(comparison), ax=ax)
    ax.axvline(0, color="0.5", linestyle=":", linewidth=1)
    kinds = " or ".join(sorted({"paired by seed" if x else "unpaired" for x in table["paired"]}))
    note = f"Scores are {comparison.settings['scores']}. Bars are 95% t intervals, {kinds}."
    return Drawing(figure, table, note)


def draw_profile(comparison: Comparison) -> Drawing:
    scores = comparison.scores["normalised"].dropna()
    low, high = scores.min(), scores.max()
    if comparison.settings["normalised"]:  # A few scores far above 1 would compress the rest.
        deciles = scores.groupby(comparison.scores["method"]).quantile(0.9)
        high = min(high, max(2, deciles.max()))
    margin = 0.03 * (high - low or 1)
    low, high = low - margin, high + margin
    vertices = []
    for method, rows in comparison.profile.groupby("method", sort=False):
        # Each fraction holds until just before the next threshold, and is 1 before the first.
        ends = np.nextafter([*rows["threshold"], np.inf], -np.inf).clip(max=high)
        start = pd.DataFrame({"threshold": [low - margin, ends[0]], "method": method})
        step_ends = rows.assign(threshold=np.maximum(ends[1:], rows["threshold"]))
        vertices += [start.assign(estimate=1.0)[start["threshold"] <= ends[0]], rows, step_ends]
    figure, (ax,) = panels(1, size=(5, 3.2))
    colors, xlabel = _get_colors(comparison), f"{_get_score_title(comparison)} τ"
    plot_profiles(pd.concat(vertices), xlabel=xlabel, colors=colors, legend=False, ax=ax)
    ax.set(xlim=(low, high), ylim=(-0.02, 1.02))
    _add_legend(figure, comparison, comparison.profile)
    return Drawing(figure, comparison.profile, _describe_bootstrap(comparison))


def draw_improvement(comparison: Comparison) -> Drawing | None:
    if (table := comparison.improvement.dropna(subset="estimate")).empty:
        return None
    iqm = comparison.aggregates.query("metric == 'iqm'")
    ranking = list(iqm.sort_values("estimate", ascending=False, kind="stable")["method"])
    ranking.sort(key=comparison.options.get_rank)
    labels = comparison.method_labels
    note = "The probability that a run of X beats a run of Y on a random task."
    if withheld := [labels[name] for name in ranking if name not in set(table["method"])]:
        note += f" Withheld for {format_names(withheld)}."
    if len(table) > 2 * MAX_PAIRS:
        numbers = [str(rank + 1) for rank in range(len(ranking))]
        tick_labels = [f"{i + 1}: {escape_mathtext(labels[x])}" for i, x in enumerate(ranking)]
        side = 2 + 0.18 * len(ranking) + _estimate_inches(tick_labels)
        figure, (ax,) = panels(1, size=(side, 1.6 + 0.25 * len(ranking)))
        matrix = table.pivot(index="method", columns="versus", values="estimate")
        matrix = matrix.reindex(index=ranking, columns=ranking)
        image = ax.imshow(matrix, "RdBu", vmin=0, vmax=1, aspect="auto")
        figure.colorbar(image, label="P(X > Y)", location="top", fraction=0.05, pad=0.02)
        ax.set_xticks(range(len(ranking)), numbers)
        ax.set_yticks(range(len(ranking)), tick_labels)
        ax.set(xlabel="Y", ylabel="X")
        return Drawing(figure, table, f"{note} Intervals are in improvement.csv.")
    table = table.assign(x=table["method"].map(ranking.index), y=table["versus"].map(ranking.index))
    table = table[table["x"] < table["y"]].sort_values(["x", "y"]).drop(columns=["x", "y"])
    rows = table.assign(pair=table["method"].map(labels) + " > " + table["versus"].map(labels))
    size = 4 + _estimate_inches(rows["pair"]), 0.8 + _ROW_INCHES * len(rows)
    figure, (ax,) = panels(1, size=size)
    plot_intervals(rows, xlabel="P(X > Y)", y="pair", colors=_get_colors(comparison), ax=ax)
    ax.axvline(0.5, color="0.5", linestyle=":", linewidth=1)
    ax.set(xlim=(-0.02, 1.02), xticks=np.linspace(0, 1, 5))
    return Drawing(figure, table, f"{note} Bars are 95% stratified bootstrap intervals.")


def draw_sample_efficiency(comparison: Comparison) -> Drawing | None:
    if (table := comparison.sample_efficiency).empty:
        return None
    figure, (ax,) = panels(1, size=(5, 3.2))
    xlabel = _get_axis_label(comparison.scores, "step")
    ylabel = f"IQM of {_get_score_title(comparison).lower()}"
    colors = _get_colors(comparison)
    plot_curves(table, xlabel=xlabel, ylabel=ylabel, colors=colors, legend=False, ax=ax)
    _add_legend(figure, comparison, table)
    extent = "Each line spans the steps that all its scored runs cover, interpolated linearly."
    return Drawing(figure, table, f"{_describe_bootstrap(comparison)} {extent}")


def draw_task_curves(comparison: Comparison) -> Drawing | None:
    if (table := comparison.task_curves).empty:
        return None
    tasks, colors = table["task"].unique(), _get_colors(comparison)
    table = table[table["task"].isin(tasks[:MAX_PANELS])]
    count = table["task"].nunique()
    columns = 3 if count <= 9 else 4 if count <= 16 else 5
    figure, axes = panels(count, columns, (5, 3.2) if count == 1 else (2.9, 2.1))
    for ax, (task, rows) in zip(axes, table.groupby("task", sort=False), strict=True):
        runs = comparison.scores[comparison.scores["task"] == task]
        xlabel, ylabel = _get_axis_label(runs, "step"), _get_axis_label(runs, "metric")
        plot_curves(rows, xlabel=xlabel, ylabel=ylabel, colors=colors, legend=False, ax=ax)
        ax.set_title(escape_mathtext(task))
    _add_legend(figure, comparison, table)
    note = "Raw means with 95% t intervals, over the steps that all scored runs cover."
    if len(tasks) > count:
        note += f" The first {count} of {len(tasks)} tasks are drawn; task_curves.csv has all."
    return Drawing(figure, table, note)


FIGURES: dict[str, tuple[str, Callable[[Comparison], Drawing | None]]] = {
    "aggregates": ("Aggregates", draw_aggregates),
    "differences": ("Differences from the baseline", draw_differences),
    "profile": ("Performance profiles", draw_profile),
    "improvement": ("Probability of improvement", draw_improvement),
    "sample_efficiency": ("Sample efficiency", draw_sample_efficiency),
    "task_curves": ("Curves by task", draw_task_curves),
}
"""By file name: a title, and a function that returns None if there is nothing to draw."""


def draw_figures(comparison: Comparison, with_figures: bool) -> dict[str, Drawing]:
    """Return the drawings by file name. Raises UsageError for an option's unknown name."""
    with use_paper_style(comparison.options):
        drawings = {
            name: drawing
            for name, (_, draw) in FIGURES.items()
            if with_figures and (drawing := draw(comparison))
        }
        if comparison.options.has_names:
            methods, tasks = (set(comparison.per_task[name]) for name in ("method", "task"))
            resolve_option_names(drawings.values(), methods, tasks)
    return drawings


def _get_colors(comparison: Comparison) -> Colors:
    return assign_method_colors(comparison.per_task["method"].unique())


def _add_labels(table: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    return table.assign(label=table["method"].map(comparison.method_labels))


def _get_score_title(comparison: Comparison) -> str:
    return "Normalised score" if comparison.settings["normalised"] else "Score"


def _get_axis_label(runs: pd.DataFrame, column: str) -> str:
    """Return the names of the columns that were read, spelled out."""
    names = runs.loc[runs["last_step"].notna(), column]
    names = names.replace(["xs", "1"], "step").replace(["y", "ys", "value", "2"], "score")
    return escape_mathtext(format_names(names.map(format_axis_name).unique(), 2))


def _estimate_inches(labels: Iterable[str]) -> float:
    return _CHARACTER_INCHES * min(max(map(len, labels)), _MAX_LINE_LENGTH)


def _describe_bootstrap(comparison: Comparison) -> str:
    scale = comparison.settings["scores"]
    return f"Scores are {scale}. Intervals are 95%, from a stratified bootstrap."


def _add_legend(figure: Figure, comparison: Comparison, table: pd.DataFrame) -> None:
    """Add the methods of `table` above the axes, and make `figure` taller by as much."""
    methods = table["method"].unique()
    labels = list(map(escape_mathtext, map(comparison.method_labels.get, methods)))
    width, height = figure.get_size_inches()
    columns = max(1, int(width / (0.6 + _estimate_inches(labels))))
    figure.set_size_inches(width, height + 0.2 * np.ceil(len(labels) / columns))
    lines_by_label = {line.get_label(): line for ax in figure.axes for line in ax.lines}
    lines = [lines_by_label[escape_mathtext(method)] for method in methods]
    figure.legend(lines, labels, loc="outside upper center", ncols=columns)
