"""Plots of tidy tables. Each draws on `ax` if given one, and none changes the global style."""

from replaykit.plots.axis_names import format_axis_name
from replaykit.plots.colors import Colors, assign_method_colors, assign_ordered_colors
from replaykit.plots.curves import compute_geometric_means, mean_curves, plot_curves, plot_profiles
from replaykit.plots.intervals import plot_bars, plot_boxes, plot_intervals
from replaykit.plots.style import add_figure_legend, escape_mathtext, panels

__all__ = [
    "Colors",
    "add_figure_legend",
    "assign_method_colors",
    "assign_ordered_colors",
    "compute_geometric_means",
    "escape_mathtext",
    "format_axis_name",
    "mean_curves",
    "panels",
    "plot_bars",
    "plot_boxes",
    "plot_curves",
    "plot_intervals",
    "plot_profiles",
]
