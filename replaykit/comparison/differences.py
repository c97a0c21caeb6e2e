"""Each method's difference from a baseline, with a paired or an unpaired 95% t interval."""

from collections.abc import Collection

import pandas as pd

from replaykit.errors import UsageError
from replaykit.stats import Estimate, Scores, mean_difference, mean_interval

ALL_TASKS = "(all tasks)"
COLUMNS = ["method", "versus", "task", "estimate", "ci_low", "ci_high", "paired"]


def build_difference_table(
    scores: pd.DataFrame, baseline: str, paired_methods: Collection[str], require_pairs: bool
) -> pd.DataFrame:
    """Return method − `baseline` in mean normalised score, over all tasks and on each.

    Runs of `paired_methods` are paired with the baseline's by seed. Where the seeds differ the
    interval is unpaired, or with `require_pairs` UsageError is raised.
    """
    by_method = {
        method: rows.set_index(["task", "seed"])["normalised"]
        for method, rows in scores.groupby("method", sort=False)
    }
    reference, rows = by_method.pop(baseline), []
    for method, runs in by_method.items():
        unmatched = runs.index.symmetric_difference(reference.index)
        is_paired = method in paired_methods and unmatched.empty
        is_paired = is_paired and runs.index.is_unique and reference.index.is_unique
        if require_pairs and not is_paired:
            example = "".join(f", such as {seed!r} on {task}" for task, seed in unmatched[:1])
            raise UsageError(
                f"--paired: {method!r} and {baseline!r} differ in their seeds with a score{example}"
            )
        selections = {task: [task] for task in runs.index.unique("task")}
        for name, tasks in ({ALL_TASKS: list(selections)} | selections).items():
            estimate = estimate_difference(runs.loc[tasks], reference.loc[tasks], is_paired)
            rows.append([method, baseline, name, *estimate, is_paired])
    return pd.DataFrame(rows, columns=COLUMNS)


def estimate_difference(runs: pd.Series, reference: pd.Series, is_paired: bool) -> Estimate:
    """Estimate the mean over tasks of `runs` − `reference`, both indexed by task and seed."""
    if not is_paired:
        return mean_difference(_group_by_task(runs), _group_by_task(reference))
    differences = runs - reference
    matrix = differences.unstack("task")
    if matrix.isna().any(axis=None):
        return mean_interval(_group_by_task(differences))
    # A seed may also correlate the tasks, so the independent samples are the seeds' means.
    return mean_interval(Scores({ALL_TASKS: matrix.mean(axis=1)}))


def _group_by_task(values: pd.Series) -> Scores:
    return Scores(dict(list(values.groupby("task"))))
