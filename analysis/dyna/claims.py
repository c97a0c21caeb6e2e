"""The Dyna study's claims on the maze, four rooms and linear TD."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from replaykit.envs import grids
from replaykit.report import Claim, NotRun, Results
from replaykit.stats import Estimate, Scores, mean_interval
from replaykit.stats.intervals import estimate_weighted_means
from replaykit.stats.verdicts import Finding, exact, judge

from ..common import select_rows
from .atari_claims import ATARI_CLAIMS
from .data import (
    BACKWARD,
    CONSISTENT,
    FORWARD,
    MAZE_DESIGNS,
    REPLAY,
    load_maze_runs,
)

type Labels = Mapping[str, Any]

TOLERANCE = 1e-9
NON_INFERIORITY_RATIO = 1.25
"""Replay may take this many times the steps of a model that does not beat it."""
ROOMS_VARIANTS = [
    {"step_size": 0.3, "model_prior": "Dirichlet(1)"},
    {"step_size": 0.1, "model_prior": "Dirichlet(1)"},
    {"step_size": 0.3, "model_prior": "weak"},
    {"step_size": 0.3, "model_prior": "none"},
]
"""The main settings of four rooms, and then each alternative step size or prior."""
make_theory_claim = partial(Claim, figures=["dyna-stability"])
GRID_TASKS = {
    "replaykit/Maze-v0": (grids.MAZE, 0, grids.MAZE_TIME_LIMIT),
    "replaykit/FourRooms-v0": (grids.FOUR_ROOMS, 0, grids.FOUR_ROOMS_TIME_LIMIT),
    "deterministic": (grids.FOUR_ROOMS, 0, grids.FOUR_ROOMS_TIME_LIMIT),
    "stochastic": (grids.FOUR_ROOMS, grids.FOUR_ROOMS_SLIP, grids.FOUR_ROOMS_TIME_LIMIT),
}
"""Each task's layout, slip probability and time limit."""


@cache
def compute_random_episode_length(task: str) -> float:
    """The expected episode length of a uniform random policy on `task`, in steps."""
    if task not in GRID_TASKS:
        raise NotRun(f"no claim is about {task}")
    layout, slip, time_limit = GRID_TASKS[task]
    return grids.compute_random_episode_length(grids.make_grid(layout, slip), time_limit)


def beats_random_play(arm: pd.DataFrame) -> bool:
    """Whether the runs of `arm` have shorter episodes than a uniform random policy."""
    lengths = Scores({"arm": arm["total_steps"] / arm["total_episodes"]})
    return mean_interval(lengths).high < compute_random_episode_length(arm["task"].iloc[0])


def judge_ratio(
    numerators: Sequence[pd.DataFrame],
    denominators: Sequence[pd.DataFrame],
    lower_column: str = "total_steps",
    upper_column: str = "max_steps",
    exponent: float = 1,
    **bounds: Any,
) -> Finding:
    """Judge a ratio of products of arms' geometric means, with Welch's t on the logarithms.

    The ratio is raised to `exponent`, which 1 / n makes a geometric mean of n ratios. A run's
    value lies between its `lower_column` and `upper_column`. Each end of the interval uses the
    column that widens it, so that a step limit cannot decide a verdict. `bounds` are `judge`'s
    `above` and `below`.
    """

    def estimate_ratio(numerator_column: str, denominator_column: str) -> Estimate:
        terms = [(exponent, np.log(arm[numerator_column].to_numpy())) for arm in numerators]
        terms += [(-exponent, np.log(arm[denominator_column].to_numpy())) for arm in denominators]
        return Estimate(*np.exp(estimate_weighted_means(terms)).tolist())

    estimate = Estimate(
        estimate_ratio(lower_column, lower_column).value,
        estimate_ratio(lower_column, upper_column).low,
        estimate_ratio(upper_column, lower_column).high,
    )
    arms = [*numerators, *denominators]
    finding = judge(estimate, *map(len, arms), **bounds)
    return finding.unless(not any(map(beats_random_play, arms)), "no arm beats random play")


def select_extreme_rates(runs: pd.DataFrame, method: str) -> list[pd.DataFrame]:
    """The maze `runs` of `method` at the lowest update rate, and at the highest."""
    rates = runs["updates_per_step"]
    if rates.nunique() < 2:
        raise NotRun("the maze was run at fewer than two update rates")
    return [
        select_rows(runs, method=method, updates_per_step=rate)
        for rate in (rates.min(), rates.max())
    ]


def judge_update_gain(runs: pd.DataFrame, method: str) -> Finding:
    """Judge that `method` needs fewer steps at the highest update rate than at the lowest."""
    low_rate, high_rate = select_extreme_rates(runs, method)
    return judge_ratio([low_rate], [high_rate], above=1)


def judge_similar_gains(runs: pd.DataFrame) -> Finding:
    """Judge that the update gains of replay and forward Dyna are within a factor of 2."""
    replay_low, replay_high = select_extreme_rates(runs, REPLAY)
    dyna_low, dyna_high = select_extreme_rates(runs, FORWARD)
    return judge_ratio([replay_low, dyna_high], [replay_high, dyna_low], above=1 / 2, below=2)


def judge_replay_non_inferiority(runs: pd.DataFrame) -> Finding:
    """Judge replay's steps over forward Dyna's, stratified so that the rate adds no variance."""
    rates = runs["updates_per_step"].unique()
    replay, dyna = (
        [select_rows(runs, method=method, updates_per_step=rate) for rate in rates]
        for method in (REPLAY, FORWARD)
    )
    return judge_ratio(replay, dyna, exponent=1 / len(rates), below=NON_INFERIORITY_RATIO)


def make_maze_claims(
    text: str,
    paper: str,
    statistic: str,
    rule: Callable[[pd.DataFrame], Finding],
    headline: bool = False,
) -> list[Claim]:
    """The claim that `rule` judges from an experiment's runs, in each of `MAZE_DESIGNS`."""

    def judge_design(results: Results, experiment: str) -> Finding:
        return rule(load_maze_runs(results, experiment))

    return [
        Claim(
            text,
            paper,
            statistic,
            partial(judge_design, experiment=experiment),
            setting=description,
            figures=["dyna-1"],
            kind="sensitivity" if index else "paper",
            headline=headline,
        )
        for index, (experiment, description) in enumerate(MAZE_DESIGNS.items())
    ]


def make_rooms_claims(
    text: str,
    paper: str,
    experiment: str,
    metric: str,
    arms: tuple[Labels, Labels],
    side: str = "above",
    bound: float = 1,
    headline: bool = False,
    **shared_labels: Any,
) -> list[Claim]:
    """For each of `ROOMS_VARIANTS`, a claim on `metric` of the first of `arms` over the second.

    The ratio must lie on the `side` ("above" or "below") of `bound`, among the runs of
    `experiment` that have `shared_labels`.
    """

    def judge_variant(results: Results, variant: Labels) -> Finding:
        runs = select_rows(results.runs(experiment), **variant, **shared_labels)
        numerator, denominator = (select_rows(runs, **arm) for arm in arms)
        return judge_ratio([numerator], [denominator], metric, metric, **{side: bound})

    ratio = " over ".join(f"{name} {value}" for arm in arms for name, value in arm.items())
    statistic = f"{metric}, {ratio}, {side} {bound}".replace("method ", "").replace("_", " ")
    return [
        Claim(
            text,
            paper,
            statistic,
            partial(judge_variant, variant=variant),
            setting=f"step size {variant['step_size']}, prior: {variant['model_prior']}",
            figures=["dyna-sensitivity"] if index else ["dyna-2", "dyna-sensitivity"],
            kind="sensitivity" if index else "paper",
            headline=headline,
        )
        for index, variant in enumerate(ROOMS_VARIANTS)
    ]


def judge_replay_stability(results: Results) -> Finding:
    """Check that no buffer of complete episodes has a negative `stability_margin`."""
    margins = select_rows(results.runs("buffers"), method="whole episodes")["stability_margin"]
    return exact(margins.min(), margins.min() > -TOLERANCE, n_runs=len(margins))


def judge_lstd_gap(results: Results, metric: str) -> Finding:
    """Check that `metric`, a distance from the LSTD weights, is 0 on complete episodes."""
    gaps = select_rows(results.runs("buffers"), method="whole episodes")[metric]
    return exact(gaps.max(), (gaps < TOLERANCE).all(), n_runs=len(gaps))


def judge_model_divergence(results: Results) -> Finding:
    """Check that the two-state example's A is negative with the model and positive with replay."""
    values = results.table("values", "two-state")
    model, replay = (select_rows(values, method=name)["a"].iloc[0] for name in ("model", REPLAY))
    return exact(model, model < 0 < replay, n_runs=2)


CLAIMS = [
    *(
        claim
        for method in (REPLAY, FORWARD)
        for claim in make_maze_claims(
            f"More updates help {method}",
            "found",
            "total steps, fewest updates over most, above 1",
            partial(judge_update_gain, method=method),
        )
    ),
    *make_maze_claims(
        "More updates help replay and forward Dyna alike",
        "found",
        "replay's gain over Dyna's, between 1/2 and 2",
        judge_similar_gains,
    ),
    *make_maze_claims(
        "Forward Dyna does not beat replay in the maze",
        "argued",
        "total steps, replay over forward Dyna, averaged over the rates, below "
        f"{NON_INFERIORITY_RATIO}",
        judge_replay_non_inferiority,
        headline=True,
    ),
    *make_rooms_claims(
        "Lookahead helps",
        "found",
        "lookahead",
        "total_steps",
        ({"search_depth": 0}, {"search_depth": 2}),
        headline=True,
    ),
    *make_rooms_claims(
        "Backward beats forward",
        "found",
        "rooms",
        "total_steps",
        ({"method": FORWARD}, {"method": BACKWARD}),
        headline=True,
        task="deterministic",
    ),
    *make_rooms_claims(
        "Forward fails when stochastic",
        "found",
        "rooms",
        "final_length",
        ({"method": FORWARD}, {"method": REPLAY}),
        bound=2,
        headline=True,
        task="stochastic",
    ),
    *make_rooms_claims(
        "Backward does not fail when stochastic",
        "found (unconfirmed)",
        "rooms",
        "final_length",
        ({"method": BACKWARD}, {"method": REPLAY}),
        side="below",
        bound=2,
        task="stochastic",
    ),
    *make_rooms_claims(
        "Independent sampling harms forward",
        "suspected",
        "rooms",
        "final_length",
        ({"method": FORWARD}, {"method": CONSISTENT}),
        task="stochastic",
    ),
    make_theory_claim(
        "Proposition 1. Uniform replay of whole episodes is stable",
        "proved",
        "least eigenvalue of (A + Aᵀ)/2 − (1 − γ)C in any buffer, at least 0",
        judge_replay_stability,
    ),
    make_theory_claim(
        "Proposition 2. Replayed states with a model's successors can diverge",
        "proved",
        "A in the two-state example, below 0 with the model and above 0 with replay",
        judge_model_divergence,
        headline=True,
    ),
    *(
        make_theory_claim(
            f"{solver} gives the LSTD solution",
            "stated",
            f"largest difference in a weight, below {TOLERANCE}",
            partial(judge_lstd_gap, metric=metric),
        )
        for solver, metric in (("A least-squares model", "model_gap"), ("Replay", "replay_gap"))
    ),
    *ATARI_CLAIMS,
]
