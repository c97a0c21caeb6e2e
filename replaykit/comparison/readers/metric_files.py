"""Reader of run directories with one file per metric, as in MLflow's file store."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from replaykit.comparison.readers.column_names import find_metrics, select_metric
from replaykit.comparison.readers.formats import parse_text, read_bytes
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import ReaderOptions, ReaderWarnings
from replaykit.core.delimited import TEXT_DTYPE, UnsupportedFileError


def find_run_directory(path: Path) -> Path | None:
    """Return the run's directory if `path` is <run>/metrics/<name>, beside <run>/meta.yaml."""
    parents = path.parents if "metrics" in path.parts else ()
    runs = (parent.parent for parent in parents if parent.name == "metrics")
    return next((run for run in runs if (run / "meta.yaml").is_file()), None)


def read_metric_files(
    directory: Path, paths: Sequence[Path], options: ReaderOptions, notes: ReaderWarnings
) -> ColumnTable:
    """Read the selected one of a run's metric `paths`, with each parameter as a column."""
    if b"lifecycle_stage: deleted" in (directory / "meta.yaml").read_bytes():
        raise UnsupportedFileError("its run was deleted")
    by_metric = {
        path.resolve().relative_to(directory.resolve() / "metrics").as_posix(): path
        for path in paths
    }
    matches = (p for name in options.metrics for p in directory.parent.glob(f"*/metrics/{name}"))
    if not find_metrics(options.metrics, by_metric) and (match := next(matches, None)):
        # Another run of the experiment has the metric, so this one ended before logging it.
        metric = "/".join(match.relative_to(directory.parent).parts[2:])
        source = str(directory / "metrics" / metric)
        table = ColumnTable.from_series(source, metric, np.zeros(1), np.full(1, np.nan), np.nan)
    else:
        metric = select_metric(options.metrics, list(by_metric), str(directory))
        table = _read_metric_file(by_metric[metric], metric, notes)
    table.default_labels = {"method": directory.parent.name, "seed": directory.name}
    for path in filter(Path.is_file, sorted(directory.glob("params/*"))):
        value = path.read_text("utf-8", "replace").strip()
        table.columns.setdefault(path.name, np.full(len(table), value, TEXT_DTYPE))
    return table


def _read_metric_file(path: Path, metric: str, notes: ReaderWarnings) -> ColumnTable:
    lines = parse_text(read_bytes(path), str(path), notes)
    if not {"1", "2", "3"} <= lines.columns.keys():
        raise UnsupportedFileError("its lines are not a time, a value and a step")
    times, values, steps = lines.parse_columns("123", ".").values()
    if not steps.any():  # The step is 0 wherever the program logged none.
        steps = np.arange(1.0, len(steps) + 1)
    return ColumnTable.from_series(str(path), metric, steps, values, times[0] / 1000)
