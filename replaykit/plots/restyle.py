"""Changes the texts and colors of a figure that is already drawn."""

import textwrap
from collections.abc import Iterator

from matplotlib.axis import Axis
from matplotlib.category import StrCategoryLocator
from matplotlib.collections import Collection
from matplotlib.colors import to_hex, to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator

from replaykit.plots.colors import REQUESTED_COLORS
from replaykit.plots.options import FigureOptions
from replaykit.plots.style import escape_mathtext

_MIN_LINE_LENGTH = 14
"""Shorter lines would break common words."""
_COLOR_PROPERTIES = {
    Line2D: ("color", "markerfacecolor", "markeredgecolor"),
    Patch: ("facecolor", "edgecolor"),
    Collection: ("facecolor", "edgecolor"),
}


def get_named_ticks(axis: Axis) -> list[str]:
    """Return the tick labels of a categorical `axis`, or none if it is numeric."""
    if not isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator):
        return []
    return axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))


def set_named_ticks(axis: Axis, labels: list[str]) -> None:
    if labels != get_named_ticks(axis):
        axis.set_ticks(axis.get_majorticklocs(), labels)


def wrap_text(text: Text, max_pixels: float) -> float:
    """Break `text` into lines of at most `max_pixels`. Returns the pixels that this adds across."""
    original, is_vertical = text.get_text(), text.get_rotation() == 90

    def measure() -> tuple[float, float]:
        box = text.get_window_extent()
        return (box.height, box.width) if is_vertical else (box.width, box.height)

    if not original or "$" in original.replace(r"\$", ""):  # Mathtext cannot span lines.
        return 0
    length, thickness = measure()
    line_length = max(map(len, original.splitlines()))
    while length > max_pixels and line_length > _MIN_LINE_LENGTH:
        estimate = int(line_length * max_pixels / length) + 1
        line_length = max(_MIN_LINE_LENGTH, min(line_length - 1, estimate))
        text.set_text("\n".join(textwrap.fill(line, line_length) for line in original.splitlines()))
        length, _ = measure()
    return measure()[1] - thickness


def list_texts(figure: Figure) -> set[str]:
    """Return the titles, labels and legend entries of `figure`, without mathtext escapes."""
    texts = {text.get_text() for text in figure.findobj(Text)}
    texts.update(label for axis in _iter_unshared_axes(figure) for label in get_named_ticks(axis))
    return {text.replace(r"\$", "$").strip() for text in texts}


def apply_labels(figure: Figure, options: FigureOptions) -> None:
    """Replace the names in every text of `figure` by their labels."""
    if not options.labels:
        return
    for text in set(figure.findobj(Text)):
        text.set_text(options.relabel(text.get_text(), escape_mathtext))
    for axis in _iter_unshared_axes(figure):
        set_named_ticks(axis, [options.relabel(t, escape_mathtext) for t in get_named_ticks(axis)])


def apply_colors(figure: Figure, options: FigureOptions) -> None:
    """Recolor what a figure function drew itself in a series' color, so that it still matches."""
    new_colors: dict[str, set[str]] = {}
    for name, color in REQUESTED_COLORS.get(figure, ()) if options.colors else ():
        new_colors.setdefault(to_hex(color), set()).add(to_hex(options.get_color(name, color)))
    replacements = {
        old: new.pop()
        for old, new in new_colors.items()
        if len(new) == 1 and old not in {*new, *options.colors.values()}
    }
    for artist_type, properties in _COLOR_PROPERTIES.items() if replacements else ():
        for artist in figure.findobj(artist_type):
            for name in properties:
                old = to_rgba_array(getattr(artist, f"get_{name}")())
                if not replacements.keys().isdisjoint(map(to_hex, old)):
                    new = [to_rgba(replacements.get(to_hex(c), to_hex(c)), c[3]) for c in old]
                    artist.set(**{name: new if artist_type is Collection else new[0]})


def _iter_unshared_axes(figure: Figure) -> Iterator[Axis]:
    """Yield each x and y axis, and only one of those that share their ticks."""
    yield from {id(a.major): a for ax in figure.axes for a in (ax.xaxis, ax.yaxis)}.values()
