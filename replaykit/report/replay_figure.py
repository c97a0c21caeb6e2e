"""The `replay` figure: each arm's learning curve, beside histograms of what it replayed."""

import textwrap
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.ticker import EngFormatter, MaxNLocator

from replaykit.core.histogram_format import BIN_COLUMNS, LOG_BINS, QUANTITIES, TABLE_NAME
from replaykit.plots import assign_method_colors, escape_mathtext, plot_curves
from replaykit.plots.curves import get_plotted_estimates
from replaykit.plots.heat_maps import ColorScale, add_color_bars, plot_heat_map
from replaykit.report.analysis import Analysis, Drawing
from replaykit.report.default import compute_learning_curves, describe_run_ends
from replaykit.report.replay_histograms import ARM_COLUMNS, average_histograms, read_histograms
from replaykit.report.results import NotRun, Results
from replaykit.report.scores import label_runs_by_arm
from replaykit.report.views import remove_old_code_versions

type Arm = tuple[str, str]
"""A task, and a method with its axis values."""

MAX_ARMS_PER_FIGURE = 12
_PANEL_INCHES = (1.55, 1.3)
_TITLE_CHARACTERS_PER_COLUMN = 16
_INTEGER_QUANTITIES = ("age", "count")
_AXIS_LABELS = {
    "collected": "Collection step",
    "age": "Age (steps)",
    "count": "Earlier replays",
    "priority": "Priority / mean",
    "weighted_collected": "Loss-weighted step",
    "weight": "Loss weight",
}
_RATIO_SCALE = ColorScale(
    "Steps: replay relative to uniform",
    "coolwarm",
    {0.25: "≤¼", 0.5: "½", 1: "1", 2: "2", 4: "≥4"},
)
_SHARE_SCALE = ColorScale(
    "Others: share of the samples", "mako_r", {0.001: "≤0.1%", 0.01: "1%", 0.1: "10%", 1: "100%"}
)


def add_replay_figures(analysis: Analysis, results: Results) -> Analysis:
    """Return `analysis` with the replay figures whose names it does not use itself."""
    if not analysis.all_code_versions:  # The arms' labels must be those that the figures see.
        results = remove_old_code_versions(results)
    figures = {**analysis.figures, **list_replay_figures(results), **analysis.figures}
    return replace(analysis, figures=figures)


def list_replay_figures(
    results: Results, experiments: Collection[str] | None = None
) -> dict[str, Callable[[Results], Drawing]]:
    """Return `replay`, `replay-2` and so on, for each experiment that has histograms."""
    figures: dict[str, Callable[[Results], Drawing]] = {}
    for experiment in results.list_experiments() if experiments is None else experiments:
        with suppress(NotRun):
            pages = _paginate_arms(_list_arms(read_histograms(results, experiment)))
            for page, arms in enumerate(pages, 1):
                name = "-".join(filter(None, [experiment, "replay", str(page) * (page > 1)]))
                figures[name] = partial(draw_replay, experiment=experiment, arms=arms)
    return figures


def draw_replay(
    results: Results,
    experiment: str = "",
    arms: Sequence[Arm] | None = None,
    quantities: Sequence[str] = QUANTITIES,
) -> Drawing:
    """Draw a row for each of `arms` (all by default), and a column for each of `quantities`."""
    histograms = read_histograms(results, experiment)
    available_arms = _list_arms(histograms)
    histograms = histograms[histograms["quantity"].isin(quantities)]
    if (histograms := _select_arms(histograms, arms or available_arms)).empty:
        raise NotRun(f"{TABLE_NAME}.csv has no rows of the selected arms and quantities")
    arms, table = _list_arms(histograms), average_histograms(histograms)
    runs = label_runs_by_arm(results, experiment, include_failed=True)
    curves = pd.DataFrame(columns=[*ARM_COLUMNS, "step", "estimate"])
    labels = {name: _AXIS_LABELS[name] for name in quantities if name in set(table["quantity"])}
    with suppress(NotRun):
        curves, return_label = compute_learning_curves(results, experiment)
        labels = {"return": return_label} | labels
    colors = assign_method_colors(runs["method"].unique())
    run_counts = histograms.groupby(ARM_COLUMNS)["run_id"].nunique()
    total_counts = runs.groupby(ARM_COLUMNS).size()

    figure, grid = _create_grid(len(arms), len(labels))
    bottom_axes: dict[tuple[str, str], Axes] = {}
    for row, arm in enumerate(arms):
        task, method = arm
        task_table, axes = table[table["task"] == task], {}
        last_step = task_table["step"].max()
        arm_quantities = {"return", *task_table["quantity"][task_table["method"] == method]}
        for column, quantity in enumerate(labels):
            if quantity not in arm_quantities:
                continue
            axes[quantity] = bottom_axes[task, quantity] = figure.add_subplot(grid[row, column])
            if quantity == "return":
                _plot_return(curves[curves["task"] == task], method, colors, axes[quantity])
            else:
                rows = task_table[task_table["quantity"] == quantity]
                _plot_quantity(rows, method, last_step, axes[quantity])
            is_last_of_task = task not in dict(arms[row + 1 : row + 2])
            _format_axes(axes[quantity], labels[quantity], last_step, is_last_of_task)
        title = f"{method} on {task} ({_describe_run_count(run_counts[arm], total_counts[arm])})"
        _add_row_title(next(iter(axes.values())), title, len(labels))
    for ax in bottom_axes.values():
        ax.tick_params(labelbottom=True)

    note = _format_note(labels, len(total_counts) - len(available_arms))
    note += describe_run_ends(results, experiment) * ("return" in labels)
    numbers = [table, _select_arms(curves, arms).assign(quantity="return")]
    return Drawing(figure, pd.concat(numbers, ignore_index=True), note)


def _format_note(quantities: Collection[str], omitted_arm_count: int) -> str:
    note = (
        "Each column of a heat map is a histogram of one interval's samples, averaged over the "
        "title's runs that reached it; white is no sample. Uniform replay of all steps so far is 1."
    )
    if "weighted_collected" in quantities:
        note += " The loss-weighted step counts each sample by its weight."
    if "return" in quantities:
        note += " Returns are means of all seeds with 95% t intervals; other arms are gray."
    if omitted_arm_count:
        note += f" Arms without exported histograms: {omitted_arm_count}."
    return note


def _list_arms(histograms: pd.DataFrame) -> list[Arm]:
    """Return the arms in order of appearance, grouped by task."""
    tasks = histograms.drop_duplicates(ARM_COLUMNS).groupby("task", sort=False)["method"]
    return [(str(task), method) for task, methods in tasks for method in methods]


def _select_arms(table: pd.DataFrame, arms: Sequence[Arm]) -> pd.DataFrame:
    return table[pd.MultiIndex.from_frame(table[ARM_COLUMNS]).isin(arms)]


def _paginate_arms(arms: Sequence[Arm]) -> list[list[Arm]]:
    """Split `arms` into figures, keeping each task's together where they fit."""
    pages: list[list[Arm]] = []
    for task in dict.fromkeys(task for task, _ in arms):
        task_arms = [arm for arm in arms if arm[0] == task]
        if pages and len(pages[-1]) + len(task_arms) <= MAX_ARMS_PER_FIGURE:
            pages[-1] += task_arms
        else:
            page_count = -(-len(task_arms) // MAX_ARMS_PER_FIGURE)
            size = -(-len(task_arms) // page_count)
            pages += [task_arms[start : start + size] for start in range(0, len(task_arms), size)]
    return pages


def _create_grid(row_count: int, column_count: int) -> tuple[Figure, GridSpec]:
    """Return a figure with color bars at the bottom, and the grid of its panels."""
    width, height = _PANEL_INCHES
    width *= max(column_count, 3)  # The color bars need that much.
    figure = Figure((width + 0.2, height * row_count + 0.85), layout="constrained")
    grid = figure.add_gridspec(row_count + 1, column_count, height_ratios=[10] * row_count + [1])
    add_color_bars(figure, [_RATIO_SCALE, _SHARE_SCALE], figure.add_subplot(grid[-1, :]))
    return figure, grid


def _add_row_title(ax: Axes, title: str, column_count: int) -> None:
    lines = textwrap.wrap(title, _TITLE_CHARACTERS_PER_COLUMN * column_count)
    # The layout would narrow every panel to fit a long title, so a blank one reserves its height.
    ax.set_title("\n".join(" " * len(lines)), size="medium")
    text = escape_mathtext("\n".join(lines))
    ax.annotate(text, (0, 1), (0, 6), "axes fraction", "offset points", in_layout=False)


def _plot_return(task_curves: pd.DataFrame, method: str, colors: dict[str, str], ax: Axes) -> None:
    """Draw the curve of `method` over those of the task's other arms, on a common scale."""
    for _, rows in task_curves[task_curves["method"] != method].groupby("method"):
        rows = rows.sort_values("step")
        rows = rows[rows["n_dropped"].fillna(0) == 0] if "n_dropped" in rows else rows
        ax.plot(rows["step"], rows["estimate"], color="0.8", linewidth=0.6, zorder=0.5)
    rows = task_curves[task_curves["method"] == method]
    plot_curves(rows, ylabel="", colors=colors, legend=False, ax=ax)
    low, high = get_plotted_estimates(task_curves).agg(["min", "max"])
    if low < high:
        ax.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    ax.yaxis.set_major_locator(_create_locator())
    ax.grid(False)


def _plot_quantity(task_table: pd.DataFrame, method: str, last_step: int, ax: Axes) -> None:
    """Draw the heat map of `method`. `task_table` has one quantity, and sets a common scale."""
    rows = task_table[task_table["method"] == method]
    width = rows["interval"].iloc[0]
    steps = np.arange(1, rows["step"].max() // width + 1) * width
    values = rows.set_index("step")[BIN_COLUMNS].reindex(steps).to_numpy(float)
    quantity = rows["quantity"].iloc[0]
    if quantity not in LOG_BINS:
        plot_heat_map(values[:, 1 : len(steps) + 1], width, width, _RATIO_SCALE, ax)
        ax.set_ylim(0, last_step)
        ax.yaxis.set(major_locator=_create_locator(), major_formatter=EngFormatter(sep=""))
        if (prior_share := rows["bin_0"].mean()) > 0:
            text = f"{prior_share:.0%} prior data,\nnot shown"
            ax.text(0.03, 1, text, transform=ax.transAxes, va="top", fontsize="x-small")
        return
    # The y axis is in bins, since the first one extends to 0 on a logarithmic scale.
    plot_heat_map(values, width, 1, _SHARE_SCALE, ax)
    (used_bins,) = (task_table[BIN_COLUMNS] > 0).any().to_numpy().nonzero()
    low, high = used_bins[0], used_bins[-1] + 1
    low = min(low, 0 if quantity in _INTEGER_QUANTITIES else LOG_BINS[quantity].unit_bin - 1)
    high = max(high, LOG_BINS[quantity].unit_bin + 2)
    ticks = _select_ticks(quantity, low, high)
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.set_ylim(low, high)


def _select_ticks(quantity: str, low: int, high: int) -> dict[float, str]:
    """Return position in bins -> label, for at most five round values from `low` to `high`."""
    bins_per_octave, unit_bin = LOG_BINS[quantity]
    base = 2 if high - low <= 4.5 * bins_per_octave else 10
    exponents = np.arange(-10, 11)
    positions = unit_bin + bins_per_octave * exponents * np.log2(base)
    is_visible = (positions >= max(low, 1)) & (positions <= min(high, len(BIN_COLUMNS) - 1))
    is_visible &= exponents % (1 if is_visible.sum() <= 5 else 2) == 0
    values, format_count = float(base) ** exponents[is_visible], EngFormatter(sep="")
    labels = [f"{value:g}" if value < 1 else format_count(value) for value in values]
    ticks = dict(zip(positions[is_visible], labels, strict=True))
    if quantity in _INTEGER_QUANTITIES:  # Bin 0 holds only zeros, and 1 is too near to label too.
        ticks.pop(1, None)
        ticks[0.5] = "0"
    return ticks


def _format_axes(ax: Axes, ylabel: str, last_step: int, has_xlabel: bool) -> None:
    ax.set_xlim(0, last_step)
    ax.xaxis.set(major_locator=_create_locator(), major_formatter=EngFormatter(sep=""))
    ax.set_xlabel("Environment steps" * has_xlabel, fontsize="small", labelpad=2)
    ax.set_ylabel(ylabel, fontsize="small", labelpad=2)
    ax.tick_params(length=2, width=0.6, pad=1.5, labelsize="x-small", labelbottom=False)
    ax.spines[["left", "bottom"]].set_linewidth(0.6)


def _create_locator() -> MaxNLocator:
    return MaxNLocator(3, steps=[1, 2, 5, 10])


def _describe_run_count(count: int, total: int) -> str:
    return f"{f'{count} of ' * int(count < total)}{total} run{'s' * int(total > 1)}"
