"""The deadly triad's results as tables."""

import pandas as pd

from replaykit.report import Results
from replaykit.stats.atari import normalize_human_scores

VALUE_BOUND = 100
"""With rewards in [−1, 1] and γ = 0.99, no true value exceeds 1 / (1 − γ)."""
SIZES = ("small", "medium", "large", "extra-large")


def add_factors(runs: pd.DataFrame) -> pd.DataFrame:
    """`runs` with the `priority` label, such as "UP 0.5", split into `correction` and `alpha`."""
    if "priority" not in runs:
        return runs
    parts = runs["priority"].str.partition(" ")
    return runs.assign(correction=parts[0], alpha=parts[2].map(lambda text: float(text or 0)))


def load_runs(results: Results, experiment: str = "") -> pd.DataFrame:
    """The runs of `experiment`, with `soft_diverged` and the human-`normalised` score."""
    runs = add_factors(results.runs(experiment))
    return runs.assign(
        soft_diverged=runs["max_abs_q"] > VALUE_BOUND,
        normalised=normalize_human_scores(runs["score"], runs["task"]),
    )
