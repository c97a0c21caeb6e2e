"""The tables of a comparison. A method's rows depend only on its own runs and the seed."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from replaykit.comparison.interpolation import create_step_grid, interpolate_runs
from replaykit.comparison.readers.sources import get_natural_key
from replaykit.comparison.readers.types import LoggedRun, ReaderWarnings, group_runs
from replaykit.comparison.tasks import get_task_key
from replaykit.plots.curves import mean_curves
from replaykit.stats import (
    Scores,
    aggregates,
    curve,
    performance_profile,
    probability_of_improvement,
)
from replaykit.stats.aggregates import ESTIMATE_COLUMNS

MAX_BAND_REPS = 2_000
"""The resample count for a band or a pair of methods, as in rliable."""
CURVE_POINTS, TASK_CURVE_POINTS, PROFILE_POINTS = 25, 200, 200


def group_scores(scores: pd.DataFrame, column: str) -> dict[str, Scores]:
    """Return the `column` of each method's runs, by task."""
    return {
        method: _create_scores(dict(list(rows.groupby("task")[column])))
        for method, rows in scores.groupby("method", sort=False)
    }


def build_aggregate_table(methods: Mapping[str, Scores], reps: int, seed: int) -> pd.DataFrame:
    """Return each method's IQM, median, mean and optimality gap."""
    tables = {name: aggregates(scores, reps=reps, seed=seed) for name, scores in methods.items()}
    return _clear_degenerate_intervals(_stack_tables(tables, "metric"))


def build_per_task_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, sample standard deviation and count of each arm's raw scores."""
    groups = scores.groupby(["method", "task"], sort=False, as_index=False)["score"]
    return groups.agg(mean="mean", std="std", n_runs="count")


def build_profile_table(methods: Mapping[str, Scores], reps: int, seed: int) -> pd.DataFrame:
    """Return performance profiles. A profile drops at each score, so those are the thresholds."""
    tables, reps = {}, min(reps, MAX_BAND_REPS)
    for name, scores in methods.items():
        quantiles = np.quantile(scores.pooled, np.linspace(0, 1, PROFILE_POINTS), method="nearest")
        thresholds = np.union1d(quantiles, [0, 0.5, 1])
        tables[name] = performance_profile(scores, thresholds, reps=reps, seed=seed)
    return _stack_tables(tables, "threshold")


def build_improvement_table(
    methods: Mapping[str, Scores], withheld: Collection[str], reps: int, seed: int
) -> pd.DataFrame:
    """Return the probability of improvement of each ordered pair: NaN for `withheld` methods."""
    estimates, reps = {}, min(reps, MAX_BAND_REPS)
    # Sorted, since resampling depends on which method of a pair is first, and --order must not.
    for x, y in combinations(sorted(methods.keys() - set(withheld), key=get_natural_key), 2):
        value, low, high = probability_of_improvement(methods[x], methods[y], reps=reps, seed=seed)
        estimates[x, y], estimates[y, x] = (value, low, high), (1 - value, 1 - high, 1 - low)
    pairs = [(x, y) for x in methods for y in methods if x != y]
    rows = [(*pair, *estimates.get(pair, [np.nan] * 3)) for pair in pairs]
    table = pd.DataFrame(rows, columns=["method", "versus", *ESTIMATE_COLUMNS])
    return _clear_degenerate_intervals(table)


def build_efficiency_table(
    runs: Sequence[LoggedRun], bounds: pd.DataFrame, reps: int, seed: int, notes: ReaderWarnings
) -> pd.DataFrame:
    """Return the IQM of normalised scores, over the steps that all of a method's runs cover."""
    tables, reps = {}, min(reps, MAX_BAND_REPS)
    for method, method_runs in group_runs(runs, lambda run: run.method).items():
        if len(steps := create_step_grid(method_runs, CURVE_POINTS)):
            by_task = {}
            for task, arm in group_runs(method_runs, lambda run: run.task).items():
                low, high = bounds.loc[task]
                by_task[task] = (interpolate_runs(arm, steps) - low) / (high - low)
            if len(by_task) == len(bounds):
                tables[method] = curve(_create_scores(by_task), steps, reps=reps, seed=seed)
        if method not in tables and any(run.has_curve for run in method_runs):
            notes.add("There is no curve over tasks, as no step is covered by every run", method)
    return _stack_tables(tables, "step")


def build_task_curve_table(runs: Sequence[LoggedRun], notes: ReaderWarnings) -> pd.DataFrame:
    """Return each arm's mean raw score by step, with its t interval."""
    arms, tables = list(group_runs(runs, lambda run: (run.method, run.task)).items()), []
    for index, ((method, task), arm) in enumerate(arms):
        if len(steps := create_step_grid(arm, TASK_CURVE_POINTS)):
            values = interpolate_runs(arm, steps).ravel()
            tables.append(np.stack([np.full(len(values), index), np.tile(steps, len(arm)), values]))
        elif any(run.has_curve for run in arm):
            notes.add("There is no curve, as no step is covered by every run", f"{method} / {task}")
    points = np.concatenate([np.empty((3, 0)), *tables], axis=1)
    table = mean_curves(pd.DataFrame(points.T, columns=["arm", "step", "value"]), "value", ["arm"])
    labels = pd.DataFrame([key for key, _ in arms], columns=["method", "task"])
    table = labels.iloc[table["arm"].astype(int)].reset_index(drop=True).join(table)
    return table[["method", "task", "step", *ESTIMATE_COLUMNS, "n_runs"]]


def _create_scores(by_task: Mapping[str, np.ndarray]) -> Scores:
    """Tasks are resampled in name order, which must not depend on the spelling shown."""
    return Scores({f"{get_task_key(task)} {task}": values for task, values in by_task.items()})


def _stack_tables(tables: Mapping[str, pd.DataFrame], key_column: str) -> pd.DataFrame:
    labeled = [table.assign(method=method) for method, table in tables.items()]
    columns = ["method", key_column, *ESTIMATE_COLUMNS]
    return pd.concat(labeled or [pd.DataFrame(columns=columns)], ignore_index=True)[columns]


def _clear_degenerate_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """A bootstrap interval of zero width, as from ties or disjoint samples, is no evidence."""
    low, high = (table[name].to_numpy(float) for name in ("ci_low", "ci_high"))
    table.loc[np.isclose(low, high, rtol=1e-12, atol=0), ["ci_low", "ci_high"]] = np.nan
    return table
