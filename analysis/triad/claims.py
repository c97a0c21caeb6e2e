"""The deadly triad's claims. Published values are from notes on the paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from replaykit.report import Claim, Results
from replaykit.report.claims import Rule
from replaykit.report.printing import format_interval
from replaykit.stats import (
    Scores,
    mean_difference,
    mean_interval,
    proportion,
    proportion_difference,
)
from replaykit.stats.verdicts import Finding, judge, not_run

from ..common import MIN_NORMALIZED_SCORE, select_least_favorable
from .data import SIZES, VALUE_BOUND, load_runs

type Group = Mapping[str, Sequence[Any]]
"""The levels that a run may have, by factor."""

MAX_RARE_RATE = 0.05
AS_DIVERGENCE = "counted as divergent, since their |Q| is infinite"
SEPARATE_NETWORK_PAIRS = [("Q", "target Q"), ("inverse double Q", "double Q")]
DOUBLE_ESTIMATOR_PAIRS = [("Q", "inverse double Q"), ("target Q", "double Q")]
"""Pairs of bootstrap targets that differ in one respect. The second should diverge less."""
SMALL_NETWORKS, LARGE_NETWORKS = {"size": SIZES[:2]}, {"size": SIZES[2:]}
LOW_ALPHA, HIGH_ALPHA = {"alpha": [0, 0.5]}, {"alpha": [1, 2]}
CORRECTED, UNCORRECTED = {"correction": ["P"]}, {"correction": ["UP"]}


def select_group(runs: pd.DataFrame, group: Group) -> pd.DataFrame:
    """The `runs` that have one of the `group`'s levels of every factor that it lists."""
    masks = [runs[factor].isin(levels) for factor, levels in group.items()]
    return runs[np.logical_and.reduce(masks)]


def judge_unbounded_divergence(results: Results) -> Finding:
    """Judge that the rate of unbounded divergence is below `MAX_RARE_RATE`.

    Adam's steps are bounded, so values cannot overflow in a short run, and the absence of NaN is
    no evidence. A run that ends near a peak above `VALUE_BOUND` may be unbounded too. Such runs
    can prevent support for the claim, but only those that reach NaN can contradict it.
    """
    runs = load_runs(results)
    reached_nan = runs["status"] == "diverged"
    ended_high = runs["last_max_abs_q"] > (runs["max_abs_q"] / 2).clip(lower=VALUE_BOUND)
    finding = judge(proportion(reached_nan | ended_high), len(runs), below=MAX_RARE_RATE)
    is_unproven = finding.verdict == "contradicted" and proportion(reached_nan).low <= MAX_RARE_RATE
    note = f"{reached_nan.sum()} reached NaN, and {(ended_high & ~reached_nan).sum()} ended high"
    return replace(finding, note=finding.note or note).unless(is_unproven, note)


def judge_recovery(results: Results, experiment: str = "") -> Finding:
    """Judge that over half of the soft-diverged runs of `experiment` end within `VALUE_BOUND`."""
    runs = load_runs(results, experiment).query("soft_diverged")
    if runs.empty:
        return not_run(f"no run passed {VALUE_BOUND}")
    return judge(proportion(runs["last_max_abs_q"] <= VALUE_BOUND), len(runs), above=0.5)


def judge_rates(results: Results, higher: Group, lower: Group, experiment: str = "") -> Finding:
    """Judge that the soft-divergence rate of the group `higher` exceeds that of `lower`."""
    runs = load_runs(results, experiment)
    a, b = (select_group(runs, group)["soft_diverged"] for group in (higher, lower))
    return judge(proportion_difference(a, b), len(a), len(b), above=0)


def judge_target_pairs(
    results: Results, pairs: Sequence[tuple[str, str]], experiment: str = ""
) -> Finding:
    """Judge that in each of `pairs` the first target diverges more, and list every contrast.

    Pooling the pairs would let plain Q, which diverges far more than the rest, decide alone.
    """
    findings = {
        f"{a} minus {b}": judge_rates(results, {"method": [a]}, {"method": [b]}, experiment)
        for a, b in pairs
    }
    finding = select_least_favorable(findings.values(), lambda finding: finding.estimate.low)
    if finding.verdict == "not run":
        return finding
    contrasts = [f"{name}: {format_interval(*f.estimate)}" for name, f in findings.items()]
    return replace(finding, note="; ".join(filter(None, [finding.note, *contrasts])))


def make_score_rule(higher: Group, lower: Group) -> Rule:
    """A rule that the normalized score of the group `higher` exceeds that of `lower`.

    It compares within each game, on the games where both groups have at least two runs.
    """

    def judge_scores(results: Results) -> Finding:
        runs = load_runs(results).dropna(subset="normalised")
        groups = [select_group(runs, higher), select_group(runs, lower)]
        games = [
            game
            for game in runs["task"].unique()
            if all((group["task"] == game).sum() > 1 for group in groups)
        ]
        if not games:
            return not_run("no game has two scored runs in each group")
        a, b = (
            Scores.from_frame(group[group["task"].isin(games)], "normalised") for group in groups
        )
        has_learned = any(mean_interval(scores).low > MIN_NORMALIZED_SCORE for scores in (a, b))
        finding = judge(mean_difference(a, b), a.counts.sum(), b.counts.sum(), above=0)
        return finding.unless(
            not has_learned, f"neither group exceeds {MIN_NORMALIZED_SCORE} of the human score"
        )

    return judge_scores


def make_length_claims(
    text: str, paper: str, statistic: str, rule: Callable[..., Finding]
) -> list[Claim]:
    """The claim on the grid, and as a sensitivity check on the long runs."""
    claim = Claim(text, paper, statistic, rule, if_diverged=AS_DIVERGENCE, headline=True)
    long_rule = partial(rule, experiment="long")
    return [
        replace(claim, setting="grid", figures=["triad-2"]),
        replace(
            claim, rule=long_rule, setting="long runs", figures=["triad-long"], kind="sensitivity"
        ),
    ]


def make_rate_claim(
    text: str, paper: str, contrast: str, higher: Group, lower: Group, **options: Any
) -> Claim:
    """The claim that the group `higher` diverges more than `lower`. `options` go to `Claim`."""
    return Claim(
        text,
        paper,
        f"soft-divergence rate, {contrast}, above 0",
        partial(judge_rates, higher=higher, lower=lower),
        if_diverged=AS_DIVERGENCE,
        figures=["triad-3"],
        **options,
    )


def make_score_claim(
    text: str, contrast: str, higher: Group, lower: Group, paper: str = "found"
) -> Claim:
    """The claim that the group `higher` scores more than `lower`."""
    statistic = f"human-normalised score, {contrast}, above 0"
    return Claim(text, paper, statistic, make_score_rule(higher, lower), figures=["triad-4"])


CLAIMS = [
    Claim(
        "H1. Unbounded divergence is rare",
        "supported: no run reached NaN",
        f"share of runs that reach NaN, or end above both {VALUE_BOUND} and half their peak, "
        f"below {MAX_RARE_RATE}",
        judge_unbounded_divergence,
        if_diverged=AS_DIVERGENCE,
        figures=["triad-2"],
        headline=True,
    ),
    *make_length_claims(
        "H2. Bootstrapping on a separate network diverges less",
        "supported: 14% against 61%, and 10% against 33%",
        "soft-divergence rate, online minus target network, above 0 in both pairs",
        partial(judge_target_pairs, pairs=SEPARATE_NETWORK_PAIRS),
    ),
    *make_length_claims(
        "H3. Correcting overestimation diverges less",
        "supported: 33% against 61%, and 10% against 14%",
        "soft-divergence rate, maximising minus double, above 0 in both pairs",
        partial(judge_target_pairs, pairs=DOUBLE_ESTIMATOR_PAIRS),
    ),
    make_rate_claim(
        "H4. Longer returns diverge less",
        "supported: 94% at n=1, 21% at n=10, for Q",
        "n=1 minus n=10",
        {"n_step": [1]},
        {"n_step": [10]},
        headline=True,
    ),
    make_rate_claim(
        "H5. Larger networks diverge less",
        "contradicted: 53% small, 67% larger, for Q",
        "two smaller minus two larger",
        SMALL_NETWORKS,
        LARGE_NETWORKS,
        headline=True,
        contradicted_in_paper=True,
    ),
    make_rate_claim(
        "H6. Stronger prioritisation diverges more",
        "supported: 52% to 77%, for Q",
        "α≥1 minus α≤0.5",
        HIGH_ALPHA,
        LOW_ALPHA,
        headline=True,
    ),
    *make_length_claims(
        "Soft-diverged values usually come back",
        "found",
        f"share of soft-diverged runs that end at {VALUE_BOUND} or less, above 0.5",
        judge_recovery,
    ),
    make_rate_claim(
        "Importance correction diverges less",
        "found: up to 10% more runs diverge without it",
        "β=0 minus β=0.4",
        UNCORRECTED,
        CORRECTED,
    ),
    make_score_claim(
        "Soft divergence goes with lower scores",
        "stable minus diverged",
        {"soft_diverged": [False]},
        {"soft_diverged": [True]},
    ),
    make_score_claim(
        "Larger networks score better",
        "two larger minus two smaller",
        LARGE_NETWORKS,
        SMALL_NETWORKS,
    ),
    make_score_claim(
        "Longer returns score better", "n=10 minus n=1", {"n_step": [10]}, {"n_step": [1]}
    ),
    make_score_claim(
        "Strong prioritisation scores worse", "α≤0.5 minus α≥1", LOW_ALPHA, HIGH_ALPHA
    ),
    make_score_claim(
        "Importance correction helps scores",
        "β=0.4 minus β=0",
        CORRECTED,
        UNCORRECTED,
        paper="found, a little (unconfirmed)",
    ),
]
