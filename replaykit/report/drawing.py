"""A drawn figure, and the files that it is saved as."""

import textwrap
from collections.abc import Collection, Iterable
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from replaykit.core.files import open_atomic
from replaykit.core.tables import write_csv
from replaykit.plots.layout import fit_layout
from replaykit.plots.options import get_figure_options
from replaykit.plots.restyle import apply_colors, apply_labels, list_texts
from replaykit.plots.style import escape_mathtext
from replaykit.report.latex import escape_latex

CAPTION_SUFFIXES = ("caption.txt", "caption.tex")
_CAPTION_CHARACTERS_PER_INCH = 17


class Drawing(NamedTuple):
    """The return value of a figure function."""

    figure: Figure
    numbers: pd.DataFrame
    """The plotted values, which are saved as a CSV file."""
    note: str = ""
    """The end of the caption, which explains the intervals and markers."""


def resolve_option_names(
    drawings: Iterable[Drawing], methods: Collection[str], tasks: Collection[str]
) -> None:
    """Match the active options' names, or raise UsageError. Call it before writing any file."""
    texts = [text for drawing in drawings for text in list_texts(drawing.figure)]
    get_figure_options().resolve_names(methods, {*tasks, *texts})


def save_drawing(drawing: Drawing, output_directory: Path, name: str, caption: str) -> Path:
    """Write <name>.png, .pdf and .csv under the active options. Returns the PNG's path.

    `caption` and the drawing's note go under the figure, or to caption files.
    """
    figure, options = drawing.figure, get_figure_options()
    write_csv(drawing.numbers, output_directory / f"{name}.csv", digits=6)
    apply_labels(figure, options)
    apply_colors(figure, options)
    # Layout dominates the cost, so compute it once for both image formats.
    figure.set_dpi(rcParams["savefig.dpi"])
    fit_layout(figure, options.width)
    if figure.get_layout_engine() and not figure.get_constrained_layout():
        figure.draw_without_rendering()
    figure.set_layout_engine(None)  # "none" leaves a placeholder, for which savefig draws twice.

    caption = f"{options.relabel(caption)}. {options.relabel(drawing.note)}".strip()
    for suffix, text in zip(CAPTION_SUFFIXES, [caption, escape_latex(caption)], strict=True):
        (path := output_directory / f"{name}.{suffix}").unlink(missing_ok=True)
        if options.caption_file:
            write_text(path, text + "\n")
    if not options.caption_file:
        lines = textwrap.wrap(caption, int(figure.get_figwidth() * _CAPTION_CHARACTERS_PER_INCH))
        figure.text(0.01, 0, escape_mathtext("\n".join(lines)), va="top", fontsize=7, color="0.3")

    bounds = figure.get_tightbbox().padded(rcParams["savefig.pad_inches"])
    if options.width:  # Exactly that wide, unless something would be cut off.
        content = bounds.padded(-rcParams["savefig.pad_inches"])
        bounds = Bbox.union([content, figure.bbox_inches])
    pdf_path, png_path = output_directory / f"{name}.pdf", output_directory / f"{name}.png"
    figure.savefig(pdf_path, bbox_inches=bounds, metadata={"CreationDate": None})
    figure.savefig(pixels := BytesIO(), format="tiff", bbox_inches=bounds)
    # A 256-color palette takes a third of the bytes. Octree quantization would erase grid lines.
    image = Image.open(pixels).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT)
    image.save(png_path, dpi=(figure.dpi, figure.dpi))
    plt.close(figure)  # A notebook would show a figure of pyplot a second time.
    return png_path


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with open_atomic(path, durable=False) as file:
        file.write(text.encode())
