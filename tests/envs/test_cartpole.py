import gymnasium as gym
import numpy as np
import pytest

from replaykit.core.rng import BatchedRNG
from replaykit.envs.cartpole import is_plain_cartpole
from replaykit.envs.make import make_env
from replaykit.envs.pack import PackEnv


def create_pack(create_env):
    return PackEnv([[create_env() for _ in range(3)] for _ in range(7)], BatchedRNG(range(7), ""))


@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 30}])
def test_episodes_equal_those_of_gym_make_bit_for_bit(options):
    pack = create_pack(lambda: make_env("CartPole-v1", options))
    reference = create_pack(lambda: gym.make("CartPole-v1", **options))
    assert pack._batch and not reference._batch  # Gymnasium's checker is a further wrapper.
    rng, lengths = np.random.default_rng(0), set()
    for _ in range(1_200):
        # A controller whose noise grows with the run, so that some episodes reach the time limit.
        noise = rng.normal(0, np.arange(7)[:, None] / 4, pack.shape)
        action = (pack.observation[..., 2:].sum(2) > noise).astype(np.int64)
        active = rng.random(pack.shape) < 0.9
        for actual, expected in zip(
            pack.step(action, active), reference.step(action, active), strict=True
        ):
            np.testing.assert_array_equal(actual, expected, strict=True)
        assert pack.ended_episodes == reference.ended_episodes
        assert pack._batch.states.tolist() == [e.unwrapped.state.tolist() for e in reference.envs]
        lengths |= {episode.length for episode in pack.ended_episodes}
    assert max(lengths) == options.get("max_episode_steps", 500) > min(lengths)


def test_invalid_action_fails_only_its_run():
    pack = create_pack(lambda: make_env("CartPole-v1"))
    action = np.zeros(pack.shape, np.int64)
    action[2, 1] = 2
    pack.step(action, np.ones(pack.shape, bool))
    assert list(pack.failures) == [2]


def test_variants_are_not_batched():
    assert not is_plain_cartpole(make_env("CartPole-v1", {"sutton_barto_reward": True}))
    assert not is_plain_cartpole(gym.wrappers.ClipReward(make_env("CartPole-v1"), 0, 0.5))
