"""`plot`: figures and verdicts from CSV files alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from replaykit.api.study_loader import is_study_file, load_study
from replaykit.core import registry
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.plots.options import Assignments, FigureOptions
from replaykit.ranking.leaderboard_output import (
    SUITE_ANALYSIS,
    format_page_section,
    is_suite_results,
)
from replaykit.ranking.suite import list_suite_names
from replaykit.report.analysis import Analysis, Report
from replaykit.report.default import create_default_analysis
from replaykit.report.printing import print_report
from replaykit.report.replay_figure import add_replay_figures
from replaykit.report.results import Results
from replaykit.report.summary import PUBLISHED_SCALES, write_summary

SHIPPED_RESULTS = registry.DATA_ROOT / "results"


class _Target(NamedTuple):
    study: str
    analysis: Analysis | None
    figure: str | None


class ReportList(list[Report]):
    """Reports that a notebook displays one after another."""

    def _repr_html_(self) -> str:
        return "\n".join(report._repr_html_() for report in self)


def plot(
    target: str | Path | None = None,
    *,
    scale: str | None = None,
    results: str | Path | None = None,
    out: str | Path | None = None,
    width: float | None = None,
    labels: Assignments = None,
    colors: Assignments = None,
    order: Sequence[str] | None = None,
    caption_file: bool = False,
    quiet: bool = False,
) -> list[Report]:
    """Redraw a figure, a study, or every built-in study that has results, without training.

    `results` defaults to ./results, and then to the results that ship with replaykit. `scale`
    defaults to the largest there. A protocol changed with --set is drawn only if `scale` is its
    directory's name, or `results` or `target` is its path. Figures are written beside the CSVs,
    or to `out`/results/<study>/<scale>. With no `target` or `scale`, all `desk` and `paper`
    results are drawn, and results/README.md lists their verdicts, unless the figures are written
    beside other `results`.

    For a paper, `width` is in inches, `labels` renames methods, tasks and axes, `colors` maps
    methods to colors, the methods in `order` come first, and `caption_file` moves each footer
    to a file.
    """
    options = FigureOptions(width, labels, colors, order, caption_file)
    if scale is not None and scale.partition("-")[0] not in registry.SCALES:
        raise make_unknown_name_error("scale", scale, registry.SCALES)
    console, plots_all = Console(quiet=quiet, highlight=False), not (target or scale)
    if target and not results and (study := _read_study_name(Path(target))):
        target, results = study, target
    elif results and not target:
        target = _read_study_name(Path(results))
    if options.has_names and not target:
        raise UsageError("--label, --color and --order need a study or a figure to apply to")
    roots = [Path("results"), SHIPPED_RESULTS]
    if results:
        roots = [Path(results), Path(results, "results")]
    scales = [scale, *PUBLISHED_SCALES] if plots_all else [scale]
    reports = ReportList()
    for name in [target] if target else registry.list_study_names() + list_suite_names():
        resolved = _resolve_target(name, roots)
        directories = dict.fromkeys(_find_results(resolved.study, s, roots) for s in scales)
        for directory in filter(None, directories):
            output_directory = directory
            if out or (not results and directory.is_relative_to(SHIPPED_RESULTS)):
                scale_name = directory.resolve().name
                output_directory = Path(out or ".", "results", resolved.study, scale_name)
            reports.append(_write_report(resolved, Results(directory), output_directory, options))
            if not console.is_jupyter:  # A notebook displays the returned reports.
                print_report(reports[-1], console)
    if not reports and (results or not plots_all):
        requested = f"{scale or ''} results for {target or 'any study'}".strip()
        hint = "`replaykit reproduce` makes them"
        study = resolved.study if target else None
        if paths := _list_changed_protocols(study, roots if results else roots[:1]):
            names = [f"--scale {path.name}" if target else f"--results {path}" for path in paths]
            hint = f"for a changed protocol, pass {' or '.join(names)}"
        raise UsageError(f"{roots[0]}/ has no {requested}: {hint}")
    if plots_all and (out or not results):
        sections = [format_page_section(r) for r in reports if is_suite_results(r.results)]
        write_summary(reports, Path(out or ".", "results"), console, sections)
    return reports


def _write_report(
    target: _Target, results: Results, output_directory: Path, options: FigureOptions
) -> Report:
    if is_suite_results(results):
        return SUITE_ANALYSIS.write(results, output_directory, options=options)
    analysis = target.analysis or create_default_analysis(results)
    if not target.figure:
        analysis = add_replay_figures(analysis, results)
    report = analysis.write(results, output_directory, target.figure, options)
    if target.figure and target.figure in report.skipped_figures:
        reason = report.skipped_figures[target.figure]
        raise UsageError(f"{reason}: `replaykit reproduce {target.figure}` trains what it needs")
    return report


def _resolve_target(target: str | Path, roots: list[Path]) -> _Target:
    """Resolve a study file, or a study or figure name. Built-in study files are not imported."""
    if is_study_file(target):
        study, analysis, _ = load_study(target)
        return _Target(study.name, analysis, None)
    if target not in registry.list_study_names() and (
        target in (*list_suite_names(), _read_study_name(roots[0]), roots[0].resolve().name)
        or any((root / target).is_dir() for root in roots)
    ):
        return _Target(str(target), None, None)
    name, figure = registry.resolve_target(str(target))
    return _Target(name, registry.load_built_in_analysis(name), figure)


def _read_study_name(directory: Path) -> str | None:
    """Return the study whose results at one scale are in `directory`, if there is one."""
    results = Results(directory)
    for experiment in results.list_experiments():
        metadata = results.load_metadata(experiment)
        # Each scale's directory looks like a named experiment of the study's directory.
        if not (metadata.get("scale") and experiment.partition("-")[0] == metadata["scale"]):
            return metadata.get("study")
    return None


def _find_results(study: str, scale: str | None, roots: list[Path]) -> Path | None:
    """Find the results under `roots`: directories of all studies, of `study`, or of one scale."""
    for root in roots:
        if scale is None and _read_study_name(root) == study:
            return root
        for name in [scale] if scale else reversed(registry.SCALES):
            candidates = [root / study / name]
            candidates += [
                p for p in (root / name, root) if p.resolve().parts[-2:] == (study, name)
            ]
            for directory in candidates:
                if Results(directory).list_experiments():
                    return directory
    return None


def _list_changed_protocols(study: str | None, roots: list[Path]) -> list[Path]:
    """List those of `study`, or of any, in `roots`: directories of all studies or of one."""
    patterns = [f"{parent}{scale}-*/" for parent in ("", "*/") for scale in registry.SCALES]
    paths = {path for root in roots for pattern in patterns for path in root.glob(pattern)}
    studies = {path: _read_study_name(path) for path in sorted(paths)}
    return [path for path, name in studies.items() if name and study in (None, name)]
