import numpy as np
import pandas as pd
import pytest

from replaykit.errors import UsageError
from replaykit.stats import Scores
from replaykit.stats.atari import get_game_name, load_published_scores, normalize_human_scores


def test_from_matrix_sorts_columns_with_their_tasks():
    scores = Scores.from_matrix([[1, 10], [2, 20], [3, 30]], ["z", "a"])
    assert list(scores) == ["a", "z"]
    assert scores.to_matrix().tolist() == [[10, 1], [20, 2], [30, 3]]


def test_sorting_runs_preserves_each_curve():
    assert sorted(Scores({"a": [[2, 0], [1, 9]]})["a"].tolist()) == [[1, 9], [2, 0]]


def test_from_frame_groups_runs_by_task():
    runs = pd.DataFrame({"task": ["b", "a", "b"], "score": [3, 1, 2]})
    assert {t: s.tolist() for t, s in Scores.from_frame(runs).items()} == {"a": [1], "b": [2, 3]}


def test_from_frame_prefers_final_score():
    runs = pd.DataFrame({"task": ["a"], "score": [1], "final_score": [2]})
    assert Scores.from_frame(runs)["a"].tolist() == [2]
    assert Scores.from_frame(runs, "score")["a"].tolist() == [1]


def test_from_frame_never_scores_a_diverged_run_by_its_last_evaluation():
    runs = pd.DataFrame({"run_id": ["x", "y"], "task": "a", "score": [5, 7]})
    runs["status"] = ["finished", "diverged"]
    with pytest.raises(UsageError, match=r"run y on a .* its status is diverged"):
        Scores.from_frame(runs)
    assert Scores.from_frame(runs, lost_score=0)["a"].tolist() == [0, 5]


@pytest.mark.parametrize(
    ("create_scores", "message"),
    [
        (lambda: Scores({}), "no scores"),
        (lambda: Scores({"a": [1, np.nan]}), "a has missing"),
        (lambda: Scores({"a": []}), "a has missing"),
        (lambda: Scores({"a": [[1, 2]], "b": [[1, 2, 3]]}), "same number of points"),
        (lambda: Scores.from_matrix(np.ones((2, 3)), ["a", "b"]), r"not \[runs, 2\]"),
        (lambda: Scores.from_matrix(np.ones((2, 2)), ["a", "b", "a"]), "twice"),
        (lambda: Scores({"a": [1], "b": [1, 2]}).to_matrix(), "same number of runs"),
        (lambda: Scores.from_frame(pd.DataFrame({"task": ["a", None], "score": 1})), "no task"),
    ],
)
def test_invalid_scores_raise_usage_error(create_scores, message):
    with pytest.raises(UsageError, match=message):
        create_scores()


@pytest.mark.parametrize(
    "name",
    ["BankHeist", "bank_heist", "Bank Heist", "atari_bank_heist", "ALE/BankHeist-v5",
     "BankHeistNoFrameskip-v4", "atari100k-bank-heist"],
)  # fmt: skip
def test_game_name_is_normalized(name):
    assert get_game_name(name) == "bank_heist"


@pytest.mark.parametrize("name", ["CartPole-v1", "Pong2", "Pongg"])
def test_unknown_game_raises_usage_error(name):
    with pytest.raises(UsageError, match="unknown Atari game"):
        get_game_name(name)


def test_human_normalization_maps_random_to_zero_and_human_to_one():
    assert normalize_human_scores(
        [-20.7, 14.6, 7127.7], ["Pong", "Pong", "Alien"]
    ) == pytest.approx([0, 1, 1])


def test_published_game_names_are_already_normalized():
    games = load_published_scores()
    assert [get_game_name(game) for game in games.index] == games.index.tolist()
    assert games.count().tolist() == [57, 57, 26, 26]
    assert (games["human"] > games["random"]).all()
