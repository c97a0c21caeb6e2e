"""Curious Replay's claims."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from replaykit.report import Claim, NotRun, Results
from replaykit.report.claims import Kind
from replaykit.stats import Scores, mean_difference, mean_interval
from replaykit.stats.intervals import estimate_weighted_means
from replaykit.stats.verdicts import Finding, judge, not_run, withhold_verdict

from ..common import select_least_favorable, select_rows
from .data import (
    CORRELATED_RANDOM,
    FAMILIAR_BALL,
    INDEPENDENT_RANDOM,
    NEW_BALL,
    list_control_experiments,
    load_crafter_runs,
    load_interaction_times,
)

SINGLE_TERMS = ("count", "adversarial")
CRAFTER_STEPS = 1_000_000
CONTROL_MARGIN = 50
"""The non-inferiority margin on control returns, which are at most 1,000."""
AS_CENSORED = "censored, unless they had reached the fifth interaction"
TIME_STATISTIC = "restricted mean steps to the fifth interaction"
make_interaction_claim = partial(Claim, if_diverged=AS_CENSORED, figures=["curious-interaction"])
make_control_claim = partial(Claim, figures=["curious-control"], headline=True)

type Rule = Callable[[Results], Finding]


def judge_advantage(
    runs: pd.DataFrame,
    metric: str,
    winner: str,
    loser: str,
    margin: float = 0,
    baseline: str = "random",
) -> Finding:
    """Judge that the mean `metric` of method `winner` exceeds that of `loser` minus `margin`.

    The verdict is withheld unless one of the two beats random play by more than `margin`, since
    otherwise an arm that learned nothing could be non-inferior. `baseline` is the method
    that plays at random.
    """
    methods = (winner, loser, baseline)
    tasks = set.intersection(*(set(select_rows(runs, method=name)["task"]) for name in methods))
    runs = runs[runs["task"].isin(tasks)].dropna(subset=metric)
    a, b, random = (Scores.from_frame(select_rows(runs, method=name), metric) for name in methods)
    finding = judge(mean_difference(a, b), *a.counts, *b.counts, above=-margin)
    if loser == baseline:  # The guard would turn every contradiction into no verdict.
        return finding
    has_learned = any(mean_difference(scores, random).low > margin for scores in (a, b))
    suffix = f" by more than {margin}" if margin else ""
    return finding.unless(not has_learned, f"neither arm beats random play{suffix}")


def make_loss_rule(
    design: str, metric: str, lower: str, higher: str, *, subtract_initial: bool = False
) -> Rule:
    """A rule that in `design` the mean loss `metric` is less for method `lower` than `higher`.

    It pairs by seed, since the arms of a seed share their initial weights and data. With
    `subtract_initial`, each run's loss is relative to its value when the ball appeared.
    """

    def judge_losses(results: Results) -> Finding:
        curves = select_rows(results.curves("adaptation"), task=design)
        if metric not in curves or not {lower, higher} <= set(curves["method"]):
            raise NotRun(f"{design} has no {metric} for {lower} or {higher}")
        losses = curves[metric]
        if subtract_initial:
            losses = losses - losses.groupby(curves["run_id"]).transform("first")
        means = curves.assign(loss=losses).pivot_table("loss", "seed", "method")
        means = means.reindex(columns=[lower, higher])
        differences = (means[higher] - means[lower]).dropna()
        if differences.empty:
            raise NotRun(f"{design} has no seed with both {lower} and {higher}")
        pair_count = len(differences)
        return judge(mean_interval(Scores({design: differences})), pair_count, pair_count, above=0)

    return judge_losses


def make_interaction_rule(earlier: str, later: str) -> Rule:
    """A rule that method `earlier` reaches its fifth interaction before `later` does.

    All runs have the same observation period, so the mean of censored times is the restricted mean.
    """

    def judge_times(results: Results) -> Finding:
        times = select_rows(load_interaction_times(results), task=NEW_BALL)
        times = times.assign(negative_time=-times["time"])
        return judge_advantage(times, "negative_time", earlier, later, baseline=INDEPENDENT_RANDOM)

    return judge_times


def judge_novelty(results: Results) -> Finding:
    """Judge that Curious Replay gains more time over uniform replay if the ball is new."""
    times = load_interaction_times(results)
    terms = [
        (task_sign * method_sign, select_rows(times, task=task, method=method)["time"].to_numpy())
        for task, task_sign in ((NEW_BALL, 1.0), (FAMILIAR_BALL, -1.0))
        for method, method_sign in (("uniform", 1.0), ("curious", -1.0))
    ]
    if results.runs("interaction").groupby("task")["total_steps"].max().nunique() > 1:
        return not_run("the agents of the two tasks differ in training age")
    return judge(estimate_weighted_means(terms), *(len(sample) for _, sample in terms), above=0)


def require_all(rules: Sequence[Rule]) -> Rule:
    """A rule that holds only if all `rules` do."""
    return lambda results: select_least_favorable(
        (rule(results) for rule in rules), lambda finding: finding.estimate.value
    )


def judge_crafter_score(results: Results) -> Finding:
    """Judge that Curious Replay raises the official score, which needs `CRAFTER_STEPS` steps."""
    if (steps := results.runs("crafter")["total_steps"].max()) < CRAFTER_STEPS:
        return not_run(f"the score is defined at {CRAFTER_STEPS:,} steps, and these took {steps:,}")
    return judge_advantage(load_crafter_runs(results), "final_score", "curious", "uniform")


def judge_stationary_control(results: Results) -> Finding:
    """Judge that Curious Replay is non-inferior on the control tasks that do not change."""
    runs = results.runs("control")
    runs = runs[~runs["task"].str.contains(",")]  # Changing tasks are named "<task>, <change>".
    return judge_advantage(runs, "train_return", "curious", "uniform", CONTROL_MARGIN)


def judge_changing_control(results: Results, change: str) -> Finding:
    """Judge that Curious Replay has the higher mean return after a task's first `change`."""
    experiment = change if change in list_control_experiments(results) else "control"
    episodes = results.table("episodes", experiment)
    episodes = episodes[episodes["task"].str.endswith(change) & (episodes["changes"] > 0)]
    runs = results.runs(experiment)
    runs = runs[runs["task"].isin(episodes["task"])]
    # A run that diverged before the change has a return of 0. No rule scores a later divergence.
    is_compared = episodes["method"].isin(["curious", "uniform"])
    if (episodes["status"][is_compared] == "diverged").any():
        return withhold_verdict("a run diverged after the change")
    returns = runs["run_id"].map(episodes.groupby("run_id")["return"].mean()).fillna(0)
    return judge_advantage(runs.assign(mean_return=returns), "mean_return", "curious", "uniform")


def make_adaptation_claim(design: str, kind: Kind = "paper") -> Claim:
    """The claim that Curious Replay lowers the held-out loss with the ball, in `design`."""
    return Claim(
        "The model adapts faster with Curious Replay",
        "found, with a camera",
        "mean held-out loss with the ball, uniform minus curious, above 0",
        make_loss_rule(design, "ball_loss", "curious", "uniform"),
        setting=design,
        figures=["curious-adaptation"],
        kind=kind,
        headline=True,
    )


def make_design_claims(design: str) -> list[Claim]:
    """The claims on adaptation, its ablation and forgetting, in `design`."""
    make_own_claim = partial(Claim, setting=design, figures=["curious-adaptation"], kind="own")
    return [
        make_adaptation_claim(design),
        make_own_claim(
            "Both terms adapt the model faster than either alone",
            "our own check",
            "mean held-out loss with the ball, the better single term minus curious, above 0",
            require_all(
                [make_loss_rule(design, "ball_loss", "curious", term) for term in SINGLE_TERMS]
            ),
        ),
        make_own_claim(
            "Curious Replay forgets more of the empty arena",
            "our own check",
            "mean rise in held-out loss without the ball, curious minus uniform, above 0",
            make_loss_rule(design, "no_ball_loss", "uniform", "curious", subtract_initial=True),
        ),
    ]


CLAIMS = [
    *(
        claim
        for design in ("broad rays", "thin rays", "camera")
        for claim in make_design_claims(design)
    ),
    *(
        make_adaptation_claim(design, "sensitivity")
        for design in ("broad rays, fast", "thin rays, slow")
    ),
    make_interaction_claim(
        "Curious Replay interacts with a new object sooner",
        "found",
        f"{TIME_STATISTIC}, uniform minus curious, above 0",
        make_interaction_rule("curious", "uniform"),
        headline=True,
    ),
    make_interaction_claim(
        "TD priorities do not match it",
        "found",
        f"{TIME_STATISTIC}, TD minus curious, above 0",
        make_interaction_rule("curious", "TD"),
    ),
    make_interaction_claim(
        "Both terms interact sooner than either alone",
        "found (unconfirmed)",
        f"{TIME_STATISTIC}, the better single term minus curious, above 0",
        require_all([make_interaction_rule("curious", term) for term in SINGLE_TERMS]),
    ),
    *(
        make_interaction_claim(
            f"Curious Replay interacts sooner than {description}",
            "our own check",
            f"{TIME_STATISTIC}, {method} minus curious, above 0",
            make_interaction_rule("curious", method),
            kind="own",
        )
        for method, description in {
            INDEPENDENT_RANDOM: "independent random actions",
            CORRELATED_RANDOM: "correlated random actions",
            "small FIFO": "uniform replay of recent steps",
        }.items()
    ),
    make_interaction_claim(
        "Its lead over uniform replay is larger if the object is new",
        "our own check",
        f"{TIME_STATISTIC}, uniform minus curious, new ball minus familiar ball, above 0",
        judge_novelty,
        kind="own",
    ),
    Claim(
        "Curious Replay raises the Crafter score",
        "19.4 against 14.5",
        "official score, curious minus uniform, above 0",
        judge_crafter_score,
        figures=["curious-crafter"],
        headline=True,
    ),
    make_control_claim(
        "It loses nothing on unchanging control tasks",
        "similar performance",
        f"return over the last quarter, curious minus uniform, above −{CONTROL_MARGIN}",
        judge_stationary_control,
    ),
    *(
        make_control_claim(
            "It adapts better on control tasks that change",
            "found (unconfirmed)",
            "mean return after the first change, curious minus uniform, above 0",
            partial(judge_changing_control, change=change),
            if_diverged="a return of 0, if they diverged before the change",
            setting=change,
        )
        for change in ("constrained", "background swap")
    ),
]
