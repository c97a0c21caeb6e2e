import numpy as np
import pytest
from support import assert_pack_matches_alone, assert_resumes_exactly

from replaykit.agents.tabular_dyna import TabularDyna, resample_transition, search_forward_model
from replaykit.envs.grids import FOUR_ROOMS, make_grid
from replaykit.errors import UsageError

GRID = make_grid(FOUR_ROOMS)
GOAL = GRID.goal
STOCHASTIC_ENV = "replaykit/FourRoomsStochastic-v0"


def sample_model(transition_counts, sample_count=6_000, **settings):
    """Columns s, a, reward, terminal and s′, resampled from the first of `transition_counts`."""
    counts = np.zeros((104, 4, 104), np.int32)
    for transition, count in transition_counts.items():
        counts[transition] = count
    reverse_counts = counts.reshape(-1, 104).T.copy()
    config, rng = TabularDyna(**settings).create_kernel_config(104, 4), np.random.default_rng(0)
    first = next(iter(transition_counts))
    return np.array(
        [
            resample_transition(counts, reverse_counts, GOAL, config, first, rng)
            for _ in range(sample_count)
        ]
    ).T


def test_replay_returns_the_stored_transition():
    assert sample_model({(3, 1, GOAL): 1}, 2).T.tolist() == [[3, 1, 1, 1, GOAL]] * 2


@pytest.mark.parametrize(
    ("settings", "probability"),
    [({}, 51 / 154), ({"prior_per": "distribution"}, (50 + 1 / 104) / 51), ({"prior": 0}, 1)],
)
def test_forward_model_samples_the_dirichlet_posterior(settings, probability):
    state, action, _, _, next_state = sample_model({(3, 1, 4): 50}, model="forward", **settings)
    assert (set(state), set(action)) == ({3}, {1})
    assert (next_state == 4).mean() == pytest.approx(probability, abs=0.02)


def test_backward_model_resamples_state_and_action_only():
    transition_counts = {(3, 1, GOAL): 300, (5, 2, GOAL): 100}
    state, action, reward, terminal, next_state = sample_model(transition_counts, model="backward")
    assert (reward & terminal & (next_state == GOAL)).all()
    assert ((state == 3) & (action == 1)).mean() == pytest.approx(301 / 816, abs=0.02)
    assert ((state == 5) & (action == 2)).mean() == pytest.approx(101 / 816, abs=0.02)


@pytest.mark.parametrize(("independent", "probability"), [(True, 0.75 * 0.25), (False, 0)])
def test_reward_without_termination_requires_independent_outcomes(independent, probability):
    transition_counts = {(3, 1, GOAL): 30, (3, 1, 4): 10}
    _, _, reward, terminal, _ = sample_model(
        transition_counts, model="forward", prior=0, independent_outcomes=independent
    )
    assert reward.mean() == pytest.approx(0.75, abs=0.02)
    assert (reward > terminal).mean() == pytest.approx(probability, abs=0.02)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_search_of_an_exact_model_finds_rewards_within_its_depth(depth):
    counts = np.eye(104, dtype=np.int32)[GRID.moves]
    counts[GOAL] = 0
    config, state = TabularDyna(search_depth=depth, prior=0).create_kernel_config(104, 4), GOAL
    for distance in (1, 2, 3, 4):
        state = GRID.moves[state, 0]
        values = search_forward_model(np.zeros((104, 4)), counts, GOAL, config, state)
        assert values.max() == pytest.approx(0.99 ** (distance - 1) if distance <= depth else 0)


def test_search_bootstraps_on_q_under_the_posterior_without_modifying_q():
    q, counts = np.zeros((104, 4)), np.zeros((104, 4, 104), np.int32)
    q[4, 2], counts[3, 1, 4] = 1, 6
    values = search_forward_model(
        q, counts, GOAL, TabularDyna(search_depth=1).create_kernel_config(104, 4), 3
    )
    assert values / 0.99 == pytest.approx([1 / 104, 7 / 110, 1 / 104, 1 / 104])
    assert q.sum() == 1


def test_planning_steps_follow_every_real_steps_transitions():
    scores = TabularDyna(episodes=5, real_steps=3, planning_steps=7).compute(0).scores
    assert scores["updates"] == scores["total_steps"] + 7 * (scores["total_steps"] // 3)


def test_replay_approaches_shortest_paths_in_fewer_steps_than_q_learning():
    replay, q_learning = (TabularDyna(episodes=400, planning_steps=p).compute(0) for p in (8, 0))
    assert 7 < replay.scores["final_length"] < 12  # Shortest paths average 7.6, and ε is 0.1.
    assert replay.scores["total_steps"] < q_learning.scores["total_steps"]
    assert replay.curves["step"][-1] == replay.scores["total_steps"]


def test_time_limit_truncates_an_episode():
    result = TabularDyna(env="replaykit/Maze-v0", episodes=60, step_size=0).compute(0)
    assert max(result.curves["episode_length"]) == 2_000


def test_results_are_identical_alone_packed_and_resumed(tmp_path):
    models = ["replay", "forward", "backward"] * 2
    runs = [TabularDyna(env=STOCHASTIC_ENV, episodes=5, model=model) for model in models]
    assert_pack_matches_alone(runs, 0)
    assert_resumes_exactly(runs, tmp_path)


def test_non_grid_environments_are_rejected():
    with pytest.raises(UsageError, match="needs a gridworld"):
        TabularDyna(env="CartPole-v1").check("cpu")
