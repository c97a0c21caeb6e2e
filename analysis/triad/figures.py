"""The deadly triad's figures, numbered as in the paper. Published rates are from notes on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.ticker import PercentFormatter

from replaykit.plots import (
    add_figure_legend,
    assign_method_colors,
    assign_ordered_colors,
    escape_mathtext,
    panels,
    plot_bars,
    plot_boxes,
    plot_curves,
)
from replaykit.report import Drawing, NotRun, Results
from replaykit.stats import proportion

from ..common import MIN_NORMALIZED_SCORE, clear_intervals
from .data import SIZES, VALUE_BOUND, load_runs

TARGETS = ("Q", "target Q", "inverse double Q", "double Q")
LEVELS: dict[str, Sequence[Any]] = {
    "method": TARGETS,
    "n_step": (1, 3, 10),
    "size": SIZES,
    "priority": ("uniform", "P 0.5", "UP 0.5", "P 1", "UP 1", "P 2", "UP 2"),
    "alpha": (0, 0.5, 1, 2),
    "correction": ("uniform", "P", "UP"),
    "span": ("first fifth", "whole run"),
}
"""Each factor's levels, in plotting order."""
PUBLISHED_RATES: dict[str, Mapping[Any, float]] = {
    "method": {("Q", "Q"): 0.61, ("target Q", "target Q"): 0.14}
    | {("inverse double Q", "inverse double Q"): 0.33, ("double Q", "double Q"): 0.10},
    "n_step": {(1, "Q"): 0.94, (10, "Q"): 0.21},
    "size": {("small", "Q"): 0.53, ("extra-large", "Q"): 0.67},
    "priority": {("uniform", "Q"): 0.52, ("UP 2", "Q"): 0.77}
    | {("uniform", "double Q"): 0.02, ("UP 2", "double Q"): 0.23},
}
"""Soft-divergence rates by factor, and then by (level, bootstrap target)."""
COLORS = assign_method_colors(fixed=TARGETS)
MAX_Q_LABEL = "Largest |Q| (clipped reward)"
MARK_NOTE = (
    f"Dashed: {VALUE_BOUND}, which no true value exceeds. Rates have 95% Wilson intervals. Curves "
    "are medians, with whiskers from the 10th to the 90th percentile of runs."
)
PUBLISHED_LABEL = "published: 57 games, pixels, 5M steps"
BOUND_STYLE: dict[str, Any] = {"color": "0.3", "linestyle": "--", "linewidth": 0.8}


def sort_by_levels(table: pd.DataFrame, *factors: str) -> pd.DataFrame:
    """`table` sorted by `factors`, in the order of `LEVELS` where that has all their values."""

    def get_ranks(column: pd.Series) -> pd.Series:
        levels = LEVELS[str(column.name)]
        return column.map(levels.index) if column.isin(levels).all() else column

    return table.sort_values(list(factors), key=get_ranks, kind="stable")


def compute_divergence_rates(runs: pd.DataFrame, factor: str) -> pd.DataFrame:
    """The soft-divergence rate of `runs` for each level of `factor` and bootstrap target."""
    published = PUBLISHED_RATES.get(factor, {})
    groups = runs["soft_diverged"].groupby([runs[factor], runs["method"]])
    rows = [
        (level, target, *proportion(outcomes), len(outcomes), published.get((level, target)))
        for (level, target), outcomes in groups
    ]
    columns = ["level", "method", "estimate", "ci_low", "ci_high", "n_runs", "published"]
    table = pd.DataFrame(rows, columns=columns).astype({"published": float})
    # The report counts each row's lost runs by the column named after the factor.
    table = sort_by_levels(table.assign(**{factor: table["level"]}), factor, "method")
    return table.assign(panel=factor)


def plot_rates(rates: pd.DataFrame, x: str, xlabel: str, ax: Axes) -> None:
    """Plot a table of `compute_divergence_rates` as bars, grouped by its column `x`."""
    labels: Any = {"ylabel": f"Runs with |Q| > {VALUE_BOUND}", "published_label": PUBLISHED_LABEL}
    plot_bars(rates, x=x, xlabel=xlabel, colors=COLORS, ax=ax, **labels)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(0, 1.04)


def plot_max_q_curves(curves: pd.DataFrame, title: str, ax: Axes) -> pd.DataFrame:
    """Plot each target's median max|Q| over time, with the 10th to 90th percentiles."""
    groups = curves[np.isfinite(curves["max_abs_q"])].groupby(["method", "step"])["max_abs_q"]
    table = groups.quantile([0.5, 0.1, 0.9]).unstack()
    table.columns = ["estimate", "ci_low", "ci_high"]
    table = sort_by_levels(table.reset_index(), "method").assign(panel=title)
    xlabel = "Environment steps (4 frames each)"
    plot_curves(table, xlabel=xlabel, ylabel=MAX_Q_LABEL, colors=COLORS, legend=False, ax=ax)
    ax.axhline(VALUE_BOUND, **BOUND_STYLE)
    ax.set(title=title, yscale="log")
    return table


def clip_infinite_peaks(runs: pd.DataFrame) -> pd.DataFrame:
    """`runs` with an infinite `max_abs_q` set to the largest finite one, or to `VALUE_BOUND`."""
    peaks = runs["max_abs_q"]
    return runs.assign(max_abs_q=peaks.clip(upper=peaks.replace(np.inf, VALUE_BOUND).max()))


def plot_peaks(runs: pd.DataFrame, ax: Axes) -> None:
    """Plot each run's `max_abs_q` as a point, over a box plot for each bootstrap target."""
    runs = clip_infinite_peaks(runs)
    ax.set_yscale("log")
    style: Any = {"whiskers": (0, 100), "width": 0.6, "linewidth": 1}
    plot_boxes(runs, x="method", y="max_abs_q", colors=COLORS, ax=ax, **style)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(runs))
    x = pd.factorize(runs["method"])[0] + jitter
    size, colors = 12 if len(runs) < 200 else 3, runs["method"].map(COLORS)
    ax.scatter(x, runs["max_abs_q"], size, colors, alpha=0.5, linewidths=0)
    ax.set(xlabel="Bootstrap target", ylabel=MAX_Q_LABEL, title="Each run's peak")
    ax.axhline(VALUE_BOUND, **BOUND_STYLE)


def format_run_length(runs: pd.DataFrame) -> str:
    """A caption's sentence on the length of `runs`, in steps and in target network updates."""
    steps, copies = runs["total_steps"].max(), runs["target_copies"].max()
    return f"Our runs have {steps:,} steps and {copies:,} target copies (the paper: about 2,000)."


def plot_two_state_chain(ax: Axes) -> None:
    """Plot the state diagram of the two-state example."""
    for x, label in ((0, "s₁\nφ = 1"), (2.2, "s₂\nφ = 2")):
        ax.add_patch(Circle((x, 0), 0.6, fill=False, edgecolor="black"))
        ax.text(x, 0, label, ha="center", va="center")
    style: Any = {"arrowstyle": "-|>", "mutation_scale": 10, "color": "black"}
    for start, end, curvature in (
        ((0.6, 0), (1.6, 0), 0),
        ((2.5, 0.52), (1.9, 0.52), 2),
        ((2.2, -0.6), (2.2, -1.4), 0),
    ):
        ax.add_patch(FancyArrowPatch(start, end, connectionstyle=f"arc3,rad={curvature}", **style))
    for x, y, label in (
        (2.2, 1.3, "1 − ε"),
        (2.4, -1.05, "ε"),
        (2.2, -1.7, "end"),
        (0.3, -1.2, "all rewards 0"),
    ):
        ax.text(x, y, label, ha="center")
    ax.set(xlim=(-0.8, 3.1), ylim=(-1.9, 1.7), aspect="equal", title="(a) Two states")
    ax.set_axis_off()


def draw_linear_examples(results: Results) -> Drawing:
    """Figure 1: max|v| under expected linear TD updates, on two states and Baird's example."""
    values = results.table("values", "examples")
    table = values[["method", "update"]].assign(estimate=values["max_abs_value"])
    table = table[table["update"] % 10 == 0]
    figure, axes = panels(4, columns=4, size=(2.8, 2.7))
    plot_two_state_chain(axes[0])
    methods_by_title = {
        "(b) v = wφ": ["off-policy", "with a copy", "on-policy"],
        "(c) v = w(φ + u), off-policy": ["learnt offset"],
        "(d) Baird's example (an addition)": ["Baird, off-policy", "Baird, on-policy"],
    }
    for ax, (title, methods) in zip(axes[1:], methods_by_title.items(), strict=True):
        rows = clear_intervals(table[table["method"].isin(methods)])
        colors = assign_method_colors(fixed=methods)
        plot_curves(rows, x="update", xlabel="Updates", ylabel="Largest |v|", colors=colors, ax=ax)
        ax.set(title=title, yscale="log")
    return Drawing(figure, table, "Exact expected updates; every true value is 0.")


def draw_divergence_by_target(results: Results) -> Drawing:
    """Figure 2: peak |Q|, soft-divergence rate and max|Q| over time, by bootstrap target."""
    runs = sort_by_levels(load_runs(results), "method")
    figure, (peak_ax, rate_ax, *time_axes) = panels(4, columns=2, size=(4.4, 3))
    plot_peaks(runs, peak_ax)
    peaks = runs[["method", "run_id"]].assign(estimate=runs["max_abs_q"], panel="peak")

    rates = compute_divergence_rates(runs, "method")
    plot_rates(rates, "method", "Bootstrap target", rate_ax)
    rate_ax.set_title("Soft divergence")
    rate_ax.legend(loc="upper right", frameon=True)

    curves, extreme_sizes = results.curves(), sort_by_levels(runs, "size")["size"].iloc[[0, -1]]
    time_tables = []
    for ax, size in zip(time_axes, extreme_sizes, strict=True):
        table = plot_max_q_curves(curves[curves["size"] == size], f"Over time, {size} network", ax)
        time_tables.append(table.assign(size=size))
    time_axes[1].sharey(time_axes[0])
    time_axes[0].autoscale(axis="y")
    add_figure_legend(figure, time_axes[0])
    note = f"{MARK_NOTE} {format_run_length(runs)}"
    return Drawing(figure, pd.concat([rates, peaks, *time_tables]), note)


def draw_divergence_by_factor(results: Results) -> Drawing:
    """Figure 3: the soft-divergence rate by n, network size and prioritization."""
    runs = load_runs(results)
    xlabels = {
        "n_step": "(a) Steps before bootstrapping, n",
        "size": "(b) Network size",
        "priority": "(c) Priority exponent α, corrected (P) or not (UP)",
    }
    figure, axes = panels(3, columns=1, size=(7.6, 2.3))
    tables = [compute_divergence_rates(runs, factor) for factor in xlabels]
    for ax, rates, xlabel in zip(axes, tables, xlabels.values(), strict=True):
        plot_rates(rates, "level", xlabel, ax)
    add_figure_legend(figure)
    note = (
        "95% Wilson intervals. Of the published rates only the ends of each range are known; "
        f"they are marked at the first and last levels. {format_run_length(runs)}"
    )
    return Drawing(figure, pd.concat(tables), note)


def draw_score_by_peak(results: Results) -> Drawing:
    """Figure 4: each setting's median score against its median peak |Q|, colored by factor."""
    runs = load_runs(results).dropna(subset="normalised")
    if runs.empty:
        raise NotRun("no run finished a game")
    titles = {
        "method": "Target",
        "n_step": "Steps, n",
        "size": "Network size",
        "alpha": "Exponent α",
    }
    titles["correction"] = "Importance correction"
    settings = clip_infinite_peaks(runs).groupby([*titles, "priority"], as_index=False)
    # Shuffled, since otherwise the last level's points would cover the others.
    points = settings[["max_abs_q", "normalised"]].median().sample(frac=1, random_state=0)
    figure, axes = panels(5, size=(3.4, 2.8))
    for ax, (factor, title) in zip(axes, titles.items(), strict=True):
        levels = list(sort_by_levels(points, factor)[factor].astype(str).unique())
        is_ordered = factor in ("n_step", "size", "alpha")
        colors = assign_ordered_colors(levels) if is_ordered else assign_method_colors(fixed=levels)
        style: Any = {"hue_order": levels, "palette": colors, "s": 12, "linewidth": 0, "ax": ax}
        hue = points[factor].astype(str)
        sns.scatterplot(points, x="max_abs_q", y="normalised", hue=hue, **style)
        ax.axvline(VALUE_BOUND, **BOUND_STYLE)
        ax.set(xscale="log", xlabel=MAX_Q_LABEL, ylabel="Human-normalised score", title=title)
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.legend(fontsize="small", handletextpad=0.1, frameon=True)
    note = (
        "One point a setting: the medians over its runs of the peak, and of the score in the last "
        f"quarter of training. Dashed: {VALUE_BOUND}, which no true value exceeds."
    )
    if points["normalised"].max() < MIN_NORMALIZED_SCORE:
        note = f"These agents are near random play, so claims about scores are withheld. {note}"
    return Drawing(figure, sort_by_levels(points, *titles), note)


def draw_long_runs(results: Results) -> Drawing:
    """max|Q| over the long runs, and their soft-divergence rate at the grid's length and in all."""
    runs, curves = load_runs(results, "long"), results.curves("long")
    games, grid_steps = curves.groupby("task", sort=False), runs["total_steps"].max() / 5
    figure, (*game_axes, rate_ax) = panels(games.ngroups + 1, columns=2, size=(4.4, 3))
    tables = []
    for ax, (game, rows) in zip(game_axes, games, strict=True):
        tables.append(plot_max_q_curves(rows, escape_mathtext(game), ax).assign(task=game))
        ax.axvline(grid_steps, color="0.3", linestyle=":", linewidth=0.8)
    diverged_early = (curves["step"] <= grid_steps) & (curves["max_abs_q"] > VALUE_BOUND)
    early_runs = runs.assign(soft_diverged=runs["run_id"].isin(curves["run_id"][diverged_early]))
    spans = pd.concat([early_runs.assign(span="first fifth"), runs.assign(span="whole run")])
    rates = compute_divergence_rates(spans.reset_index(), "span")
    plot_rates(rates, "level", "", rate_ax)
    rate_ax.set_title("Soft divergence")
    add_figure_legend(figure)
    note = (
        "n = 1, uniform replay, large network. Dotted: where the grid's runs end. "
        f"{MARK_NOTE} {format_run_length(runs)}"
    )
    return Drawing(figure, pd.concat([rates, *tables]), note)


FIGURES = {
    "triad-1": draw_linear_examples,
    "triad-2": draw_divergence_by_target,
    "triad-3": draw_divergence_by_factor,
    "triad-4": draw_score_by_peak,
    "triad-long": draw_long_runs,
}
