"""Moves a legend off the data that it hides, and wraps its entries into columns."""

from collections.abc import Collection, Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.transforms import ScaledTranslation

from replaykit.plots.restyle import wrap_text

_LEGEND_COLUMN_INCHES = 2.0
_MAX_OVERLAID_ENTRIES = 4
"""At a figure's own width, a legend this short may cover part of a curve."""


def is_inside(legend: Legend, ax: Axes) -> bool:
    return bool(legend.get_texts()) and legend.get_bbox_to_anchor().bounds == ax.bbox.bounds


def hides_data(legend: Legend, ax: Axes, is_strict: bool) -> bool:
    box = legend.get_window_extent()
    if box.width > ax.bbox.width or box.height > ax.bbox.height:
        return True
    if not is_strict and len(legend.get_texts()) <= _MAX_OVERLAID_ENTRIES:
        return False
    paths = (line.get_transform().transform_path(line.get_path()) for line in ax.lines)
    return any(path.intersects_bbox(box, filled=False) for path in paths)


def _count_legend_columns(legend: Legend, max_pixels: float) -> int:
    """Wrap the entries of `legend`, and return how many columns of them fit in `max_pixels`."""
    texts = legend.get_texts()
    handle_width = 3.2 * texts[0].get_window_extent().height
    column_count = 1  # Many entries wrap sooner, so that they stand side by side.
    if len(texts) > _MAX_OVERLAID_ENTRIES:
        column_count = max(1, round(max_pixels / legend.figure.dpi / _LEGEND_COLUMN_INCHES))
    for text in texts:
        wrap_text(text, max_pixels / column_count - handle_width)
    column_width = handle_width + max(text.get_window_extent().width for text in texts)
    row_count = -(-len(texts) // max(1, int(max_pixels / column_width)))
    return -(-len(texts) // row_count)


def _copy_legend(legend: Legend, max_pixels: float) -> dict[str, Any]:
    """Remove `legend`, and return the arguments of an equal one that is `max_pixels` wide."""
    arguments = {
        "ncols": _count_legend_columns(legend, max_pixels),
        "handles": legend.legend_handles,
        "labels": [text.get_text() for text in legend.get_texts()],
        "title": legend.get_title().get_text(),
        "fontsize": legend.get_texts()[0].get_fontsize(),
    }
    legend.remove()
    return arguments | {"handlelength": 1.6, "handletextpad": 0.5, "columnspacing": 1}


def move_above_figure(figure: Figure, legend: Legend) -> float:
    """Returns the height of the new legend in pixels."""
    arguments = _copy_legend(legend, 0.95 * figure.bbox.width)
    return figure.legend(loc="outside upper center", **arguments).get_window_extent().height


def find_shared_labels(legends: Collection[Legend]) -> list[str]:
    """Return each entry's common label, if `legends` differ only by suffixes such as run counts."""
    labels = [[text.get_text() for text in legend.get_texts()] for legend in legends]
    if len(set(map(len, labels))) > 1:
        return []
    shared = [min(variants, key=len) for variants in zip(*labels, strict=True)]
    pairs = (pair for entries in labels for pair in zip(entries, shared, strict=True))
    is_shared = all(label == common or label.startswith(f"{common} (") for label, common in pairs)
    colors = {tuple(str(line.get_color()) for line in legend.get_lines()) for legend in legends}
    return shared if is_shared and len(colors) == 1 else []


def merge_legends(figure: Figure, legends: Mapping[Axes, Legend], shared: list[str]) -> float:
    """Put the `shared` labels above `figure`, and leave each panel those that it alone has.

    Returns the height of the new legend in pixels.
    """
    for ax, legend in legends.items():
        entries = zip(legend.legend_handles, legend.get_texts(), shared, strict=True)
        panel_handles = {
            text.get_text(): h for h, text, common in entries if h and text.get_text() != common
        }
        handles = list(filter(None, legend.legend_handles))
        size = legend.get_texts()[0].get_fontsize()
        title = legend.get_title().get_text()
        legend.remove()
        if panel_handles:
            panel_legend = ax.legend(panel_handles.values(), list(panel_handles), fontsize=size)
            panel_legend.set_in_layout(False)
            _count_legend_columns(panel_legend, 0.9 * ax.bbox.width)
    return move_above_figure(figure, figure.legend(handles, shared, fontsize=size, title=title))


def move_below_axes(ax: Axes, legend: Legend) -> float:
    """Returns the height of the new legend in pixels."""
    arguments = _copy_legend(legend, ax.bbox.width)
    inches = (ax.xaxis.label.get_window_extent().y0 - ax.bbox.y0) / ax.figure.dpi
    transform = ax.transAxes + ScaledTranslation(0, inches, ax.figure.dpi_scale_trans)
    legend = ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=transform, **arguments
    )
    return legend.get_window_extent().height
