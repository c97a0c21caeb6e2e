import json

import pandas as pd
import pytest

from replaykit.errors import UsageError
from replaykit.stats.crafter import crafter_score, success_rates, write_stats

EPISODES = pd.DataFrame(
    {
        "run_id": ["a", "a", "b"],
        "length": [150, 200, 90],
        "return": [1.0999999, 0.1, -0.9],
        "achievement_wake_up": [3.0, 0.0, 0.0],
        "achievement_collect_wood": [1.0, 2.0, 0.0],
    }
)


def test_score_is_the_offset_geometric_mean_of_success_rates():
    assert crafter_score([100] * 11 + [0] * 11) == pytest.approx(101**0.5 - 1)


def test_success_rates_count_an_achievement_once_per_episode_and_per_run():
    rates = success_rates(EPISODES)
    assert rates.loc["a"].to_dict() == {"wake_up": 50, "collect_wood": 100}
    assert crafter_score(rates) == pytest.approx([(51 * 101) ** 0.5 - 1, 0])


def test_stats_jsonl_has_integer_counts_and_a_rounded_reward(tmp_path):
    first_path, _ = write_stats(EPISODES, tmp_path)
    assert first_path == tmp_path / "a" / "stats.jsonl"
    assert first_path.read_text().splitlines()[0] == (
        '{"length":150,"reward":1.1,"achievement_wake_up":3,"achievement_collect_wood":1}'
    )


def test_episodes_without_achievement_columns_are_rejected():
    with pytest.raises(UsageError, match="not Crafter's"):
        success_rates(EPISODES[["run_id", "length"]])


def test_human_dataset_reproduces_the_published_score(reference):
    runs = json.loads((reference / "logs/crafter/crafter_reward-human.json").read_text())
    episodes = pd.concat(
        pd.DataFrame({k: v for k, v in run.items() if k.startswith("ach")}).assign(run_id=i)
        for i, run in enumerate(runs)
    )
    scores = crafter_score(success_rates(episodes.reset_index()))
    assert (scores.mean(), scores.std()) == pytest.approx((50.5, 6.8), abs=0.05)
