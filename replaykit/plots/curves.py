"""Lines with confidence intervals: learning curves and performance profiles."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import ScaledTranslation
from rliable import plot_utils

from replaykit.errors import make_unknown_name_error
from replaykit.plots.colors import Colors, get_marker, resolve_colors
from replaykit.plots.curve_cache import ACTIVE_CURVE_CACHE
from replaykit.plots.options import get_figure_options
from replaykit.plots.run_alignment import align_run_ends
from replaykit.plots.style import escape_mathtext, get_or_create_axes
from replaykit.stats.aggregates import ESTIMATE_COLUMNS
from replaykit.stats.intervals import compute_t_margin
from replaykit.stats.scores import ROUNDING_TOLERANCE

DROPOUT_COLUMN = "n_dropped"
"""The number of runs that diverged before a point of a curve, and so are not in its mean."""
DIVERGED_COLUMN = "diverged_estimate"
"""Replaces `estimate` in a curve whose runs all diverged, so that it has no final value."""
TIME_COLUMNS = ("step", "episode", "episodes", "update", "updates")
MAX_BANDS = 3
"""With more curves, overlapping bands mix into colors that belong to no curve."""
_DODGE_INCHES = 0.03
_TEXT_STYLE = {"labelsize": "medium", "ticklabelsize": "small", "wrect": 0, "hrect": 0}


type Uncertainty = Literal["auto", "band", "bars"]


def mean_curves(
    curves: pd.DataFrame, metric: str, by: Sequence[str] = ("task", "method"), x: str = "step"
) -> pd.DataFrame:
    """Average `metric` over runs, for each group of `by` and each value of `x`.

    Adds `estimate`, `std`, `n_runs` and the 95% t interval `ci_low`, `ci_high`, which is NaN for
    one run or identical values. If `x` is a time axis and a run's `status` is `diverged`,
    `n_dropped` counts the runs lost before each point, and `plot_curves` marks those points.
    If all runs of a group diverged, its means are in `diverged_estimate` instead of `estimate`.
    Runs that differ in `total_steps` are first aligned by `align_run_ends`.
    """
    rows, last_points = curves, None
    if has_statuses := x in TIME_COLUMNS and {"status", "run_id"} <= set(curves):
        if x == "step" and "total_steps" in curves:
            rows = align_run_ends(curves, metric, by)
        rows, last_points = _truncate_diverged_runs(rows, metric, by, x)
    groups = rows.dropna(subset=metric).groupby([*by, x], sort=False)[metric]
    table = groups.agg(estimate="mean", std="std", n_runs="count").reset_index()
    std = table["std"].where(table["std"] > ROUNDING_TOLERANCE * table["estimate"].abs())
    margin = compute_t_margin(std / np.sqrt(table["n_runs"]), table["n_runs"] - 1)
    table = table.assign(ci_low=table["estimate"] - margin, ci_high=table["estimate"] + margin)
    if last_points is not None:
        table[DROPOUT_COLUMN] = 0
        for run in last_points.to_dict("records"):
            in_group = np.all([table[column] == run[column] for column in by], axis=0)
            table[DROPOUT_COLUMN] += in_group & (table[x] > run[x])
        table = _separate_diverged_groups(table, curves, by)
    if has_statuses and (cache := ACTIVE_CURVE_CACHE.get()):
        return cache.exchange(curves, list(dict.fromkeys([metric, *by, x, "run_id"])), table)
    return table


def _truncate_diverged_runs(
    curves: pd.DataFrame, metric: str, by: Sequence[str], x: str
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return `curves` without each diverged run's last row, and those runs' last valid `x`."""
    is_diverged = curves["status"] == "diverged"
    if not is_diverged.any():
        return curves, None
    # That row is logged at the step of divergence, where no other run has a point.
    is_last = is_diverged & (curves[x] == curves.groupby("run_id")[x].transform("max"))
    valid_x = curves[x].where(curves[metric].notna() & ~is_last, -np.inf)
    run_columns = list(dict.fromkeys([*by, "run_id"]))
    groups = curves.assign(**{x: valid_x})[is_diverged].groupby(run_columns, sort=False)
    return curves[~is_last], groups[x].max().reset_index()


def _separate_diverged_groups(
    means: pd.DataFrame, curves: pd.DataFrame, by: Sequence[str]
) -> pd.DataFrame:
    """Move the estimates of the groups whose runs all diverged to `DIVERGED_COLUMN`."""
    survivors = curves.loc[curves["status"] != "diverged", list(by)]
    is_diverged = np.full(len(means), len(survivors) == 0)
    if by:
        keys, survivor_keys = (pd.MultiIndex.from_frame(t[list(by)]) for t in (means, survivors))
        is_diverged = ~keys.isin(survivor_keys)
    if is_diverged.any():
        means[DIVERGED_COLUMN] = means["estimate"].where(is_diverged)
        means.loc[is_diverged, [*ESTIMATE_COLUMNS, "std"]] = np.nan
    return means


def get_plotted_estimates(table: pd.DataFrame) -> pd.Series:
    """Return the y values that `plot_curves` draws for `table`."""
    return table["estimate"].fillna(table.get(DIVERGED_COLUMN, np.nan))


def compute_geometric_means(
    table: pd.DataFrame, metric: str, by: Sequence[str] = ("task", "method"), x: str = "step"
) -> pd.DataFrame:
    """Apply `mean_curves` to log(`metric`), and exponentiate the estimate and its interval."""
    means = mean_curves(table.assign(log_value=np.log(table[metric])), "log_value", by, x)
    estimates = means.filter([*ESTIMATE_COLUMNS, DIVERGED_COLUMN])
    return means.drop(columns="std").assign(**np.exp(estimates))


def plot_curves(
    table: pd.DataFrame,
    *,
    ylabel: str,
    xlabel: str = "Environment steps",
    x: str = "step",
    hue: str = "method",
    colors: Colors | None = None,
    legend: bool = True,
    uncertainty: Uncertainty = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Draw `estimate` against `x` for each `hue`, with its interval from `ci_low` to `ci_high`.

    `uncertainty` is `band`, `bars` (markers with error bars at a few points), or `auto`: bands
    for up to `MAX_BANDS` curves. A line is dotted where `n_dropped` is positive, since it
    averages only the surviving runs, and throughout if all its runs diverged.
    """
    if uncertainty not in (choices := get_args(Uncertainty.__value__)):
        raise make_unknown_name_error("uncertainty", uncertainty, choices)
    ax = get_or_create_axes(ax)
    colors = resolve_colors(ax, table[hue].dropna().unique(), colors)
    get_rank = get_figure_options().get_rank
    series = sorted(table.groupby(hue, sort=False), key=lambda group: get_rank(group[0]))
    has_bars = uncertainty == "bars" or (uncertainty == "auto" and len(series) > MAX_BANDS)
    for index, (name, rows) in enumerate(series):
        rows, label, color = rows.sort_values(x), escape_mathtext(name), colors[str(name)]
        x_values, estimates = rows[x].to_numpy(), get_plotted_estimates(rows).to_numpy(float)
        bounds = rows[["ci_low", "ci_high"]].to_numpy(float).T
        if "n_runs" in rows:  # Identical scores narrow the band instead of leaving a gap.
            bounds = np.where(np.isnan(bounds) & (rows["n_runs"].to_numpy() > 1), estimates, bounds)
        is_partial = np.zeros(len(rows), bool)
        if DROPOUT_COLUMN in rows:
            is_partial = rows[DROPOUT_COLUMN].to_numpy() > 0
        if DIVERGED_COLUMN in rows:
            is_partial |= rows[DIVERGED_COLUMN].notna().to_numpy()
        plot_utils.plot_sample_efficiency_curve(
            x_values,
            {label: np.where(is_partial, np.nan, estimates)},
            {label: np.full_like(bounds, np.nan) if has_bars else bounds},
            colors={label: color},
            ax=ax,
            xlabel=xlabel,
            ylabel=ylabel,
            marker="o" if (~is_partial).sum() == 1 else "",
            linewidth=1.2 if has_bars else 1.5,
            **_TEXT_STYLE,
        )
        ax.collections[-1].set_linewidth(0)
        if has_bars or (uncertainty == "auto" and len(rows) == 1):  # One point has no band.
            ax.lines[-1].set(marker=get_marker(str(name), colors), markersize=3.5)
            _add_error_bars(ax, bounds, index, len(series))
        if is_partial.any():
            start = max(is_partial.argmax() - 1, 0)
            marker = "x" if len(rows) == 1 else ""
            ax.plot(x_values[start:], estimates[start:], ":", color=color, marker=marker)
    if table[x].max() >= 1000:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.spines[["left", "bottom"]].set_linewidth(0.8)
    ax.tick_params(length=3, width=0.8)
    if legend and not table.empty:
        ax.legend(fontsize="small", frameon=False)
    return ax


def _add_error_bars(ax: Axes, bounds: np.ndarray, index: int, series_count: int) -> None:
    """Mark a few points of the last line of `ax`, and draw their `bounds` [2, points].

    So that bars do not coincide, series `index` marks its own points of a long curve. On a short
    one it marks all, shifted sideways. The line is never shifted, which would suggest a lead.
    """
    line, point_count = ax.lines[-1], bounds.shape[1]
    if point_count >= 2 * max(series_count, 5):
        bar_count = min(point_count // series_count, 5 if series_count <= 6 else 3)
        fractions = (np.arange(bar_count) + (index + 1) / series_count) / bar_count
        indices, inches = np.rint(fractions * point_count).astype(int) - 1, 0.0
    else:
        indices = np.arange(point_count)[:: -1 - point_count // 7]
        inches = (index - (series_count - 1) / 2) * min(_DODGE_INCHES, 0.2 / series_count)
    x_values, estimates = np.asarray(line.get_xydata())[indices].T
    color, marker = line.get_color(), line.get_marker()
    transform = ax.transData + ScaledTranslation(inches, 0, ax.figure.dpi_scale_trans)
    ax.vlines(x_values, *bounds[:, indices], color=color, linewidth=0.8).set_transform(transform)
    markers = ax.scatter(x_values, estimates, 16, color=color, marker=marker, lw=0, zorder=2.5)
    markers.set_offset_transform(transform)
    line.set_markevery([])  # The line's own marker appears only in the legend.


def plot_profiles(
    table: pd.DataFrame,
    *,
    xlabel: str = "Normalised score τ",
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw `table`, the concatenated `performance_profile` tables with a `method` column."""
    ylabel = "Fraction of runs with score > τ"
    return plot_curves(
        table, x="threshold", xlabel=xlabel, ylabel=ylabel, colors=colors, legend=legend, ax=ax
    )
