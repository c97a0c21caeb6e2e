"""Environments and a training-style loop for the tests of vector buffers."""

from collections import namedtuple
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

Step = namedtuple("Step", "observation action reward next_observation terminated truncated")


class CountingEnv(gym.Env):
    """Every observation is unique, and no reward is 0. Logs its own steps, as the reference."""

    observation_space = gym.spaces.Box(0, 2**30, (2,), np.int32)
    action_space = gym.spaces.Discrete(5)

    def __init__(self, index, end_probability):
        self.index, self.end_probability, self.count = index, end_probability, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < self.end_probability / 2
        return self.observe(), 1.0 + self.count % 7, bool(terminated), bool(truncated), {}

    def observe(self):
        self.count += 1
        return np.array([self.index + 1, self.count], np.int32)


class StepLog(gym.Wrapper):
    """Records the true steps of one environment, inside the vector environment's autoreset."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **arguments):
        if self.steps and not self.steps[-1].terminated:
            self.steps[-1] = self.steps[-1]._replace(truncated=True)
        self.observation, info = self.env.reset(**arguments)
        return self.observation, info

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.steps.append(
            Step(self.observation, action, reward, observation, terminated, truncated)
        )
        self.observation = observation
        return observation, reward, terminated, truncated, info


def make_logged_env(index, end_probability, wrap):
    return StepLog(wrap(CountingEnv(index, end_probability)))


def make_vector_env(
    mode, end_probabilities=(0.1, 0.3, 0.02), wrap=lambda env: env, cls=SyncVectorEnv
):
    factories = [partial(make_logged_env, i, p, wrap) for i, p in enumerate(end_probabilities)]
    return cls(factories, autoreset_mode=mode)


def iter_steps(envs, count, seed=0):
    """The arguments of `add` for `count` steps of the vector environment `envs`."""
    observation, _ = envs.reset(seed=seed)
    envs.action_space.seed(seed)
    for _ in range(count):
        action = envs.action_space.sample()
        next_observation, reward, terminated, truncated, info = envs.step(action)
        yield observation, action, reward, next_observation, terminated, truncated, info
        observation, done = next_observation, terminated | truncated
        if envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED and done.any():
            observation, _ = envs.reset(options={"reset_mask": done})


def gather_all(buffer):
    """Every item of `buffer`, oldest id first."""
    pack = buffer.pack
    ids = np.sort(pack.items.ids[:, : len(buffer)])
    return pack.windows.gather(pack.store, pack.run_indices, ids)[0]


def assert_same_batches(actual, expected):
    np.testing.assert_equal(vars(actual), vars(expected))
