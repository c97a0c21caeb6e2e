"""Recurrent replay's claims. The paper gives discrepancy only in plots, so as orderings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from replaykit.report import Claim, Results
from replaykit.report.claims import Findings
from replaykit.stats import Estimate, Scores, mean_difference, mean_interval
from replaykit.stats.atari import normalize_human_scores
from replaykit.stats.final_scores import average_final_third
from replaykit.stats.verdicts import Finding, judge, not_run

from ..common import MIN_NORMALIZED_SCORE, load_final_scores, select_least_favorable
from .data import (
    REFERENCES,
    STORED,
    STORED_BURN_IN,
    WINDOW_EXPERIMENTS,
    ZERO,
    ZERO_BURN_IN,
    load_discrepancies,
    load_parameter_lags,
    select_position,
)

type TaskRule = Callable[..., Finding]
"""(one task's rows, options) -> the finding on that task."""

RANDOM_RETURNS = {"RepeatPrevious": -0.5, "RepeatPrevious, delay 6": -0.5, "T-maze": 0.0}
"""On each task the maximum return is 1."""
MIN_UNCHANGED_RATIO = 0.75
"""Burn-in counts as leaving ΔQ unchanged if at least this fraction of it remains."""
COVERED_DELAY = "on RepeatPrevious the burn-in covers the delay, so it succeeds by construction"


def select_method(runs: pd.DataFrame, method: str) -> pd.DataFrame:
    """The `runs` of `method`, which may be none."""
    return runs[runs["method"] == method]


def judge_each_task(rows: pd.DataFrame, rule: TaskRule, **options: Any) -> Findings:
    """Apply `rule` to each task's `rows`. Pooled, one task's large effect would decide for all."""
    tasks = rows.groupby("task", sort=False)
    return {str(task): rule(task_rows, **options) for task, task_rows in tasks}


def judge_difference(a: pd.DataFrame, b: pd.DataFrame, metric: str, above: float = 0) -> Finding:
    """Judge that the mean `metric` of the runs `a` minus that of `b` is `above`."""
    a, b = a.dropna(subset=metric), b.dropna(subset=metric)
    if a.empty or b.empty:
        return not_run("an arm has no finished runs")
    first, second = (Scores.from_frame(arm, metric) for arm in (a, b))
    return judge(mean_difference(first, second), len(a), len(b), above=above)


def exponentiate_estimate(finding: Finding) -> Finding:
    """`finding`, with its difference of logarithms converted to a ratio."""
    return replace(finding, estimate=Estimate(*np.exp(finding.estimate).tolist()))


def judge_ratio(a: pd.DataFrame, b: pd.DataFrame, metric: str, above: float = 1) -> Finding:
    """Judge the geometric mean of `metric` in `a` over `b`: values span orders of magnitude."""
    a, b = (arm.assign(log=np.log(arm[metric])) for arm in (a, b))
    return exponentiate_estimate(judge_difference(a, b, "log", np.log(above)))


def judge_discrepancy_ratio(
    numerator: str,
    denominator: str,
    end: str,
    table: pd.DataFrame,
    reference: str,
    above: float = 1,
) -> Finding:
    """Judge ΔQ against `reference` of the method `numerator` over that of `denominator`.

    `end` is the "first" or "last" position of the window, or "all" for their geometric mean.
    """
    if end == "all":
        logs = table.assign(log=np.log(table[reference]))
        runs = logs.groupby(["task", "method", "run_id"], as_index=False)[["log"]].mean()
        runs[reference] = np.exp(runs["log"])
    else:
        runs = select_position(table, end)
    a, b = select_method(runs, numerator), select_method(runs, denominator)
    return judge_ratio(a, b, reference, above)


def judge_lowest_discrepancy(table: pd.DataFrame, reference: str) -> Finding:
    """Judge that stored state with burn-in has a lower last-step ΔQ than each other strategy."""
    findings = [
        judge_discrepancy_ratio(method, STORED_BURN_IN, "last", table, reference)
        for method in (ZERO, ZERO_BURN_IN, STORED)
    ]
    return select_least_favorable(findings, lambda finding: finding.estimate.low)


def judge_discrepancy_decay(table: pd.DataFrame, reference: str) -> Finding:
    """Judge zero state's ΔQ at the first position over the last, paired within each run."""
    table = select_method(table, ZERO).set_index(["task", "run_id"])
    first, last = (select_position(table, end)[reference] for end in ("first", "last"))
    log_ratios = np.log(first / last).dropna()
    if log_ratios.empty:
        return not_run("an arm has no finished runs")
    scores = Scores.from_frame(log_ratios.reset_index(), reference)
    return exponentiate_estimate(judge(mean_interval(scores), *scores.counts, above=0))


def load_normalized_scores(results: Results, experiment: str) -> pd.DataFrame:
    """The runs, with `final_score` `normalized` to 0 for random play and 1 for perfect or human."""
    runs = results.runs(experiment)
    scores = runs["run_id"].map(load_final_scores(results, experiment, average_final_third))
    if (random := runs["task"].map(RANDOM_RETURNS)).notna().all():
        return runs.assign(normalized=(scores - random) / (1 - random))
    games = runs["task"].str.removesuffix(", flickering")
    return runs.assign(normalized=normalize_human_scores(scores, games))


def judge_return_gain(runs: pd.DataFrame, higher: str, lower: str) -> Finding:
    """Judge that in one task's `runs` the method `higher` has a higher score than `lower`."""
    arms = [select_method(runs, method).dropna(subset="normalized") for method in (higher, lower)]
    has_learned = any(
        len(arm) and mean_interval(Scores.from_frame(arm, "normalized")).low > MIN_NORMALIZED_SCORE
        for arm in arms
    )
    finding = judge_difference(arms[0], arms[1], "normalized")
    if higher in (ZERO_BURN_IN, STORED_BURN_IN) and runs["task"].iloc[0] == "RepeatPrevious":
        return finding.with_limit(COVERED_DELAY)
    return finding.unless(not has_learned, f"neither arm exceeds {MIN_NORMALIZED_SCORE}")


def judge_actor_ratio(runs: pd.DataFrame, metric: str) -> Finding:
    """Judge `metric` of the `runs` with the minimum number of actors over the maximum."""
    if runs["actors"].nunique() < 2:
        return not_run("only one number of actors was run")
    a, b = (runs[runs["actors"] == count] for count in runs["actors"].agg(["min", "max"]))
    return judge_ratio(a, b, metric)


def judge_actor_lag(results: Results) -> Findings:
    """Judge that more actors lower the parameter lag."""
    return judge_each_task(load_parameter_lags(results), judge_actor_ratio, metric="parameter_lag")


def judge_actor_discrepancy(results: Results, end: str, reference: str) -> Findings:
    """Judge that more actors lower ΔQ against `reference` at the window's `end`."""
    runs = select_position(load_discrepancies(results, "actors", "actors"), end)
    return judge_each_task(runs, judge_actor_ratio, metric=reference)


def make_discrepancy_claims(
    text: str, statistic: str, rule: TaskRule, headline: bool = False
) -> list[Claim]:
    """The claim at each window length, against the paper's reference state and the fresh one."""

    def judge_tasks(results: Results, experiment: str, reference: str) -> Findings:
        return judge_each_task(load_discrepancies(results, experiment), rule, reference=reference)

    return [
        Claim(
            text,
            "found",
            statistic,
            partial(judge_tasks, experiment=experiment, reference=reference),
            setting=f"{experiment} windows, {reference} reference",
            figures=["recurrent-discrepancy"],
            kind="paper" if reference == "stored" else "sensitivity",
            headline=headline,
        )
        for reference, experiment in product(REFERENCES, WINDOW_EXPERIMENTS)
    ]


def make_return_claims(text: str, higher: str, lower: str, headline: bool = False) -> list[Claim]:
    """The claim that the method `higher` ends above `lower`, at each window length."""

    def judge_tasks(results: Results, experiment: str) -> Findings:
        runs = load_normalized_scores(results, experiment)
        return judge_each_task(runs, judge_return_gain, higher=higher, lower=lower)

    return [
        Claim(
            text,
            "found",
            f"normalised return, {higher} minus {lower}, above 0",
            partial(judge_tasks, experiment=experiment),
            setting=f"{experiment} windows",
            figures=["recurrent-returns"],
            headline=headline,
        )
        for experiment in WINDOW_EXPERIMENTS
    ]


CLAIMS = [
    *make_discrepancy_claims(
        "Zero state has the larger discrepancy",
        "ΔQ across the window, zero over stored, above 1",
        partial(judge_discrepancy_ratio, ZERO, STORED, "all"),
        headline=True,
    ),
    *make_discrepancy_claims(
        "Zero state's discrepancy shrinks by the last state",
        "ΔQ, first step over last, above 1",
        judge_discrepancy_decay,
    ),
    *make_discrepancy_claims(
        "Burn-in lowers discrepancy at the first state",
        "first-step ΔQ, zero over zero + burn-in, above 1",
        partial(judge_discrepancy_ratio, ZERO, ZERO_BURN_IN, "first"),
    ),
    *make_discrepancy_claims(
        "Burn-in does not lower it at the last state",
        f"last-step ΔQ, zero + burn-in over zero, above {MIN_UNCHANGED_RATIO}",
        partial(judge_discrepancy_ratio, ZERO_BURN_IN, ZERO, "last", above=MIN_UNCHANGED_RATIO),
    ),
    *make_return_claims("Burn-in improves return", ZERO_BURN_IN, ZERO, headline=True),
    *make_return_claims("Stored state improves return", STORED, ZERO, headline=True),
    *make_discrepancy_claims(
        "Stored state lowers discrepancy more than burn-in does",
        "ΔQ across the window, zero + burn-in over stored, above 1",
        partial(judge_discrepancy_ratio, ZERO_BURN_IN, STORED, "all"),
    ),
    *make_return_claims(
        "Stored state improves return more than burn-in does", STORED, ZERO_BURN_IN, headline=True
    ),
    *make_discrepancy_claims(
        "Both together give the lowest discrepancy at the last state",
        "last-step ΔQ, the strongest of the three other arms over stored + burn-in, above 1",
        judge_lowest_discrepancy,
        headline=True,
    ),
    *make_return_claims("Both together improve return", STORED_BURN_IN, ZERO),
    *(
        Claim(
            f"More actors lower discrepancy at the {end} state",
            "found",
            f"{end}-step ΔQ, fewest actors over most, above 1",
            partial(judge_actor_discrepancy, end=end, reference=reference),
            setting=f"{reference} reference",
            figures=["recurrent-actors"],
            kind="paper" if reference == "stored" else "sensitivity",
        )
        for end, reference in product(("first", "last"), REFERENCES)
    ),
    Claim(
        "More actors lower parameter lag",
        "our own check",
        "lag, fewest actors over most, above 1 (a check of the pacing, which implies it)",
        judge_actor_lag,
        figures=["recurrent-actors"],
        kind="own",
    ),
]
