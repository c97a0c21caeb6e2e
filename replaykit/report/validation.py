"""Validation of result tables, which a user may have edited or saved from a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from replaykit.errors import UsageError

STATUSES = ("finished", "diverged", "failed", "missing")
SCORE_COLUMNS = ("score", "final_score", "train_return")
RETURN_COLUMNS = ("eval_return", "train_return")
_BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def validate_runs(runs: pd.DataFrame, axes: Sequence[str], path: Path) -> pd.DataFrame:
    """Validate runs.csv, and return it with normalized `status`, `stale` and score columns."""
    _require_values(runs, ["run_id", "method", "task", "status"], path)
    _require_columns(runs, axes, path)
    statuses = runs["status"].astype(str).str.strip().str.lower()
    _require_valid(runs, "status", statuses.isin(STATUSES), f"one of {', '.join(STATUSES)}", path)
    runs = _parse_numbers(runs.assign(status=statuses), SCORE_COLUMNS, path)
    if "stale" in runs:
        stale = runs["stale"].astype(str).fillna("false").str.lower().map(_BOOLEANS)
        _require_valid(runs, "stale", stale.notna(), "true or false", path)
        runs = runs.assign(stale=stale.astype(bool))
    # Arms with equal settings share a run, so a run_id is unique only within an arm.
    if len(duplicates := runs[runs.duplicated(["run_id", "method", "task", *axes])]):
        raise UsageError(f"{path} lists run {duplicates['run_id'].iloc[0]} twice in one arm")
    return runs


def validate_table(table: pd.DataFrame, run_ids: pd.Series, path: Path) -> pd.DataFrame:
    """Validate curves.csv or a probe's table against the `run_ids` of runs.csv."""
    _require_values(table, ["run_id"], path)
    if len(unknown_ids := table["run_id"][~table["run_id"].isin(run_ids)]):
        raise UsageError(f"{path} has run_id {unknown_ids.iloc[0]!r}, which is not in runs.csv")
    if path.stem != "curves":
        return table
    _require_values(table, ["step"], path)
    # A run can log twice at one step, as when it diverges there, but not the same values.
    repeated_steps = table[table.duplicated(["run_id", "step"], keep=False)]
    if len(duplicates := repeated_steps[repeated_steps.duplicated()]):
        run_id, step = duplicates[["run_id", "step"]].iloc[0]
        raise UsageError(f"{path} lists run {run_id} twice at step {step}")
    return _parse_numbers(table, ["step", *RETURN_COLUMNS], path)


def _require_columns(table: pd.DataFrame, columns: Sequence[str], path: Path) -> None:
    if missing_columns := [column for column in columns if column not in table]:
        header = ", ".join(map(repr, table.columns[:8]))
        raise UsageError(f"{path} has no {missing_columns[0]} column: its header starts {header}")


def _require_values(table: pd.DataFrame, columns: Sequence[str], path: Path) -> None:
    _require_columns(table, columns, path)
    for column in columns:
        if (is_empty := table[column].isna()).any():
            raise UsageError(f"{path}: {column} is empty in data row {is_empty.argmax() + 1}")


def _require_valid(
    table: pd.DataFrame, column: str, is_valid: pd.Series, expected: str, path: Path
) -> None:
    if not is_valid.all():
        row = table[~is_valid].iloc[0]
        raise UsageError(
            f"{path}: {column}={row[column]!r} for run {row['run_id']} must be {expected}"
        )


def _parse_numbers(table: pd.DataFrame, columns: Sequence[str], path: Path) -> pd.DataFrame:
    for column in columns:
        if column in table and not pd.api.types.is_numeric_dtype(table[column]):
            numbers = pd.to_numeric(table[column], errors="coerce")
            is_nan = table[column].isna() | table[column].astype(str).str.lower().eq("nan")
            _require_valid(table, column, numbers.notna() | is_nan, "a number or empty", path)
            table = table.assign(**{column: numbers})
    return table
