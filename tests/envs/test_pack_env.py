from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest

from replaykit.core.checkpoint import load_state, save_state
from replaykit.core.rng import BatchedRNG
from replaykit.envs.make import make_env
from replaykit.envs.pack import ActionMap, PackEnv

ACTIVE = np.ones((1, 1), bool)


class CounterEnv(gym.Env):
    """Visits 0, 1, 2, then 100, 101, 102, and so on. Its reward is the action it was given."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Box(1, 5, (1,))
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.position, self.episodes = 100 * self.episodes, self.episodes + 1
        return [self.position], {}

    def step(self, action):
        self.position += 1
        return [self.position], action[0], False, self.position % 100 == 2, {}


class StatefulCounterEnv(CounterEnv):
    def state_dict(self):
        return {"episodes": self.episodes}

    def load_state_dict(self, state):
        self.episodes = state["episodes"]


def make_pack(env):
    return PackEnv([[env]], BatchedRNG([0], "episodes"))


def step_randomly(pack, steps, seed=0):
    rng = np.random.default_rng(seed)
    shape, action_count = pack.spaces.action.shape, pack.spaces.action_count
    actions = (
        rng.integers(action_count, size=steps)
        if action_count
        else rng.uniform(-1, 1, (steps, *shape)).astype("f")
    )
    return [pack.step(np.asarray(action)[None, None], ACTIVE) for action in actions]


def save_and_restore(create_env, steps, directory):
    original, restored = make_pack(create_env()), make_pack(create_env())
    step_randomly(original, steps)
    save_state(original, directory / "envs.npz")
    load_state(restored, directory / "envs.npz")
    return original, restored


def test_reset_creates_no_transition_and_truncation_is_not_terminal():
    steps = step_randomly(make_pack(CounterEnv()), 3)
    actual = [
        (s.observation.item(), s.next_observation.item(), s.terminal.item(), s.last.item())
        for s in steps
    ]
    assert actual == [(0, 1, False, False), (1, 2, False, True), (100, 101, False, False)]


def test_actions_are_rescaled_to_the_environment():
    pack = make_pack(CounterEnv())
    assert [pack.step(np.full((1, 1, 1), a), ACTIVE).reward.item() for a in (-1, 0.5, 1)] == [
        1,
        4,
        5,
    ]


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("CartPole-v1", {}),
        ("FrozenLake-v1", {}),
        ("Ant-v5", {}),
        ("Humanoid-v4", {}),
        ("replaykit/Seaquest-ram-v0", {"sticky_actions": 0.25, "max_frames": 400}),
        ("replaykit/Pong-pixels-v0", {"max_frames": 400}),
    ],
)
def test_environment_resumes_exactly_mid_episode(env_id, options, tmp_path):
    original, restored = save_and_restore(lambda: make_env(env_id, options), 130, tmp_path)
    assert not restored.restarted
    np.testing.assert_equal(
        step_randomly(restored, 90, seed=1), step_randomly(original, 90, seed=1)
    )


def test_state_carried_between_episodes_is_restored_or_else_reported(tmp_path):
    original, restored = save_and_restore(StatefulCounterEnv, 7, tmp_path)
    np.testing.assert_equal(step_randomly(restored, 4), step_randomly(original, 4))
    _, restored = save_and_restore(CounterEnv, 7, tmp_path)
    assert restored.restarted == {0}
    assert restored.first.all()


@pytest.mark.parametrize("action_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("box_dtype", [np.float16, np.float32, np.float64])
def test_rescaled_actions_lie_inside_the_box(box_dtype, action_dtype):
    bounds = [*combinations(np.arange(-20, 21) / 10, 2), (-60_000, 60_000), (3, 3)]
    low, high = np.array(bounds, box_dtype).T
    space = gym.spaces.Box(low, high, dtype=box_dtype)
    actions = np.repeat(np.array([[-1], [1], [0], [1.001]], action_dtype), len(bounds), axis=1)
    actual = ActionMap(space)(actions)
    assert all(space.contains(action) for action in actual)
    tolerance = 4 * np.finfo(box_dtype).eps
    np.testing.assert_allclose(actual, [low, high, low / 2 + high / 2, high], 0, tolerance)
