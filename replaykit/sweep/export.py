"""Converting stored runs to the tables of a results directory."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from replaykit.core.histogram_format import TABLE_NAME as HISTOGRAM_TABLE
from replaykit.core.jobs import COMPLETE_STATUSES
from replaykit.core.tables import read_csv
from replaykit.errors import UsageError
from replaykit.sweep.code_version import get_record_code_version
from replaykit.sweep.histogram_quota import HistogramQuota, format_histograms
from replaykit.sweep.result_source import ExportedRun, ResultSource
from replaykit.sweep.results_writer import list_run_tables, round_as_written
from replaykit.sweep.runs import Run
from replaykit.sweep.store import Record, Store, convert_score

MAX_CURVE_ROWS = 400
"""A longer curve is averaged in bins, except that a `max_` column keeps each bin's maximum."""
_PROVENANCE_COLUMNS = ["seconds", "stale", "code_version"]

type Tables = dict[str, pd.DataFrame]
"""File stem -> table. `runs` and `curves` are always present."""


def export_tables(
    runs: Sequence[Run], store: Store, results: Mapping[str, ResultSource | None] | None = None
) -> Tables:
    """The tables of `runs`, labeled as their study labels them.

    `results` gives each run's source by id, and the store is the default. A failed or missing run
    has a row in `runs` only.
    """
    rows = []
    directories: dict[str, Path] = {}
    for run in runs:
        source, stale_reason = (results or {}).get(run.id) or (store.read_record(run.id), None)
        if isinstance(source, ExportedRun):
            directories[run.id] = source.directory
            values = source.values | {"code_version": source.code_version}
        else:
            values = _get_record_values(source or {"status": "missing"})
        rows.append(_create_row(run.id, run.seed, run.labels, values, bool(stale_reason)))
    return _create_tables(rows, store, directories, HistogramQuota(runs))


def export_store(store: Store) -> tuple[Tables, list[str]]:
    """The tables of every run in `store`, without its study, and the names of their axes.

    An axis is a setting that differs between runs of one method and task. Each is a column of
    `runs` under its dotted name, so `method`, `task` and the axes identify an arm. A record
    from before a setting existed has that setting's default.
    """
    records = [record for record in store.iter_records() if "settings" in record]
    records.sort(key=lambda record: (record["task"], record["method"], record["seed"]))
    defaults: dict[str, dict[str, Any]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record.get("ended", "")):
        for kind, values in record.get("defaults", {}).items():
            defaults[kind] = values | defaults[kind]  # The earliest default of each setting.
    settings = [dict(_flatten_settings(_add_defaults(r["settings"], defaults))) for r in records]
    references: dict[tuple[str, str], dict[str, Any]] = {}
    varied: set[str] = set()
    for record, values in zip(records, settings, strict=True):
        reference = references.setdefault((record["method"], record["task"]), values)
        varied.update(name for name, _ in values.items() ^ reference.items())
    axes = sorted(varied - {"method", "task", "seed", "status"})
    rows = []
    for record, values in zip(records, settings, strict=True):
        labels = {name: record[name] for name in ("method", "task")}
        labels |= {name: values.get(name, np.nan) for name in axes}
        result, stale = _get_record_values(record), "resumed_from" in record
        rows.append(_create_row(record["id"], record["seed"], labels, result, stale))
    return _create_tables(rows, store, {}, HistogramQuota(())), axes


def add_final_scores(tables: Tables, rule: Callable[[pd.DataFrame], float], name: str) -> None:
    """Set `final_score` in `runs` to `rule` of each finished run's rows of the table `name`."""
    runs = tables["runs"]
    table = tables.get(name, pd.DataFrame(columns=["run_id"]))
    table = table[table["run_id"].isin(runs["run_id"][runs["status"] == "finished"])]
    table = round_as_written(table)  # So that the score is the same without the store.
    scores = {}
    for run_id, rows in table.groupby("run_id", sort=False):
        try:
            scores[run_id] = float(convert_score("its result", rule(rows.reset_index(drop=True))))
        except Exception as error:
            raise UsageError(
                f"final_score failed on run {run_id} with {type(error).__name__}: {error}. "
                "The runs are stored: correct the rule and run the same command again"
            ) from error
    runs = runs.drop(columns="final_score", errors="ignore")
    position = len(runs.columns) - len(_PROVENANCE_COLUMNS)
    runs.insert(position, "final_score", runs["run_id"].map(scores).astype(float))
    tables["runs"] = runs


def _get_record_values(record: Record) -> dict[str, Any]:
    if record["status"] not in COMPLETE_STATUSES:
        return {"status": record["status"]}
    return {"status": record["status"], **record["scores"]} | {
        "seconds": float(f"{record.get('seconds', np.nan):.4g}"),
        "code_version": get_record_code_version(record),
    }


def _create_row(
    run_id: str, seed: int, labels: dict[str, Any], values: dict[str, Any], stale: bool
) -> dict[str, Any]:
    row = {"run_id": run_id, "method": None, "task": None, "seed": seed, "status": None}
    return row | {name: _format_label(v) for name, v in labels.items()} | values | {"stale": stale}


def _create_tables(
    rows: list[dict[str, Any]], store: Store, directories: Mapping[str, Path], quota: HistogramQuota
) -> Tables:
    """`directories` has the results directory of each run whose tables are not in `store`."""
    # A dict, since two arms may be the same run.
    run_ids = {row["run_id"]: None for row in rows if row["status"] in COMPLETE_STATUSES}
    frames: dict[str, list[pd.DataFrame]] = defaultdict(list)
    # Exported runs take the quota first, since their histograms exist nowhere else.
    exported_tables = list(_read_exported_tables(directories, quota))
    stored_ids = [run_id for run_id in run_ids if run_id not in directories]
    for name, table in (*_read_stored_tables(stored_ids, store, quota), *exported_tables):
        frames[name].append(table)
    runs = pd.DataFrame(rows)
    columns = [*runs.columns.drop(_PROVENANCE_COLUMNS, errors="ignore"), *_PROVENANCE_COLUMNS]
    tables = {
        "runs": runs.reindex(columns=columns),
        "curves": pd.DataFrame(columns=["run_id", "step"]),
    }
    order = {run_id: index for index, run_id in enumerate(run_ids)}
    for name, parts in frames.items():
        tables[name] = pd.concat(parts, ignore_index=True)
        if directories:
            tables[name] = tables[name].sort_values(
                "run_id", key=lambda ids: ids.map(order), kind="stable", ignore_index=True
            )
    if HISTOGRAM_TABLE in tables:
        tables[HISTOGRAM_TABLE] = format_histograms(tables[HISTOGRAM_TABLE])
    return tables


def _read_stored_tables(
    run_ids: Sequence[str], store: Store, quota: HistogramQuota
) -> Iterator[tuple[str, pd.DataFrame]]:
    segments: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run_id in run_ids:
        for name, table in store.read_tables(run_id).items():
            if row_count := len(next(iter(table.values()), [])):
                if name == HISTOGRAM_TABLE and not quota.admit_run(run_id):
                    continue
                if name == "curves" and row_count > MAX_CURVE_ROWS:
                    table, row_count = _bin_curves(table, row_count), MAX_CURVE_ROWS
                segments[name].append({"run_id": [run_id] * row_count, **table})
    return ((name, _concatenate_tables(parts)) for name, parts in segments.items())


def _read_exported_tables(
    directories: Mapping[str, Path], quota: HistogramQuota
) -> Iterator[tuple[str, pd.DataFrame]]:
    for directory in dict.fromkeys(directories.values()):
        run_ids = {run_id for run_id, source in directories.items() if source == directory}
        for path in list_run_tables(directory):
            table = read_csv(path)
            table_ids = [run_id for run_id in table["run_id"].unique() if run_id in run_ids]
            if path.stem == HISTOGRAM_TABLE:
                table_ids = list(filter(quota.admit_run, table_ids))
            if len(table := table[table["run_id"].isin(table_ids)]):
                yield path.stem, table


def _add_defaults(value: Any, defaults: Mapping[str, Mapping[str, Any]]) -> Any:
    """Serialized settings with the fields that they lack, from `defaults` by class name."""
    if isinstance(value, list):
        return [_add_defaults(item, defaults) for item in value]
    if not isinstance(value, dict):
        return value
    if (kind := str(value.get("kind"))) in defaults:
        value = {"kind": kind, **defaults[kind], **value}
    return {name: _add_defaults(item, defaults) for name, item in value.items()}


def _flatten_settings(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """(dotted name, scalar) pairs of serialized settings. A list is one JSON string."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_settings(item, f"{prefix}.{name}" if prefix else name)
    else:
        yield prefix, json.dumps(value) if isinstance(value, list) else value


def _format_label(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else str(value)


def _concatenate_tables(tables: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """One frame from many small tables, without the cost of a frame per table."""
    columns: dict[str, list[Any]] = {name: [] for table in tables for name in table}
    for table in tables:
        for name, column in columns.items():
            column += table.get(name) or [np.nan] * len(table["run_id"])
    return pd.DataFrame({name: _convert_floats(column) for name, column in columns.items()})


def _convert_floats(column: list[Any]) -> Any:
    """pandas takes several times as long to infer that a list holds only floats."""
    return np.array(column, float) if set(map(type, column)) == {float} else column


def _bin_curves(curves: dict[str, Any], row_count: int) -> dict[str, Any]:
    bins = pd.DataFrame(curves).groupby(np.arange(row_count) * MAX_CURVE_ROWS // row_count)
    counters = ("step", "episodes", "updates")
    reducers = {
        name: "max" if name in counters or name.startswith("max_") else "mean" for name in curves
    }
    return bins.agg(reducers).to_dict("list")
