"""Per-arm run counts. An arm is the set of runs with equal method, task and axis values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from replaykit.core.jobs import COMPLETE_STATUSES

LOST_STATUSES = ("diverged", "failed", "missing")
COUNT_COLUMNS = [f"n_{name}" for name in (*LOST_STATUSES, "stale")]
MAX_LISTED_ARMS = 6


@dataclass(frozen=True, eq=False)
class FlaggedArm:
    """An arm with lost runs, stale runs or more than one code version."""

    experiment: str
    labels: Mapping[str, Any]
    """The arm's `method`, `task` and axis values."""
    runs: pd.DataFrame
    """The arm's rows of runs.csv, with their original index."""
    counts: Mapping[str, int]
    """Run counts, keyed by `COUNT_COLUMNS`."""
    version_count: int

    def describe(self) -> str:
        """Return text such as `PER on Hopper-v5 (2 diverged, 1 failed of 5 runs)`."""
        method, task = self.labels["method"], self.labels["task"]
        axes = [
            f", {axis}={value}"
            for axis, value in self.labels.items()
            if axis != "method" and value != task
        ]
        details = f"{counts} of " if (counts := format_counts(self.counts)) else ""
        details += f"{len(self.runs)} runs"
        if self.version_count > 1:
            details += f", from {self.version_count} code versions"
        location = f" in {self.experiment}" if self.experiment else ""
        return f"{method}{''.join(axes)} on {task}{location} ({details})"


def flag_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one boolean column per name in `COUNT_COLUMNS`, with the index of `runs`."""
    flags = {f"n_{status}": runs["status"] == status for status in LOST_STATUSES}
    return pd.DataFrame(flags | {"n_stale": runs.get("stale", False)}, index=runs.index)


def format_counts(counts: Mapping[Any, Any]) -> str:
    """Format the nonzero `COUNT_COLUMNS` of `counts`, as in `2 diverged, 1 failed`."""
    return ", ".join(
        f"{counts[column]:,} {column.removeprefix('n_')}"
        for column in COUNT_COLUMNS
        if counts[column]
    )


def describe_arms(arms: Sequence[FlaggedArm], limit: int = MAX_LISTED_ARMS) -> str:
    """Describe the first `limit` of `arms`, and count the rest."""
    descriptions = [arm.describe() for arm in arms[:limit]]
    if len(arms) > limit:
        descriptions.append(f"and {len(arms) - limit} more arms")
    return "; ".join(descriptions)


def get_code_versions(runs: pd.DataFrame) -> pd.Series:
    """Return each run's `code_version`: `unknown` if not recorded, NaN if it has no result."""
    versions = runs.get("code_version", pd.Series(np.nan, runs.index)).astype(object)
    return versions.fillna("unknown").where(runs["status"].isin(COMPLETE_STATUSES))


def assign_code_versions(runs: pd.DataFrame) -> tuple[pd.Series, str]:
    """Return the code version of each of one arm's `runs`, and the arm's current version.

    The current version is the most frequent among runs that are not stale, or else among all
    runs. Failed and missing runs are assigned to it.
    """
    versions = get_code_versions(runs)
    fresh_versions = versions[~flag_runs(runs)["n_stale"]].dropna()
    current_version = (fresh_versions if len(fresh_versions) else versions).mode().iloc[0]
    return versions.fillna(current_version), current_version


def find_flagged_arms(
    runs: pd.DataFrame, label_columns: list[str], experiment: str
) -> list[FlaggedArm]:
    """Group `runs` into arms by `label_columns`, and return the arms that need reporting."""
    flags = flag_runs(runs)
    arm_ids = runs.groupby(label_columns, sort=False, dropna=False).ngroup()
    version_counts = get_code_versions(runs).groupby(arm_ids).nunique()
    counts = flags.groupby(arm_ids).sum()
    arms = []
    for arm_id in counts.index[counts.any(axis=1) | (version_counts > 1)]:
        arm_runs = runs[arm_ids == arm_id]
        labels = {column: arm_runs[column].iloc[0] for column in label_columns}
        arm_counts = {column: int(counts[column][arm_id]) for column in COUNT_COLUMNS}
        arms.append(FlaggedArm(experiment, labels, arm_runs, arm_counts, version_counts[arm_id]))
    return arms


def add_run_counts(table: pd.DataFrame, arms: Sequence[FlaggedArm]) -> pd.DataFrame:
    """Add `COUNT_COLUMNS` to a figure's `table`, unless it has them.

    A row gets the summed counts of the `arms` that agree with each of its non-empty label
    columns. An arm that matches no row is appended as a row of its own. Zeros are then left
    empty, since the figure may have relabeled that arm.
    """
    if set(COUNT_COLUMNS) <= set(table):
        return table
    table = table.reset_index(drop=True)
    counts = np.zeros((len(table), len(COUNT_COLUMNS)), int)
    unmatched_rows, counted_arms = [], set()
    for arm in arms:
        if (key := (*arm.labels.values(), *arm.runs["run_id"])) in counted_arms:
            continue  # Experiments can share an arm.
        counted_arms.add(key)
        labels = table[[column for column in arm.labels if column in table]]
        is_equal = labels.eq(pd.Series(arm.labels, dtype=object)[labels.columns])
        matches = (is_equal | labels.isna()).all(axis=1) & is_equal.any(axis=1)
        counts[matches.to_numpy(bool)] += [arm.counts[column] for column in COUNT_COLUMNS]
        if not matches.any():
            unmatched_rows.append({**arm.labels, **arm.counts})
    count_table = pd.DataFrame(counts, columns=COUNT_COLUMNS)
    table = table.drop(columns=COUNT_COLUMNS, errors="ignore")
    if not unmatched_rows:
        return table.join(count_table)
    table = table.join(count_table[count_table.any(axis=1)])
    return pd.concat([table, pd.DataFrame(unmatched_rows)], ignore_index=True)
