"""Heat maps of histograms over environment steps."""

from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

COLOR_COUNT = 21
"""Odd, so that a diverging scale has a neutral color, and few enough for a PNG's palette."""


class ColorScale(NamedTuple):
    """A logarithmic scale from the first to the last of `ticks`, which map values to labels."""

    label: str
    colormap: str
    ticks: dict[float, str]

    def create_mappable(self) -> ScalarMappable:
        norm = LogNorm(min(self.ticks), max(self.ticks))
        return ScalarMappable(norm, mpl.colormaps[self.colormap].resampled(COLOR_COUNT))


def plot_heat_map(
    values: np.ndarray, width: float, height: float, scale: ColorScale, ax: Axes
) -> None:
    """Draw `values` [x, y] from the origin, in cells of `width` × `height`. Zero is white."""
    # An image is saved several times faster than a mesh of as many polygons.
    pixels = scale.create_mappable().to_rgba(
        np.ma.masked_where(~(values > 0), values).T, bytes=True
    )
    extent = (0, width * values.shape[0], 0, height * values.shape[1])
    ax.imshow(pixels, origin="lower", extent=extent, aspect="auto", interpolation="nearest")


def add_color_bars(figure: Figure, scales: list[ColorScale], ax: Axes) -> None:
    """Replace `ax` by one horizontal color bar for each of `scales`."""
    ax.set_axis_off()
    for index, scale in enumerate(scales):
        bar_ax = ax.inset_axes(((index + 0.2) / len(scales), 0, 0.6 / len(scales), 1))
        bar = figure.colorbar(scale.create_mappable(), bar_ax, orientation="horizontal")
        bar.set_ticks(list(scale.ticks), labels=list(scale.ticks.values()), fontsize="small")
        bar.set_label(scale.label, fontsize="small", labelpad=2)
        bar.minorticks_off()
        bar_ax.tick_params(length=2, width=0.6, pad=1.5)
        bar_ax.spines["outline"].set_visible(False)
