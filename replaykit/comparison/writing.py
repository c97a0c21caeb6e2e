"""Output of a comparison to its directory."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Template
from markupsafe import Markup

from replaykit.comparison import documents
from replaykit.comparison.figures import FIGURES
from replaykit.comparison.result import TABLE_NAMES, Comparison
from replaykit.core.tables import write_csv
from replaykit.errors import UsageError
from replaykit.plots.style import use_paper_style
from replaykit.report import html
from replaykit.report.drawing import CAPTION_SUFFIXES, Drawing, save_drawing, write_text

MANIFEST = "comparison.json"
"""It marks a directory whose `OUTPUTS` may be replaced, and are never read as logs."""
_FIGURE_SUFFIXES = ("png", "pdf", "csv", *CAPTION_SUFFIXES)
OUTPUTS = {
    *(f"{name}.csv" for name in TABLE_NAMES),
    *(f"figures/{name}.{suffix}" for name in FIGURES for suffix in _FIGURE_SUFFIXES),
    *("per_task.md", "per_task.tex", "report.html", MANIFEST),
}
_OUTPUT_NAMES = {Path(name).name for name in OUTPUTS}
_MANIFEST_KEYS = {"final_score", "scores", "normalised", "band_reps", "versions"}


def is_output_file(path: Path) -> bool:
    """Return whether a comparison wrote `path`."""
    if path.name not in _OUTPUT_NAMES:
        return False
    directory = path.parent.parent if path.parent.name == "figures" else path.parent
    return path.relative_to(directory).as_posix() in OUTPUTS and _has_manifest(directory)


def _has_manifest(directory: Path) -> bool:
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
    except OSError, ValueError, RecursionError:
        return False
    return isinstance(manifest, dict) and manifest.keys() >= _MANIFEST_KEYS


def validate_output_directory(directory: Path, inputs: Sequence[Path]) -> None:
    """Raise UsageError if writing to `directory` would replace a file that no comparison wrote."""
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"--out {directory} is a file, and must be a directory")
    input_paths, is_replaceable = {path.resolve() for path in inputs}, _has_manifest(directory)
    for path in (directory / name for name in sorted(OUTPUTS)):
        if path.resolve() in input_paths:
            raise UsageError(f"{path} is an input: choose another --out directory")
        if path.exists() and not is_replaceable:
            raise UsageError(f"{path} would be overwritten: choose another --out directory")


def write_comparison(
    comparison: Comparison, directory: Path, drawings: Mapping[str, Drawing], preamble: str = ""
) -> None:
    """Write the tables, the `drawings` and report.html, replacing an earlier comparison.

    `preamble` begins the report, and is escaped unless it is Markup.
    """
    manifest = json.dumps(comparison.settings, indent=1, ensure_ascii=False)
    write_text(directory / MANIFEST, manifest + "\n")
    for name in OUTPUTS - {MANIFEST}:  # No figure of an earlier comparison may remain.
        (directory / name).unlink(missing_ok=True)
    for name, table in comparison.get_tables().items():
        write_csv(table, directory / f"{name}.csv")
    write_text(directory / "per_task.md", documents.render_markdown(comparison))
    write_text(directory / "per_task.tex", documents.render_latex(comparison))
    images = save_figures(comparison, directory / "figures", drawings)
    write_text(directory / "report.html", render_report(comparison, images, True, preamble))


def save_figures(
    comparison: Comparison, directory: Path, drawings: Mapping[str, Drawing]
) -> dict[str, Path]:
    """Save `drawings`, and return the PNG files by title."""
    with use_paper_style(comparison.options):
        return {
            FIGURES[name][0]: save_drawing(drawing, directory, name, comparison.caption)
            for name, drawing in drawings.items()
        }


def render_report(
    comparison: Comparison, images: Mapping[str, Path], is_page: bool, preamble: str = ""
) -> Markup:
    """Return report.html, or if not `is_page` its results alone, without styles or settings."""
    template = Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    aggregates = documents.format_aggregate_cells(comparison).T
    return Markup(
        Template(template, autoescape=True, trim_blocks=True).render(
            comparison=comparison,
            aggregates=aggregates.reset_index(allow_duplicates=True),
            differences=documents.format_difference_cells(comparison),
            per_task=documents.format_per_task_cells(comparison).reset_index(allow_duplicates=True),
            table_caption=documents.format_table_caption(comparison),
            notes=comparison.format_notes(20),
            images=images,
            is_page=is_page,
            preamble=preamble,
            render_table=html.render_table,
            render_image=html.render_image,
        )
    )
