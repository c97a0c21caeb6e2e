"""Rules for `Experiment(final_score=...)`. Each reduces one run's rows of a table to a score."""

import math

import pandas as pd

from replaykit.stats.crafter import crafter_score, success_rates


def get_final_window(evaluation_count: int) -> int:
    """The number of final evaluations: 10, or a tenth of an `evaluation_count` under 100."""
    return min(10, math.ceil(evaluation_count / 10))


def average_final_evaluations(curves: pd.DataFrame) -> float:
    """The mean `eval_return` over the final window of one run's `curves`, or NaN without any."""
    returns = _select_evaluations(curves)["eval_return"]
    return float(returns.tail(get_final_window(len(returns))).mean())


def average_final_third(curves: pd.DataFrame) -> float:
    """The mean `eval_return` over the last third of one run's steps, or NaN without any."""
    evaluations = _select_evaluations(curves)
    is_final = 3 * evaluations["step"] > 2 * curves["step"].max()
    return float(evaluations["eval_return"][is_final].mean())


def compute_crafter_score(episodes: pd.DataFrame) -> float:
    """Crafter's official score, in percent, over all of one run's training `episodes`."""
    return crafter_score(success_rates(episodes)).item()


def _select_evaluations(curves: pd.DataFrame) -> pd.DataFrame:
    return curves.reindex(columns=["step", "eval_return"]).dropna().sort_values("step")
