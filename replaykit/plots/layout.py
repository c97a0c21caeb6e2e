"""Fits long labels and large legends into a figure's width, by wrapping them and adding height."""

from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from replaykit.plots.legends import (
    find_shared_labels,
    hides_data,
    is_inside,
    merge_legends,
    move_above_figure,
    move_below_axes,
)
from replaykit.plots.restyle import get_named_ticks, set_named_ticks, wrap_text

_MAX_TICK_LABEL_FRACTION = 0.45
"""Of the width of the panels that share the labels."""
_MAX_LABEL_INCHES, _MIN_COLUMN_INCHES = 2.2, 0.9


def fit_layout(figure: Figure, width: float | None) -> None:
    """Lay out `figure`, at `width` inches if given and if its columns remain legible."""
    if width:
        specs = filter(None, (ax.get_subplotspec() for ax in figure.axes))
        column_count = max((s.get_geometry()[1] / len(s.colspan) for s in specs), default=1)
        width = max(width, min(column_count * _MIN_COLUMN_INCHES, figure.get_figwidth()))
        figure.set_size_inches(width, figure.get_figheight())
        if figure.get_layout_engine() is None:
            figure.set_layout_engine("constrained")
    if not isinstance(engine := figure.get_layout_engine(), ConstrainedLayoutEngine):
        return
    axes = [ax for ax in figure.axes if ax.get_subplotspec() and ax.axison]
    _add_height(figure, max((_wrap_row_labels(ax, bool(width)) for ax in axes), default=0))
    for legend in list(figure.legends):
        if legend.get_texts() and (width or legend.get_window_extent().width > figure.bbox.width):
            height = legend.get_window_extent().height
            _add_height(figure, move_above_figure(figure, legend) - height)
    legends = {ax: ax.legend_ for ax in axes if ax.legend_}
    overlays = [ax for ax, legend in legends.items() if is_inside(legend, ax)]
    for ax in overlays:  # A legend that is larger than its axes would collapse the layout.
        legends[ax].set_in_layout(False)
    engine.execute(figure)
    size = tuple(figure.get_size_inches())
    to_move = [ax for ax in overlays if hides_data(legends[ax], ax, bool(width))]
    if to_move and not figure.legends and (shared := find_shared_labels(legends.values())):
        _add_height(figure, merge_legends(figure, legends, shared))
        to_move = []
    heights = [
        _count_rows(ax)
        * (
            _declutter_x_ticks(ax)
            + _wrap_titles(ax)
            + (move_below_axes(ax, legends[ax]) if ax in to_move else 0)
        )
        for ax in axes
    ]
    _add_height(figure, max(heights, default=0))
    if tuple(figure.get_size_inches()) != size or any("\n" in ax.get_ylabel() for ax in axes):
        engine.execute(figure)


def _add_height(figure: Figure, pixels: float) -> None:
    figure.set_size_inches(figure.get_figwidth(), figure.get_figheight() + pixels / figure.dpi)


def _count_rows(ax: Axes) -> float:
    """The number of such panels that fill the figure's height."""
    spec = ax.get_subplotspec()
    return spec.get_geometry()[0] / len(spec.rowspan) if spec else 1


def _wrap_row_labels(ax: Axes, is_resized: bool) -> float:
    """Wrap the names on the y axis. Returns the pixels that the figure lacks for their lines."""
    if not get_named_ticks(ax.yaxis) or not (labels := ax.get_yticklabels()):
        return 0
    spec, siblings = ax.get_subplotspec(), ax.get_shared_y_axes().get_siblings(ax)
    column_count = spec.get_geometry()[1] / len(spec.colspan) if spec else 1
    panel_width = ax.figure.bbox.width * min(1, len(siblings) / column_count)
    max_pixels = min(_MAX_TICK_LABEL_FRACTION * panel_width, _MAX_LABEL_INCHES * ax.figure.dpi)
    if sum([wrap_text(label, max_pixels) for label in labels]) == 0 and not is_resized:
        return 0
    heights = [label.get_window_extent().height for label in labels]
    row_height = max(map(sum, pairwise(heights)), default=2 * heights[0]) / 2
    rows_height = 1.15 * len(labels) * row_height
    if len(labels) == len(get_named_ticks(ax.yaxis)):
        set_named_ticks(ax.yaxis, [label.get_text() for label in labels])
    margins = 0.75 * ax.figure.dpi  # For the title and the x axis.
    return max(0, (rows_height + margins) * _count_rows(ax) - ax.figure.bbox.height)


def _wrap_titles(ax: Axes) -> float:
    """Wrap the title and the axis labels. Returns the pixels of height that this adds."""
    wrap_text(ax.yaxis.label, ax.bbox.height + 0.3 * ax.figure.dpi)
    max_width = ax.bbox.width + 0.1 * ax.figure.dpi
    return wrap_text(ax.title, max_width) + wrap_text(ax.xaxis.label, max_width)


def _declutter_x_ticks(ax: Axes) -> float:
    """Thin numbers or rotate names that overlap. Returns the pixels of height that this adds."""
    for bin_count in (4, 3, 2, 1):
        boxes = [t.get_window_extent() for t in ax.get_xticklabels() if not t.get_rotation()]
        if not any(left.padded(2).overlaps(right) for left, right in pairwise(boxes)):
            return 0
        if get_named_ticks(ax.xaxis):
            ax.tick_params(axis="x", labelrotation=90)
            return max(box.width - box.height for box in boxes)
        locator = ax.xaxis.get_major_locator()
        if isinstance(locator, MaxNLocator):
            locator.set_params(nbins=bin_count)
    return 0
