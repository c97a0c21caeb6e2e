"""Text escaping, rcParams and layout that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import matplotlib.style
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from replaykit.plots.options import FigureOptions, get_figure_options

_PRINT_FONT_SCALE = 0.82
"""Gives labels of 8 points and ticks of 7, for a figure that is printed at its own width."""
PUBLISHED_MARKER_STYLE: dict[str, Any] = {
    "marker": "D",
    "s": 22,
    "facecolor": "white",
    "edgecolor": "black",
    "zorder": 3,
}


def escape_mathtext(text: Any) -> str:
    """Escape `$` in `text`, and a leading `_`, which would exclude it from a legend."""
    text = str(text).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


@contextmanager
def use_paper_style(options: FigureOptions | None = None) -> Iterator[None]:
    """Apply `options`, and the rcParams of replaykit's figures in place of the caller's."""
    options = options or FigureOptions()
    style: Any = sns.axes_style("ticks")
    style |= sns.plotting_context("paper", font_scale=_PRINT_FONT_SCALE if options.width else 1)
    style |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    style |= {"font.family": ["DejaVu Sans"], "pdf.fonttype": 42}
    style |= {"savefig.dpi": 300 if options.width else 150}
    was_interactive = mpl.is_interactive()
    try:
        with matplotlib.style.context(["default", style]), options.activate():
            try:
                yield
            finally:
                was_interactive = mpl.is_interactive()
    finally:  # A notebook's backend turns this on when it loads, which may be inside the context.
        mpl.interactive(was_interactive)


def panels(
    count: int, columns: int = 3, size: tuple[float, float] = (3.4, 2.7), **subplot_options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure of `count` axes of about `size` inches each, not registered with pyplot.

    Under `--width` the axes shrink to half their width at most, and then take fewer `columns`.
    """
    columns = min(columns, count)
    if width := get_figure_options().width:
        columns = max(1, min(columns, int(2 * width / size[0])))
        size = width / columns, size[1] * min(1, max(0.7, width / columns / size[0]))
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **subplot_options).flat)
    for unused_ax in axes[count:]:
        unused_ax.remove()
    return figure, axes[:count]


def add_figure_legend(figure: Figure, ax: Axes | None = None, columns: int = 5) -> None:
    """Add the legend entries of `ax`, by default the first axes, above `figure`."""
    handles, labels = (ax or figure.axes[0]).get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if it is None."""
    return ax or plt.subplots(figsize=(4.5, 3.2), layout="constrained")[1]
