import numpy as np
import pandas as pd
import pytest

from replaykit.stats.final_scores import (
    average_final_evaluations,
    average_final_third,
    compute_crafter_score,
)


def make_curves(evaluation_count):
    """Returns 1, 2, ..., each after a row without an evaluation, in reverse order of step."""
    steps = np.arange(2 * evaluation_count, 0, -1)
    return pd.DataFrame({"step": steps, "eval_return": np.where(steps % 2, np.nan, steps / 2)})


@pytest.mark.parametrize(("count", "expected"), [(1, 1), (11, 10.5), (40, 38.5), (200, 195.5)])
def test_final_window_is_a_tenth_of_the_evaluations_and_at_most_ten(count, expected):
    assert average_final_evaluations(make_curves(count)) == expected


def test_final_third_excludes_the_step_at_its_boundary():
    assert average_final_third(make_curves(6)) == 5.5


@pytest.mark.parametrize("rule", [average_final_evaluations, average_final_third])
def test_run_without_evaluations_scores_nan(rule):
    assert np.isnan(rule(make_curves(6).drop(columns="eval_return")))


def test_crafter_score_is_the_offset_geometric_mean_of_success_rates():
    episodes = pd.DataFrame({"run_id": "r", "achievement_a": [3, 0], "achievement_b": [0, 0]})
    assert compute_crafter_score(episodes) == pytest.approx(np.sqrt(51 * 1) - 1)
