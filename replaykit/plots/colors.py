"""Colors and markers of the series in a figure."""

import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

from replaykit.plots.options import get_figure_options

type Colors = Mapping[str, str]

# Found by maximizing the minimum pairwise Oklab distance under normal vision, protanopia,
# deuteranopia and tritanopia: first for seven colors, then for the rest. Black and gray
# are left for controls and published values.
PALETTE = ["#0072b2", "#eeaa00", "#cc4444", "#00ddaa", "#440088", "#aa99ff", "#661100"]
PALETTE += ["#00aabb", "#999900", "#990044", "#664477", "#cc8877"]
_HASHED_COLOR_COUNT = 4
"""Up to this many methods get only the first colors, whose hues differ most."""
MARKERS = "os^DvPX<>p*h"
REQUESTED_COLORS = WeakKeyDictionary[Figure | None, set[tuple[str, str]]]()
"""The series names and colors that each figure passed to the plot functions."""
_MIN_RGB_DISTANCE = 0.45
_NUMBERED_NAME = re.compile(r"(.*=|)(-?\d+\.?\d*(?:e[-+]?\d+)?)(,.*|)")


def assign_method_colors(methods: Iterable[str] = (), fixed: Sequence[str] = ()) -> dict[str, str]:
    """Map each of `methods` and `fixed` to a color that is stable across figures.

    The `fixed` methods take the palette in order. The others are hashed by name, and a collision
    moves the alphabetically later method to the next unused color. Three or more `methods` that
    differ only in one number, such as `SAC, n_step=3`, get `assign_ordered_colors` instead.
    """
    names, options = sorted(set(methods) - set(fixed)), get_figure_options()
    if not fixed and (levels := _sort_numbered_names(names)):
        return assign_ordered_colors(levels)
    colors = {name: PALETTE[i % len(PALETTE)] for i, name in enumerate(fixed)}
    reserved = [  # These would be mistaken for a color that the user chose.
        color
        for color in PALETTE
        for chosen in options.colors.values()
        if math.dist(to_rgb(color), to_rgb(chosen)) < _MIN_RGB_DISTANCE
    ]
    for name in names:
        start = zlib.crc32(name.encode()) % _HASHED_COLOR_COUNT
        candidates = PALETTE[start:_HASHED_COLOR_COUNT] + PALETTE
        used = list(colors.values())
        color = min(candidates, key=lambda color: (used.count(color), color in reserved))
        colors[name] = options.get_color(name, color)
    return {name: options.get_color(name, color) for name, color in colors.items()}


def assign_ordered_colors(levels: Iterable[Any], colormap: str = "viridis") -> dict[str, str]:
    """Map `str(level)` to colors that go from light to dark in the order of `levels`."""
    names = list(dict.fromkeys(map(str, levels)))
    # The top of the colormap is too pale for a line on white.
    samples = mpl.colormaps[colormap](np.linspace(0.85, 0, len(names)))
    get_color = get_figure_options().get_color
    return {name: get_color(name, to_hex(rgba)) for name, rgba in zip(names, samples, strict=True)}


def resolve_colors(ax: Axes, series: Iterable[Any], colors: Colors | None) -> Colors:
    """Return the colors of `series` on `ax`: the user's choice, else `colors`, else the default."""
    names, options = list(dict.fromkeys(map(str, series))), get_figure_options()
    colors = colors or assign_method_colors(names)
    requested = REQUESTED_COLORS.setdefault(ax.get_figure(root=True), set())
    requested.update((name, to_hex(colors[name])) for name in names)
    return {**colors, **{name: options.get_color(name, colors[name]) for name in names}}


def get_marker(name: str, colors: Colors) -> str:
    """Return the marker of the series `name`, which identifies it in grayscale too."""
    color = colors[name]
    sequence = PALETTE if color in PALETTE else list(dict.fromkeys(colors.values()))
    return MARKERS[sequence.index(color) % len(MARKERS)]


def _sort_numbered_names(names: list[str]) -> list[str] | None:
    """Return `names` sorted by their number, if that is all they differ in."""
    matches = [match for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    if len(names) < 3 or len(matches) < len(names) or len({m.group(1, 3) for m in matches}) > 1:
        return None
    return [match[0] for match in sorted(matches, key=lambda match: float(match[2]))]
