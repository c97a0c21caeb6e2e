"""The claims on Atari 100k, which compare our Rainbow with the paper's Table 1.

Their statistics are linear in the runs. Bootstrap intervals are far too narrow with two seeds
(scripts/compute_power.py), so the median, which has no other interval, gets no verdict.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from replaykit.report import Claim, Results
from replaykit.stats import Estimate, Scores, mean_interval, proportion
from replaykit.stats.atari import normalize_human_scores
from replaykit.stats.verdicts import Finding, judge

from ..common import MIN_NORMALIZED_SCORE
from .data import ATARI_GAME_COUNT, ATARI_STEPS, load_atari_runs

MAX_REPLICATION_RATIO = 1.5
"""The factor within which a mean score counts as the published one."""


def normalize_column(runs: pd.DataFrame, column: str) -> Scores:
    """The human-normalized `column` of `runs`: our `score`, or a published one."""
    normalized = normalize_human_scores(runs[column], runs["task"])
    return Scores.from_frame(runs.assign(normalized=normalized), "normalized")


def judge_win_rate(runs: pd.DataFrame) -> Finding:
    """Judge that over half of `runs` exceed SimPLe's published score for their game."""
    return judge(proportion(runs["score"] > runs["simple"]), len(runs), above=0.5)


def judge_median_ratio(runs: pd.DataFrame) -> Finding:
    """The median over games of the mean normalized score, over SimPLe's, without a verdict."""
    ours, published = (
        np.median([values.mean() for values in normalize_column(runs, column).values()])
        for column in ("score", "simple")
    )
    estimate = Estimate(float(ours / published), np.nan, np.nan)
    return Finding(estimate, len(runs), "inconclusive")


def judge_mean_ratio(runs: pd.DataFrame, column: str, **bounds: float) -> Finding:
    """Judge the mean normalized score over that of the published `column`, within `bounds`."""
    published_mean = mean_interval(normalize_column(runs, column)).value
    ours = mean_interval(normalize_column(runs, "score"))
    return judge(Estimate(*(value / published_mean for value in ours)), len(runs), **bounds)


def judge_replication(runs: pd.DataFrame) -> Finding:
    """Judge that the mean normalized score is about Rainbow's published one."""
    bounds = {"above": 1 / MAX_REPLICATION_RATIO, "below": MAX_REPLICATION_RATIO}
    return judge_mean_ratio(runs, "der", **bounds)


def judge_benchmark(results: Results, judge_runs: Callable[[pd.DataFrame], Finding]) -> Finding:
    """The finding of `judge_runs`, withheld unless the runs are the whole benchmark."""
    runs = load_atari_runs(results)
    has_learned = mean_interval(normalize_column(runs, "score")).low > MIN_NORMALIZED_SCORE
    games, finding = runs.drop_duplicates("task"), judge_runs(runs)
    subset = (
        f"only {len(games)} of the {ATARI_GAME_COUNT} games, and the paper's Rainbow leads on "
        f"{(games['der'] > games['simple']).sum()} of those"
    )
    return (
        finding.unless(
            (runs["total_steps"] != ATARI_STEPS).any(), "published scores are at 100,000 steps"
        )
        .unless(len(games) < ATARI_GAME_COUNT, subset)
        .unless(runs["task"].value_counts().nunique() > 1, "games have unequal numbers of seeds")
        .unless(len(runs) == len(games), "one seed gives no interval for the score")
        .unless(not has_learned, f"Rainbow is under {MIN_NORMALIZED_SCORE} of the human score")
        .unless(np.isnan(finding.estimate.low), "descriptive, as it has no reliable interval")
    )


def make_claim(
    text: str,
    paper: str,
    statistic: str,
    judge_runs: Callable[[pd.DataFrame], Finding],
    **options: Any,
) -> Claim:
    """A claim that `judge_runs` decides. `options` go to `Claim`."""
    rule = partial(judge_benchmark, judge_runs=judge_runs)
    return Claim(text, paper, statistic, rule, figures=["dyna-atari100k"], **options)


ATARI_CLAIMS = [
    make_claim(
        "Rainbow with replay beats SimPLe on most games",
        "found: ahead on 16 of 26 games in its table, or 0.62",
        "share of runs above SimPLe's published score for their game, above 0.5",
        judge_win_rate,
        headline=True,
    ),
    make_claim(
        "Rainbow with replay beats SimPLe on the median game",
        "found: 1.64 in its table",
        "median human-normalised score, ours over SimPLe's published one, above 1",
        judge_median_ratio,
    ),
    make_claim(
        "Rainbow with replay reaches its published score",
        "a mean human-normalised score of 0.285",
        f"mean human-normalised score, ours over that, within a factor of {MAX_REPLICATION_RATIO}",
        judge_replication,
        headline=True,
    ),
    make_claim(
        "Rainbow with replay beats SimPLe on the mean",
        "our own check",
        "mean human-normalised score, ours over SimPLe's published one, above 1. The paper's table "
        "gives 0.78",
        partial(judge_mean_ratio, column="simple", above=1),
        kind="own",
    ),
]
