"""RAER's results as tables."""

import pandas as pd

from replaykit.report import NotRun, Results
from replaykit.stats.final_scores import average_final_evaluations

from ..common import load_final_scores, select_finished
from .published import PUBLISHED_STEPS

RUN_KEYS = ["task", "method", "run_id"]


def label_arms(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with its `memory` or `noise` axis, if it has one, included in `method`."""
    if "memory" in table:
        return table.assign(method=table["memory"].map("M={}".format))
    if "noise" in table:
        return table.assign(method=table["method"] + table["noise"].map(", n={:g}".format))
    return table


def load_curves(results: Results, *experiments: str) -> pd.DataFrame:
    """The curves of `experiments`, sorted by step, with each run's `final_score`.

    A run that several experiments share appears once.
    """
    tables = []
    for experiment in experiments:
        curves = label_arms(results.curves(experiment))
        final_scores = load_final_scores(results, experiment, average_final_evaluations)
        tables.append(curves.assign(final_score=curves["run_id"].map(final_scores)))
    return pd.concat(tables).drop_duplicates(["run_id", "step"]).sort_values("step", kind="stable")


def select_evaluations(curves: pd.DataFrame) -> pd.DataFrame:
    """The rows of `curves` that have an `eval_return`."""
    if "eval_return" not in curves:
        raise NotRun("no run was evaluated")
    return curves.dropna(subset="eval_return")


def load_evaluations(results: Results, *experiments: str) -> pd.DataFrame:
    """The rows of `load_curves` that have an `eval_return`."""
    return select_evaluations(load_curves(results, *experiments))


def is_early_learning(curves: pd.DataFrame) -> bool:
    """Whether `curves` end before the paper's shortest runs."""
    return curves["step"].max() < PUBLISHED_STEPS


def compute_drawdown(returns: pd.Series) -> float:
    """Σ (running maximum − return) / Σ |running maximum|, over one run's evaluation `returns`.

    It is relative, since otherwise low returns would count as stable.
    """
    running_max = returns.cummax()
    return float((running_max - returns).sum() / running_max.abs().sum())


def summarize_runs(evaluations: pd.DataFrame) -> pd.DataFrame:
    """One row for each finished run in `evaluations`, with its `final_score` and `drawdown`."""
    runs = select_finished(evaluations).groupby(RUN_KEYS, sort=False, as_index=False)
    return runs.agg(
        final_score=("final_score", "first"), drawdown=("eval_return", compute_drawdown)
    )


def compute_baseline_scale(
    table: pd.DataFrame, runs: pd.DataFrame, metric: str = "final_score"
) -> pd.Series:
    """For each row of `table`, |mean `metric`| of SAC's `runs` on its task."""
    means = runs[runs["method"] == "SAC"].groupby("task")[metric].mean().abs()
    if not table["task"].isin(means.index).all():
        raise NotRun("scores are normalised by SAC, which has no runs on some task")
    return table["task"].map(means)
