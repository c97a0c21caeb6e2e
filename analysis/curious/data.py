"""Curious Replay's results as tables."""

import pandas as pd

from replaykit.report import Results
from replaykit.stats.final_scores import compute_crafter_score

from ..common import load_final_scores

INDEPENDENT_RANDOM, CORRELATED_RANDOM = "independent random", "correlated random"
NEW_BALL, FAMILIAR_BALL = "ball appears", "ball throughout"
INTERACTION_COUNT = 5
"""The time to this many interactions with the ball is what is reported."""


def load_observed_interactions(results: Results) -> pd.DataFrame:
    """The cumulative `interactions` by `step`, both counted from the observation period's start.

    Every task is observed over its last steps, for as long as the shortest has had the ball. So
    an agent that had the ball throughout is as old as one that sees it appear.
    """
    events = results.table("interactions", "interaction")
    last_steps = events.groupby("task")["step"].transform("max")
    steps = events["step"] - (last_steps - last_steps.min())
    earlier_counts = events["interactions"].where(steps <= 0, 0).groupby(events["run_id"])
    counts = (events["interactions"] - earlier_counts.transform("max")).clip(lower=0)
    events = events.assign(step=steps.clip(lower=0), interactions=counts)
    return events.drop_duplicates(["run_id", "step", "interactions"])


def load_interaction_times(results: Results) -> pd.DataFrame:
    """Each run's `time` to the fifth interaction of the observation period, in steps.

    A run that ended or diverged first is `censored`, and its `time` is the observation period.
    """
    events = load_observed_interactions(results)
    runs = results.runs("interaction")[["task", "method", "run_id"]]
    observation_period = runs["task"].map(events.groupby("task")["step"].max())
    event_steps = events[events["interactions"] >= INTERACTION_COUNT].groupby("run_id")["step"]
    times = runs["run_id"].map(event_steps.min())
    runs = runs.assign(time=times.fillna(observation_period), censored=times.isna())
    return runs.dropna(subset="time")


def load_crafter_runs(results: Results) -> pd.DataFrame:
    """The Crafter runs that have a `final_score`, which is the official score in percent."""
    runs = results.runs("crafter")
    final_scores = load_final_scores(results, "crafter", compute_crafter_score, "episodes")
    return runs.assign(final_score=runs["run_id"].map(final_scores)).dropna(subset="final_score")


def list_control_experiments(results: Results) -> list[str]:
    """`control`, and `constrained` where that task was run apart, with more seeds."""
    names: list[str] = [
        name for name in ("control", "constrained") if name in results.list_experiments()
    ]
    return names or ["control"]
