"""Categorical plots: intervals and bars of `estimate`, `ci_low` and `ci_high`, and box plots."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from replaykit.plots.colors import Colors, resolve_colors
from replaykit.plots.style import PUBLISHED_MARKER_STYLE, escape_mathtext, get_or_create_axes


def plot_intervals(
    table: pd.DataFrame,
    *,
    xlabel: str,
    y: str = "method",
    hue: str = "method",
    colors: Colors | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each row of `table` as a horizontal bar over its interval, with a tick at `estimate`.

    This reimplements rliable's interval plot, which has no `ax` parameter.
    """
    ax = get_or_create_axes(ax)
    colors = resolve_colors(ax, table[hue], colors)
    positions = np.arange(len(table))
    bar_colors = [colors[str(name)] for name in table[hue]]
    low, high = (table[bound].fillna(table["estimate"]) for bound in ("ci_low", "ci_high"))
    ax.use_sticky_edges = False
    ax.barh(positions, high - low, 0.6, low, color=bar_colors, alpha=0.75, linewidth=0)
    # The tick overhangs its bar, so that it is visible on a dark color.
    ax.vlines(table["estimate"], positions - 0.38, positions + 0.38, color="black", linewidth=1.2)
    ax.set_yticks(positions, [escape_mathtext(name) for name in table[y]])
    ax.set(xlabel=xlabel, ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.grid(axis="x", alpha=0.25)
    return ax


def plot_bars(
    table: pd.DataFrame,
    *,
    x: str,
    xlabel: str,
    ylabel: str,
    hue: str = "method",
    colors: Colors | None = None,
    published_label: str = "published",
    ax: Axes | None = None,
) -> Axes:
    """Draw bars with error bars, grouped by `x`, and markers for any `published` column."""
    ax = get_or_create_axes(ax)
    groups, hues = list(table[x].unique()), list(table[hue].unique())
    colors = resolve_colors(ax, hues, colors)
    width = 0.8 if x == hue else 0.8 / len(hues)
    offset = 0 if x == hue else width * (table[hue].map(hues.index) - (len(hues) - 1) / 2)
    table = table.assign(position=table[x].map(groups.index) + offset)
    for name, rows in table.groupby(hue, sort=False):
        label = None if x == hue else escape_mathtext(name)
        ax.bar(rows["position"], rows["estimate"], width, color=colors[str(name)], label=label)
        # A bar of height zero would otherwise be invisible.
        edges = rows["position"] - width / 2, rows["position"] + width / 2
        ax.hlines(rows["estimate"], *edges, color=colors[str(name)], clip_on=False, zorder=2.6)
    ax.vlines(table["position"], table["ci_low"], table["ci_high"], color="0.25", linewidth=0.8)
    if "published" in table and table["published"].notna().any():
        ax.scatter(
            table["position"], table["published"], label=published_label, **PUBLISHED_MARKER_STYLE
        )
    ax.set_xticks(range(len(groups)), [escape_mathtext(group) for group in groups])
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.grid(axis="y", alpha=0.25)
    return ax


def plot_boxes(
    table: pd.DataFrame,
    *,
    x: str,
    y: str,
    colors: Colors | None = None,
    whiskers: float | tuple[float, float] = 1.5,
    width: float = 0.8,
    linewidth: float = 1.5,
    ax: Axes | None = None,
) -> Axes:
    """Draw an unfilled box plot of `y` for each value of `x`, at 0, 1, ... in order of appearance.

    `whiskers` is a multiple of the interquartile range, or a pair of percentiles.
    """
    ax = get_or_create_axes(ax)
    names = list(table[x].unique())
    colors = resolve_colors(ax, names, colors)
    for position, name in enumerate(names):
        style = {"color": colors[str(name)], "linewidth": linewidth}
        ax.boxplot(
            table.loc[table[x] == name, y].dropna(),
            positions=[position],
            widths=width,
            whis=whiskers,
            boxprops=style,
            whiskerprops=style,
            capprops=style,
            medianprops=style,
            flierprops={"markeredgecolor": colors[str(name)]},
            manage_ticks=False,
        )
    ax.set_xticks(range(len(names)), [escape_mathtext(name) for name in names])
    ax.set_xlim(-0.5, len(names) - 0.5)
    return ax
