import numpy as np
import pandas as pd
import pytest
from scipy import stats

from replaykit.ranking.leaderboard import average_over_tasks, rank_methods
from replaykit.ranking.leaderboard_output import format_ranks


def make_scores(means, rng, seed_count=20, noise=0.1):
    """Seeds × methods, with a seed effect that is far larger than the methods' differences."""
    seed_effects = rng.normal(0, 10, (seed_count, 1))
    values = seed_effects + rng.normal(list(means.values()), noise, (seed_count, len(means)))
    return pd.DataFrame(values, columns=list(means))


def test_differences_are_paired_and_corrected_for_their_number():
    means = {"uniform": 0, "a": 1, "b": 0.5, "mine": 2, "other": 0}
    scores = make_scores(means, np.random.default_rng(0))
    table = rank_methods(scores, ["mine", "other"]).set_index("method")

    def compute_interval(method, rival, count):
        test = stats.ttest_rel(scores[method], scores[rival])
        return pytest.approx(tuple(test.confidence_interval(1 - 0.05 / count)))

    mine = table.loc["mine"]
    assert (mine.vs_uniform_low, mine.vs_uniform_high) == compute_interval("mine", "uniform", 2)
    assert (mine.vs_best_low, mine.vs_best_high) == compute_interval("mine", "a", 2 * 4)
    assert mine.best_baseline == "a"
    assert table.loc["a", "best_baseline"] == "b"  # A new method is no baseline.
    assert format_ranks(table) == ["1", "2", "3", "4–5", "4–5"]


def test_equal_methods_are_rarely_separated():
    rng, names = np.random.default_rng(0), ["uniform", *"abcdefg", "mine"]
    rows = pd.concat(
        rank_methods(make_scores(dict.fromkeys(names, 0), rng), ["mine"]).query("method == 'mine'")
        for _ in range(150)
    )
    # Without the correction, about a quarter of the rank ranges exclude a rank.
    assert ((rows["best_rank"] > 1) | (rows["worst_rank"] < len(names))).mean() < 0.09
    assert (rows["vs_best_high"] < 0).mean() < 0.05


def test_run_without_a_score_counts_as_the_worst_of_its_task():
    runs = pd.DataFrame(
        {"method": list("aabb"), "task": list("xyxy"), "seed": 0, "score": [np.nan, 10, 3, 20]}
    )
    assert average_over_tasks(runs).loc[0].to_dict() == {"a": 6.5, "b": 11.5}
