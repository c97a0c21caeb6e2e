"""Hindsight replay and prior data in the Stable-Baselines3 classes."""

import numpy as np
import pytest
from sb3_support import create_env, create_model
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from replaykit.errors import UsageError
from replaykit.integrations import sb3
from replaykit.methods.prior_data import PriorData
from replaykit.replay import ReplayBuffer, ReplayMethod


@pytest.mark.parametrize(
    ("algorithm", "vector_class"),
    [("DQN", DummyVecEnv), ("SAC", DummyVecEnv), ("TD3", SubprocVecEnv)],
)
def test_hindsight_relabels_goals_and_rewards(algorithm, vector_class, tmp_path):
    env_options = {"n_bits": 12, "continuous": algorithm != "DQN", "max_steps": 5}
    env = make_vec_env(BitFlippingEnv, 2, env_kwargs=env_options, vec_env_cls=vector_class)
    try:
        model = create_model(algorithm, "her", env, policy="MultiInputPolicy").learn(80)
        model.save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "buffer")
        getattr(sb3, algorithm).load(tmp_path / "model")  # For inference, without an environment.
        model = getattr(sb3, algorithm).load(tmp_path / "model", env)
        model.load_replay_buffer(tmp_path / "buffer")
        samples = model.learn(8).replay_buffer.sample(500)
    finally:
        env.close()
    outcome = samples.next_observations
    is_success = (outcome["achieved_goal"] == outcome["desired_goal"]).all(dim=1)
    assert is_success.sum() > 100  # Random play almost never reaches the original goal.
    assert samples.rewards[:, 0].tolist() == (is_success.int() - 1).tolist()


def test_hindsight_needs_a_goal_environment():
    with pytest.raises(UsageError, match="needs a goal environment"):
        create_model("SAC", "her")


@pytest.fixture
def prior_method(tmp_path):
    """Pendulum steps with the reward 7 and the action 1, which is 0.5 in the buffer's scale."""
    buffer = ReplayBuffer.from_env(create_env("SAC").envs[0], 100)
    for step in range(10):
        buffer.add(np.zeros(3), [1.0], 7.0, np.zeros(3), truncated=step == 9)
    buffer.save(tmp_path / "prior.npz")
    return ReplayMethod(transforms=(PriorData(source=tmp_path / "prior.npz"),))


def test_prior_data_fills_half_of_each_batch(prior_method, tmp_path):
    model = create_model("SAC", prior_method).learn(30)
    model.save(tmp_path / "model", include=["replay_buffer"])
    model = sb3.SAC.load(tmp_path / "model", create_env("SAC"))
    samples = model.learn(30).replay_buffer.sample(8)
    assert (samples.rewards[:, 0] == 7).tolist() == [False] * 4 + [True] * 4
    assert samples.actions[4:, 0].tolist() == [0.5] * 4


def test_a_models_own_steps_keep_their_actions_as_prior_data(tmp_path):
    replay = create_model("SAC", "uniform").learn(1).replay_buffer.replay
    replay.save(tmp_path / "prior.npz")
    method = ReplayMethod(transforms=(PriorData(source=tmp_path / "prior.npz"),))
    samples = create_model("SAC", method).learn(1).replay_buffer.sample(2)
    assert samples.actions[1].item() == pytest.approx(replay.sample(1).action.item(), abs=1e-6)


def test_transformed_n_step_returns_cannot_be_normalized(prior_method):
    model = create_model("SAC", prior_method, VecNormalize(create_env("SAC")), n_steps=2)
    with pytest.raises(UsageError, match="use norm_reward=False or n_steps=1"):
        model.learn(30)
