"""Extraction of the runs in one table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from replaykit.comparison.readers.column_names import find_conventional, is_setting_name
from replaykit.comparison.readers.columns import ColumnMapping, map_columns
from replaykit.comparison.readers.run_merge import is_restart, join_segments
from replaykit.comparison.readers.table import ColumnTable
from replaykit.comparison.readers.types import (
    ROLES,
    LoggedRun,
    ReaderOptions,
    ReaderWarnings,
    format_names,
)
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import UsageError


def extract_runs(
    table: ColumnTable,
    path_labels: Mapping[str, str],
    options: ReaderOptions,
    notes: ReaderWarnings,
) -> list[LoggedRun]:
    """Return a run for each score column and each combination of labels in `table`."""
    mapping = map_columns(table, options, notes)
    table, step = mapping.table, mapping.step
    if not len(table):
        raise UnsupportedFileError("it has no rows of runs")
    names = [column.name for column in mapping.scores] + ([step] if step else [])
    numbers = table.parse_columns(names, options.decimal)
    steps = numbers[step] if step else np.full(len(table), np.nan)

    runs = []
    for row_labels, rows in _group_rows(mapping, path_labels):
        settings = table.get_constants(mapping.others, rows)
        for column in mapping.scores:
            labels = table.default_labels | _join_labels(row_labels, column.labels)
            method, task, seed = (labels.get(role, "") for role in ROLES)
            points = steps[rows], numbers[column.name][rows]
            run = LoggedRun(method, task, seed, *points, column.metric, step or "", (table.source,))
            run.start_time, run.settings = table.start_time, settings
            if step:
                runs += _extract_curves(run, rows, mapping, options, notes)
            else:
                runs += _extract_final_scores(run, rows, mapping)
    return runs


def _group_rows(
    mapping: ColumnMapping, path_labels: Mapping[str, str]
) -> Iterator[tuple[dict[str, str], np.ndarray]]:
    """Yield each combination of labels with the indices of its rows."""
    table, labels = mapping.table, {}
    for role, (first, *settings) in mapping.labels.items():
        names = table.get_labels(first)
        if len(empty_rows := np.flatnonzero(names == "")):
            raise UsageError(f"{table.locate_row(empty_rows[0])}: the {first} cell is empty")
        for setting in settings:
            names = names + f", {setting}=" + table.get_labels(setting)
        # The path overrides a column, unless that would pool rows that the column separates.
        if role not in path_labels or (names != names[0]).any():
            labels[role] = names
    groups = [np.arange(len(table))]
    if any((names != names[0]).any() for names in labels.values()):
        groups = list(pd.DataFrame(labels, dtype=object).groupby(list(labels)).indices.values())
    for rows in groups:
        yield _join_labels(path_labels, {role: x[rows[0]] for role, x in labels.items()}), rows


def _join_labels(outer: Mapping[str, str], inner: Mapping[str, str]) -> dict[str, str]:
    return {
        role: "/".join(labels[role] for labels in (outer, inner) if role in labels)
        for role in {*outer, *inner}
    }


def _extract_final_scores(
    run: LoggedRun, rows: np.ndarray, mapping: ColumnMapping
) -> list[LoggedRun]:
    """Return a run for each of `rows`, which have no steps."""
    if len(rows) == 1:
        return [_drop_non_finite(run)]
    # A complete column that varies may be the step or a setting. A column of remarks has gaps.
    table = mapping.table.select_rows(rows)
    varying = [n for n in mapping.others if n not in run.settings and all(table.get_labels(n))]
    if varying or not mapping.labels or run.has_seed:
        flags = "--step, --seed-column or --method-column"
        raise UsageError(
            f"{table.locate_row(1)}: a second row for {run}, and no step column: give --step row "
            "if the rows are one run's points, or --seed-column row if each is a run"
            + (f", or name {format_names(varying)} with {flags}" if varying else "")
        )
    return _split_by_row(run)


def _split_by_row(run: LoggedRun) -> list[LoggedRun]:
    return [
        _drop_non_finite(
            replace(run, seed=f"{run.seed}#{i + 1}", steps=run.steps[:1], values=value)
        )
        for i, value in enumerate(run.values[:, None])
    ]


def _drop_non_finite(run: LoggedRun) -> LoggedRun:
    is_finite = np.isfinite(run.values)
    return replace(run, steps=run.steps[is_finite], values=run.values[is_finite])


def _extract_curves(
    run: LoggedRun,
    rows: np.ndarray,
    mapping: ColumnMapping,
    options: ReaderOptions,
    notes: ReaderWarnings,
) -> list[LoggedRun]:
    """Return `run` in step order, or the several runs that its repeated steps belong to."""
    is_finite = np.isfinite(run.values)
    if len(stepless_rows := rows[is_finite & ~np.isfinite(run.steps)]):
        location = mapping.table.locate_row(stepless_rows[0])
        raise UsageError(f"{location}: a score has no {run.step_name}")
    has_sample_index = bool(find_conventional(mapping.others, "sample"))
    rows_may_be_runs = not run.seed and bool(mapping.labels) and not has_sample_index
    if rows_may_be_runs and len(rows) > 1 and (run.steps == run.steps[0]).all():
        _reject_unlabeled_arms(run, rows, mapping)
        return _split_by_row(run)  # Final scores, beside their common step budget.
    if not is_finite.all():
        notes.add("Empty, NaN or infinite values were left out", run)
        if len(mapping.scores) == 1:  # In a wide table, empty cells pad the shorter runs.
            run.last_row_step = np.fmax.reduce(run.steps)
        run = _drop_non_finite(run)
    _reject_unlabeled_arms(run, rows[is_finite], mapping)
    if (np.diff(run.steps) > 0).all():
        return [run]

    starts = np.flatnonzero(np.diff(run.steps, prepend=np.nan))
    if rows_may_be_runs and 2 * len(starts) <= len(run.steps):
        raise UsageError(
            f"{run.files[0]}: {run} has several rows a step, which could be runs or episodes: "
            "add a seed or an episode column"
        )
    if len(starts) < len(run.steps):
        notes.add("Values at the same step were averaged", run)
        means = np.add.reduceat(run.values, starts) / np.diff(starts, append=len(run.steps))
        run = replace(run, steps=run.steps[starts], values=means)
    segments = _split_at_decreases(run)
    if len(segments) == 1:
        return segments
    are_restarts = all(len(b.steps) > 1 and is_restart(a, b) for a, b in pairwise(segments))
    if are_restarts and not run.seed and mapping.labels:
        notes.add("With no seed column, each pass over the steps counts as a run", run)
        return [replace(segment, seed=f"#{i + 1}") for i, segment in enumerate(segments)]
    steps, values = np.unique([run.steps, run.values], axis=1)
    if are_restarts or np.isfinite(run.start_time) or not np.diff(steps).all():
        return [join_segments(segments, options, notes)]
    notes.add("Rows were out of step order, and were sorted", run)
    return [replace(run, steps=steps, values=values)]


def _split_at_decreases(run: LoggedRun) -> list[LoggedRun]:
    indices = np.flatnonzero(np.diff(run.steps) < 0) + 1
    segments = zip(np.split(run.steps, indices), np.split(run.values, indices), strict=True)
    return [replace(run, steps=steps, values=values) for steps, values in segments]


def _reject_unlabeled_arms(run: LoggedRun, rows: np.ndarray, mapping: ColumnMapping) -> None:
    """Raise UsageError if `rows` cover the steps once for each value of another column."""
    if not (names := [name for name in mapping.others if name not in run.settings]):
        return
    repeat_counts = np.unique(run.steps, return_counts=True)[1]
    is_repeated = 2 * (repeat_counts > 1).sum() >= len(repeat_counts) > 0
    for name in names if is_repeated else filter(is_setting_name, names):
        values, codes = np.unique(mapping.table.columns[name][rows], return_inverse=True)
        if is_repeated and len(values) <= repeat_counts.max():
            is_arm = not find_conventional([name], "sample")
        else:
            # Two arms' episodes end at different steps, but each spans the run, unlike a schedule.
            has_gaps = any(str(value) in ("", "nan") for value in (*values[:1], *values[-1:]))
            spans = (np.ptp(run.steps[codes == code]) for code in range(len(values)))
            is_arm = is_setting_name(name) and not has_gaps
            is_arm = is_arm and all(2 * span > np.ptp(run.steps) for span in spans)
        if is_arm and len(values) > 1:
            raise UsageError(
                f"{run.files[0]}: the steps of {run} repeat for each {name}: add that column with "
                "--method-column, --task-column or --seed-column, or give it to --ignore-column"
            )
