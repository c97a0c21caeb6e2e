"""The final score of each run, and the inventory of the runs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from replaykit.comparison.final_score import FinalRule, format_step
from replaykit.comparison.horizon import find_horizon, find_short_runs, has_episode_budget
from replaykit.comparison.readers.episodes import CRAFTER_METRIC
from replaykit.comparison.readers.types import LoggedRun, ReaderWarnings, format_names, group_runs
from replaykit.errors import UsageError
from replaykit.stats.verdicts import MIN_RUNS

CRAFTER_STEP_BUDGET = 1_000_000
"""Crafter's official score counts the episodes that end within this many steps."""
_COLUMNS = "method task seed score points first_step last_step metric step files unscored_reason"


def score_runs(
    runs: Sequence[LoggedRun], rule: FinalRule | None, unequal_lengths: bool, notes: ReaderWarnings
) -> tuple[pd.DataFrame, str]:
    """Return a row for each of `runs`, in order, and a description of the rules applied.

    Without a `rule`, a recorded score counts, or else the last point. Unless `unequal_lengths`
    is set, a task whose runs differ in length is scored up to the last step that all reach.
    """
    scores: dict[int, float] = {}
    descriptions = set()
    for task_runs in group_runs(runs, lambda run: run.task).values():
        results = _score_task(task_runs, rule, unequal_lengths, notes)
        for run, (score, description) in zip(task_runs, results, strict=True):
            if np.isfinite(score):
                scores[id(run)] = score
                descriptions.add(description)
    rows = []
    for run in runs:
        reason = "" if id(run) in scores else _get_unscored_reason(run)
        if reason:
            notes.add(f"Runs with no final score ({reason})", run)
        first, last = run.steps[[0, -1]] if run.has_curve else (np.nan, np.nan)
        row = run.method, run.task, run.seed, scores.get(id(run), np.nan), len(run.values)
        rows.append([*row, first, last, run.metric, run.step_name, "; ".join(run.files), reason])
    table = pd.DataFrame(rows, columns=_COLUMNS.split())
    if not scores:
        first, last = table["first_step"].min(), table["last_step"].max()
        cause = f"their steps go from {format_step(first)} to {format_step(last)}"
        cause = format_names(table["unscored_reason"].unique()) if np.isnan(first) else cause
        raise UsageError(f"no run has a score as {rule or 'its last point'}: {cause}")
    return table, "; or ".join(sorted(descriptions))


def _score_task(
    runs: Sequence[LoggedRun], rule: FinalRule | None, unequal_lengths: bool, notes: ReaderWarnings
) -> list[tuple[float, str]]:
    """Return the score of each of one task's `runs`, with a description of its rule."""
    applied_rule = rule or FinalRule()
    if applied_rule.kind not in ("at", "window"):
        runs = [_apply_crafter_budget(run, notes) for run in runs]
    curves = [run for run in runs if run.has_curve]
    start, end, description = -np.inf, np.inf, str(applied_rule)
    if short_runs := find_short_runs(curves, applied_rule):
        if unequal_lengths or has_episode_budget(curves):
            for run in short_runs:
                notes.add(
                    "Runs that end early are scored at an earlier step than others (see --final)",
                    f"{run} (step {format_step(run.steps[-1])})",
                )
        else:
            end = find_horizon(curves, short_runs)
            description += ", up to the last step that all runs reach"
            notes.add(
                "Runs differ in length, so all are scored up to the last step that all reach",
                f"{runs[0].task} (step {format_step(end)})",
            )
    if applied_rule.kind == "auc" and curves and not unequal_lengths:
        start, end = max(run.steps[0] for run in curves), min(run.steps[-1] for run in curves)
        notes.add(
            "The area is over the steps that all runs cover",
            f"{runs[0].task} ({format_step(start)} to {format_step(end)})",
        )

    use_recorded = rule is None and end == np.inf
    columns = {
        run.recorded_column for run in runs if run.recorded_score is not None or run.has_curve
    }
    if use_recorded and "final_score" in columns and len(columns) > 1:
        raise UsageError(
            f"on {runs[0].task}, only some runs have a final_score: choose one rule with --final"
        )
    results = []
    for run in runs:
        if use_recorded and run.recorded_score is not None:
            results.append(
                (run.recorded_score, f"the {run.recorded_column} that replaykit recorded")
            )
            continue
        if run.has_curve and applied_rule.kind == "last" and len(run.values) < applied_rule.low:
            notes.add(
                f"Runs with under {applied_rule.low:g} points count with those they have", run
            )
        if rule and len(run.values) and not run.has_curve:
            notes.add("--final does not apply to scores that have no steps", run.files[0])
        score = applied_rule.compute_score(run, start, end)
        results.append((score, description if run.has_curve else "as given"))
    return results


def _apply_crafter_budget(run: LoggedRun, notes: ReaderWarnings) -> LoggedRun:
    if run.metric != CRAFTER_METRIC or not run.has_curve:
        return run
    budget = format_step(CRAFTER_STEP_BUDGET)
    if run.steps[-1] > CRAFTER_STEP_BUDGET:
        notes.add(f"Crafter's score is cut at its official budget of {budget} steps", run)
    elif run.steps[-1] < 0.99 * CRAFTER_STEP_BUDGET:
        notes.add(f"Runs end before Crafter's official budget of {budget} steps", run)
    is_counted = run.steps <= CRAFTER_STEP_BUDGET
    return replace(run, steps=run.steps[is_counted], values=run.values[is_counted])


def _get_unscored_reason(run: LoggedRun) -> str:
    return run.status or ("no point for --final" if run.has_curve else "all values NaN or empty")


def build_inventory(scores: pd.DataFrame) -> pd.DataFrame:
    """Return what was read for each method and task."""

    def join_unique(names: pd.Series) -> str:
        return format_names(names.unique())

    return scores.groupby(["method", "task"], sort=False, as_index=False).agg(
        runs=("seed", "size"),
        scored=("score", "count"),
        points=("points", "sum"),
        first_step=("first_step", "min"),
        shortest_end=("last_step", "min"),
        last_step=("last_step", "max"),
        metric=("metric", join_unique),
        step=("step", join_unique),
    )


def note_caveats(scores: pd.DataFrame, is_normalized: bool, notes: ReaderWarnings) -> None:
    """Add a note for each limitation of statistics over the runs in `scores`."""
    for method, rows in scores.groupby("method"):
        run_counts = rows["task"].value_counts()
        if run_counts.max() == 1:
            notes.add("With one run a task there is nothing to resample, so no interval", method)
        elif rows.groupby("task")["normalised"].nunique().max() == 1:
            notes.add("With identical scores there is no interval", method)
        elif run_counts.min() == 1:
            notes.add("A task with one run adds no width, so intervals are too narrow", method)
        elif run_counts.min() < MIN_RUNS:
            notes.add(f"With under {MIN_RUNS} runs a task, intervals tend to be too narrow", method)
    methods = scores["method"].drop_duplicates()
    for _, similar in methods.groupby(methods.str.casefold().str.strip(".")):
        if len(similar) > 1:
            notes.add("Similar names count as separate methods", " and ".join(similar))
    for _, names in scores[scores["last_step"].notna()].groupby("task")["step"]:
        if names.nunique() > 1:
            notes.add("Methods differ in their step column", " and ".join(sorted(set(names))))
    if not is_normalized and scores["task"].nunique() > 1:
        notes.add(
            "Raw scores are aggregated, so tasks with large scores dominate (see --normalize)"
        )
