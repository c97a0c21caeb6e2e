"""A suite's leaderboard: mean scores, corrected differences and ranges of ranks.

Methods share their seeds' random numbers, so a seed's mean over tasks is one paired sample.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from replaykit.comparison.experiments import read_experiments
from replaykit.comparison.final_score import FinalRule
from replaykit.comparison.readers.types import LoggedRun, ReaderOptions, ReaderWarnings
from replaykit.comparison.scoring import score_runs
from replaykit.ranking.suite import REFERENCE_METHOD
from replaykit.report.results import NotRun, Results
from replaykit.stats.intervals import compute_t_margin

type Bounds = Mapping[str, Sequence[float]]

SCORE_RULES = {"auc": FinalRule("auc"), "final": FinalRule("last", 4, 4)}
SCORE_TITLES = {"auc": "Area under the curve", "final": "Final return"}
_INTERVAL_SUFFIXES = ("", "_low", "_high")


def read_runs(results: Results, experiment: str, notes: ReaderWarnings) -> list[LoggedRun]:
    """The evaluation curves of the runs of `experiment`."""
    paths = [results.directory / experiment / "runs.csv"]
    return read_experiments(paths, ReaderOptions(metrics=["eval_return"]), notes)[0]


def compute_seed_scores(runs: Sequence[LoggedRun], rule: FinalRule, bounds: Bounds) -> pd.DataFrame:
    """Seeds × methods: the mean over tasks of the normalized score.

    A run without a score, as after divergence, counts as its task's worst run.
    """
    table, _ = score_runs(runs, rule, False, ReaderWarnings())
    low, high = np.transpose([bounds[task] for task in table["task"]])
    return average_over_tasks(table.assign(score=(table["score"] - low) / (high - low)))


def average_over_tasks(runs: pd.DataFrame) -> pd.DataFrame:
    """Seeds × methods: the mean `score` of `runs`, where a missing one is its task's worst."""
    run_counts = runs.groupby("method").size()
    if run_counts.nunique() > 1:
        raise NotRun(f"{run_counts.idxmin()} lacks some of the other methods' tasks or seeds")
    worst_scores = runs.groupby("task")["score"].transform("min")
    runs = runs.assign(score=runs["score"].fillna(worst_scores))
    return runs.pivot_table("score", "seed", "method", sort=False)


def estimate_means(samples: pd.DataFrame, comparison_count: int = 1) -> pd.DataFrame:
    """Each column's mean, with a t interval that is corrected for `comparison_count`."""
    margins = compute_t_margin(samples.sem(), len(samples) - 1, comparison_count)
    means = samples.mean()
    return pd.DataFrame({"estimate": means, "ci_low": means - margins, "ci_high": means + margins})


def build_leaderboard(
    runs: Sequence[LoggedRun], bounds: Bounds, new_methods: Collection[str] = ()
) -> pd.DataFrame:
    """A row for each of `SCORE_RULES` and each method, the best first. The rest are baselines."""
    tables = [
        rank_methods(compute_seed_scores(runs, rule, bounds), new_methods).assign(score=name)
        for name, rule in SCORE_RULES.items()
    ]
    table = pd.concat(tables, ignore_index=True)
    return table[["score", *table.columns.drop("score")]]


def rank_methods(scores: pd.DataFrame, new_methods: Collection[str] = ()) -> pd.DataFrame:
    """The leaderboard of `scores` [seeds, methods], with Bonferroni's correction.

    Differences from uniform replay are corrected for the number of new methods, or for a baseline
    that of baselines. The others are corrected for new methods × rivals. If every μ − μ_b lies in
    its interval, then μ − max_b μ_b lies between the minima of their ends, and the rank lies
    between 1 + the rivals that are clearly better and n − those that are clearly worse.
    """
    baselines = scores.columns.difference(list(new_methods))
    rows = []
    for method, mean in estimate_means(scores).iterrows():
        is_new = method in new_methods
        differences = scores.rsub(scores[method], axis="index")
        uniform_count = len(new_methods) if is_new else max(len(baselines) - 1, 1)
        uniform = estimate_means(differences, uniform_count).loc[REFERENCE_METHOD]
        rival_count = max(scores.shape[1] - 1, 1) * (len(new_methods) if is_new else 1)
        rivals = estimate_means(differences.drop(columns=method), rival_count)
        baseline_rivals = rivals[rivals.index.isin(baselines)]
        rows.append(
            {"method": method, "is_baseline": not is_new, **mean, "n_seeds": len(scores)}
            | {"best_rank": 1 + (rivals["ci_high"] < 0).sum()}
            | {"worst_rank": scores.shape[1] - (rivals["ci_low"] > 0).sum()}
            | _name_interval("vs_uniform", uniform)
            | _name_interval("vs_best", baseline_rivals.min())
            | {"best_baseline": min(baseline_rivals.index, key=rivals["estimate"].get, default="")}
        )
    return pd.DataFrame(rows).sort_values("estimate", ascending=False, kind="stable")


def _name_interval(name: str, interval: pd.Series) -> dict[str, float]:
    return {name + suffix: x for suffix, x in zip(_INTERVAL_SUFFIXES, interval, strict=True)}
