"""Reader of records: mappings that are each a row, a checkpoint or a whole run."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from replaykit.comparison.readers.column_names import (
    find_conventional,
    find_matches,
    find_metrics,
    select_metric,
)
from replaykit.comparison.readers.episodes import add_crafter_score
from replaykit.comparison.readers.step_column import find_step_names
from replaykit.comparison.readers.table import ColumnTable, convert_column
from replaykit.comparison.readers.types import ReaderOptions
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import UsageError

type Record = Mapping[str, Any]

_SCALAR_TYPES = {float, int, str, bool, type(None)}
"""A lookup here is far faster than isinstance with an abstract class."""


def read_records(
    records: Sequence[Record], source: str, options: ReaderOptions, are_checkpoints: bool = False
) -> list[ColumnTable]:
    """Return one table of all `records`, or one for each if the metric is a list of points.

    Only the metric and its steps decide the shape. Other lists are dropped unless they match it.
    """
    rows = [_flatten_record(record) for record in records]
    columns = {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))}
    lists = [name for name, cells in columns.items() if not set(map(type, cells)) <= _SCALAR_TYPES]
    lists = [name for name in lists if any(map(is_sequence, columns[name]))]
    steps = find_matches(options.step, columns) if options.step else find_step_names(columns)
    metrics = find_metrics(options.metrics, columns)
    if series := [name for name in metrics or steps if name in lists]:
        if len(metrics) > 1 or len({_get_length(rows[0].get(name)) for name in series}) > 1:
            candidates = metrics or [n for n in lists if n not in steps and "timestamp" not in n]
            select_metric(options.metrics, candidates, source)  # Raises the error that applies.
        scalar_steps = [name for name in steps if name not in lists]
        is_varying = any(len(set(columns[name]) - {None}) > 1 for name in scalar_steps)
        if not (metrics and len(scalar_steps) == len(steps) and (are_checkpoints or is_varying)):
            tables = [_read_run(row, series[0], steps, source) for row in rows]
            for index, table in enumerate(tables if len(tables) > 1 else ()):
                table.default_labels["seed"] = f"#{index + 1}"
            return list(map(add_crafter_score, tables))
        columns[series[0]] = [_average_episodes(cell, source) for cell in columns[series[0]]]
        lists.remove(series[0])
    scalars = {name: cells for name, cells in columns.items() if name not in lists}
    return [add_crafter_score(ColumnTable.from_columns(source, scalars))]


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, Mapping) for x in value)


def parse_scores(value: Any, source: str) -> np.ndarray:
    """Return a number or a list of numbers as floats. An empty list is one missing score."""
    try:
        scores = np.array(value, float)
    except TypeError, ValueError:
        if not is_sequence(value) or not any(isinstance(item, int | float) for item in value):
            raise UnsupportedFileError("it contains something other than numbers") from None
        table = ColumnTable.from_columns(source, {"score": value})
        scores = table.parse_columns(["score"], ".")["score"]
    return scores if scores.size else np.array([np.nan])


def _flatten_record(record: Record, prefix: str = "") -> dict[str, Any]:
    """Join nested keys with `/`. A series such as `loss/values` takes its parent's name."""
    row: dict[str, Any] = {}
    for key, value in record.items():
        if type(value) in _SCALAR_TYPES and not prefix:
            row[str(key)] = value
            continue
        if is_record_list(value):
            value = {name: [item.get(name) for item in value] for name in value[0]}
        if isinstance(value, Mapping):
            row |= _flatten_record(value, f"{prefix}{key}/")
        elif prefix and is_sequence(value) and find_conventional([str(key)], "value"):
            row[prefix[:-1]] = value
        else:
            row[f"{prefix}{key}"] = value
    return row


def _read_run(row: Record, series: str, steps: Sequence[str], source: str) -> ColumnTable:
    """Return the scalars of `row`, and those of its lists that are as long as `row[series]`."""
    length = _get_length(row.get(series))
    step_lengths = {name: len(row[name]) for name in steps if is_sequence(row.get(name))}
    if length and step_lengths and length not in step_lengths.values():
        name, count = next(iter(step_lengths.items()))
        raise UsageError(
            f"{source}: a run has {length} of {series} for {count} of {name}: "
            "name its steps with --step"
        )
    columns = {}
    for name, value in {series: row.get(series, ()), **row}.items():
        if not is_sequence(value) or not length:
            cell = None if is_sequence(value) else value
            columns[name] = np.broadcast_to(convert_column([cell]), length or 1)
        elif len(value) == length and not is_sequence(value[0]):
            columns[name] = convert_column(value)
        elif name == series:
            raise UnsupportedFileError(f"{name} has several axes")
    return ColumnTable(source, columns)


def _get_length(value: Any) -> int:
    return len(value) if is_sequence(value) else int(value is not None)


def _average_episodes(value: Any, source: str) -> float:
    scores = parse_scores(value, source).ravel()
    scores = scores[np.isfinite(scores)]
    return float(scores.mean()) if len(scores) else np.nan
