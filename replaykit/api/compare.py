"""`compare`: statistics, figures and tables from the logs of any library."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from replaykit.comparison import comparability, tasks
from replaykit.comparison.experiments import read_experiments
from replaykit.comparison.figures import draw_figures
from replaykit.comparison.final_score import FinalRule
from replaykit.comparison.normalization import Normalization
from replaykit.comparison.notebook import NotebookComparison
from replaykit.comparison.pipeline import ComparisonOptions, compare_runs
from replaykit.comparison.printing import print_comparison
from replaykit.comparison.readers.labels import assemble_runs
from replaykit.comparison.readers.nested import read_structure
from replaykit.comparison.readers.run_extraction import extract_runs
from replaykit.comparison.readers.sources import find_files, read_files
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ROLES, LoggedRun, ReaderOptions, ReaderWarnings
from replaykit.comparison.result import Comparison
from replaykit.comparison.writing import is_output_file, validate_output_directory, write_comparison
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.plots.options import Assignments, FigureOptions

type Source = str | Path | pd.DataFrame | Mapping[str, Any]
type Names = str | Sequence[str] | None


def compare(
    *sources: Source | Iterable[Source],
    out: str | Path | None = None,
    metric: Names = None,
    step: str | None = None,
    step_scale: Names = None,
    final: str | None = None,
    unequal_lengths: bool = False,
    unscored: str | None = None,
    normalize: Normalization = "none",
    baseline: str | None = None,
    paired: bool | None = None,
    pattern: Names = None,
    method: Names = None,
    task: Names = None,
    shared_tasks: bool = False,
    merge_tasks: Names = None,
    method_column: Names = None,
    task_column: Names = None,
    seed_column: Names = None,
    ignore_column: Names = None,
    wide: str | None = None,
    axes: Names = None,
    decimal: str | None = None,
    restarts: str = "stop",
    reps: int = 50_000,
    seed: int = 0,
    figures: bool = True,
    width: float | None = None,
    labels: Assignments = None,
    colors: Assignments = None,
    order: Names = None,
    caption_file: bool = False,
    quiet: bool = False,
) -> Comparison:
    """Compare the methods in `sources`: files, directories, DataFrames or mappings of scores.

    Each keyword is the flag of the same name; `labels` and `colors` are mappings of what `--label`
    and `--color` give. Nothing is written unless `out` names a directory.
    """
    label_columns = map(_list_names, (method_column, task_column, seed_column))
    reader_options = ReaderOptions(
        metrics=_list_names(metric),
        step=step,
        label_columns=dict(zip(ROLES, label_columns, strict=True)),
        ignored_columns=_list_names(ignore_column),
        patterns=_list_names(pattern),
        wide=wide,
        axes=[name.strip() for names in _list_names(axes) for name in names.split(",")],
        decimal=decimal,
        restarts=restarts,
    )
    options = ComparisonOptions(
        rule=None if final is None else FinalRule.parse(final),
        unequal_lengths=unequal_lengths,
        normalize=normalize,
        decimal=decimal,
        shared_tasks=shared_tasks,
        unscored=unscored,
        baseline=baseline,
        paired=paired,
        reps=reps,
        seed=seed,
        figure_options=FigureOptions(width, labels, colors, order or method, caption_file),
    )
    step_scales = comparability.parse_step_scales(_list_names(step_scale))
    inputs: list[Any] = []
    for source in sources:
        inputs += [source] if isinstance(source, str | Path | pd.DataFrame | Mapping) else source
    paths = [Path(x).expanduser() for x in inputs if isinstance(x, str | Path)]
    has_bounds_file = not isinstance(normalize, Mapping) and Path(normalize).is_file()
    bounds_paths = [Path(str(normalize))] if has_bounds_file else []
    if out is not None:
        out = Path(out).expanduser()
        validate_output_directory(out, paths + bounds_paths)

    notes = ReaderWarnings()
    files = [
        path
        for path in find_files(paths)
        if not any(path.resolve() == bounds.resolve() for bounds in bounds_paths)
        and (not is_output_file(path) or path in paths)
    ]
    objects = [x for x in inputs if not isinstance(x, str | Path)]
    runs = _select_methods(_read_runs(files, objects, reader_options, notes), _list_names(method))
    tasks.merge_tasks(runs, _list_names(merge_tasks), notes)
    tasks.unify_task_names(runs, notes)
    runs = tasks.select_tasks(runs, _list_names(task))
    comparability.require_same_settings(runs)
    comparability.require_same_metric(runs, len(reader_options.metrics) > 1, notes)
    comparability.unify_step_units(runs, step_scales)
    comparison = compare_runs(runs, options, notes)
    comparison.settings.update(
        inputs=sorted(str(x) if isinstance(x, str | Path) else type(x).__name__ for x in inputs),
        **{name: value for name, value in vars(reader_options).items() if name != "label_columns"},
        **{f"{role}_column": names for role, names in reader_options.label_columns.items()},
        method=_list_names(method),
        task=_list_names(task),
        shared_tasks=shared_tasks,
        merge_tasks=_list_names(merge_tasks),
        step_scale=_list_names(step_scale),
        unequal_lengths=unequal_lengths,
        paired=paired,
        versions=[f"{name} {version(name)}" for name in ("replaykit", "numpy", "pandas")],
    )
    # Labels are checked against the figures' texts, before anything is printed or written.
    needs_drawings = out is not None or bool(labels or colors or order)
    drawings = draw_figures(comparison, figures and needs_drawings)
    console = Console(quiet=quiet, highlight=False)
    if not console.is_jupyter:  # A notebook displays the returned comparison.
        print_comparison(comparison, console)
    if out is not None:
        write_comparison(comparison, Path(out), drawings)
        console.out(f"Report: {Path(out, 'report.html')}")
    return NotebookComparison(**vars(comparison), with_figures=figures)


def _list_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _read_runs(
    files: list[Path], objects: list[Any], options: ReaderOptions, notes: ReaderWarnings
) -> list[LoggedRun]:
    experiment_runs, files = read_experiments(files, options, notes)
    segments = read_files(files, options, notes)
    for data in objects:
        if isinstance(data, pd.DataFrame):
            tables = [ColumnTable.from_frame("the DataFrame", data)]
        elif isinstance(data, Mapping):
            tables = read_structure(data, "the mapping", (), options, notes)
        else:
            raise UsageError(f"give paths, DataFrames or mappings, and not {type(data).__name__}")
        segments += [run for table in tables for run in extract_runs(table, {}, options, notes)]
    logged_runs = assemble_runs(segments, options, notes)
    logged_methods = {run.method for run in logged_runs}
    for run in experiment_runs:
        run.method += " (replaykit)" if run.method in logged_methods else ""
    if not experiment_runs and not logged_runs:
        raise UsageError(f"no runs were found{_format_skip_reasons(notes)}")
    return experiment_runs + logged_runs


def _format_skip_reasons(notes: ReaderWarnings) -> str:
    """Name a file for each of three reasons, starting with files that were opened."""
    examples = {reason: file for file, reason in notes.skipped_files.items()}
    reasons = sorted(examples, key=lambda reason: reason.startswith("it is not"))[:3]
    return "".join(f"; {examples[reason]} was skipped: {reason}" for reason in reasons)


def _select_methods(runs: list[LoggedRun], requested: list[str]) -> list[LoggedRun]:
    methods = {run.method for run in runs}
    for name in requested:
        if name not in methods:
            raise make_unknown_name_error("method", name, methods)
    return [run for run in runs if not requested or run.method in requested]
