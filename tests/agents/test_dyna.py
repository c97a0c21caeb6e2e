import numpy as np
import pytest
from agent_cases import SHORT_DYNA
from support import (
    assert_same_result,
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents.dqn import DQN
from replaykit.agents.dyna import Dyna
from replaykit.envs.grids import MAZE, make_grid
from replaykit.errors import UsageError
from replaykit.replay import Batch


def test_dyna_with_the_replay_model_equals_dqn():
    dyna = SHORT_DYNA.replace(model="replay")
    dqn = DQN(**{name: value for name, value in dyna.values().items() if name in DQN.fields})
    assert_same_result(*train_pack([dyna]), *train_pack([dqn]))


def test_forward_model_learns_the_maze():
    grid = make_grid(MAZE)
    state, action = np.indices(grid.moves.shape).reshape(2, -1)
    # Only one pair reaches the goal, so repeat it. No step starts there.
    repeat_counts = np.where(grid.moves.ravel() == grid.goal, 20, 1) * (state != grid.goal)
    state, action = state.repeat(repeat_counts)[None], action.repeat(repeat_counts)[None]
    next_state = grid.moves[state, action]
    real_batch = Batch(
        observation=grid.windows[state].astype(np.float32),
        action=action,
        reward=(next_state == grid.goal).astype(np.float32),
        discount=(0.95 * (next_state != grid.goal)).astype(np.float32),
        next_observation=grid.windows[next_state].astype(np.float32),
    )
    model = start_job([Dyna(learning_rate=0.015, hidden=(64,))]).agent.model
    for _ in range(400):
        model.train_step(real_batch)
    predicted_batch = model.predict_batch(Batch(observation=real_batch.observation, action=action))
    np.testing.assert_array_equal(predicted_batch.next_observation, real_batch.next_observation)
    np.testing.assert_allclose(predicted_batch.reward, real_batch.reward, atol=0.1)
    np.testing.assert_allclose(predicted_batch.discount, real_batch.discount, atol=0.1)


def test_q_update_uses_predicted_rewards():
    job = start_job([SHORT_DYNA])
    job.agent.model.networks[1].bias2.data.fill_(50)  # The maze itself has rewards of at most 1.
    assert run_to_completion(job)[0].curves["abs_td_error"][0] == pytest.approx(50, abs=1)


def test_continuous_observations_are_regressed_without_thresholding():
    assert Dyna(env="replaykit/FourRooms-v0").has_binary_observations()
    job = start_job([Dyna(env="CartPole-v1", steps=400, learning_rate=0.01, eval_episodes=0)])
    model, replay = job.agent.model, job.agent.replay
    while job.agent.steps[0] < 399:
        job.advance()
    real_batch = replay.sample(100)
    error = model.predict_batch(real_batch).next_observation - real_batch.next_observation
    assert np.abs(error).mean() < 0.2 * np.abs(real_batch.next_observation).mean()


@pytest.mark.parametrize(
    ("overrides", "message"), [({"n_step": 3}, "one step"), ({"env": "ALE/Pong-v5"}, "vectors")]
)
def test_forward_model_rejects_n_step_and_images(overrides, message):
    with pytest.raises(UsageError, match=message):
        Dyna(**overrides).check("cpu")
    Dyna(model="replay", **overrides).check("cpu")


def test_warmup_until_reward_acts_at_random_and_counts_updates_from_the_first_reward():
    settings = Dyna(warmup_until_reward=True, updates_per_step=2, episodes=2, eval_episodes=0)
    job = settings.start([settings] * 3, range(3))
    agent, results = job.agent, {}
    while not job.done:
        is_warming_up = agent.extends_warmup.copy()
        assert agent.compute_epsilon().tolist() == np.where(is_warming_up, 1, 0.1).tolist()
        assert not (is_warming_up.any() and agent.updates)
        results |= job.advance()
    for run, result in results.items():
        episodes = job.loggers[run].episodes.to_arrays()
        first_reward_step = episodes["step"][episodes["return"] > 0][0]
        assert first_reward_step > settings.warmup_steps
        trained_steps = episodes["step"][-1] - first_reward_step + 1
        assert result.curves["updates"][-1] == 2 * trained_steps
