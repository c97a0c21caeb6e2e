"""Gymnasium's goal environments: their goals in stored observations, and their reward function."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from replaykit.envs.observations import ObservationAdapter, is_image_space
from replaykit.envs.wrappers import iter_layers
from replaykit.errors import UsageError

ACHIEVED, DESIRED = GOAL_KEYS = ("achieved_goal", "desired_goal")
PROBE_STEPS = 100
PROBE_ROWS = 7

_FLATTENING_WRAPPERS = (ObservationAdapter, gym.wrappers.FlattenObservation)


class GoalTask:
    """The goal interface of `env`, for observations that are flat vectors or structured arrays.

    It calls only `compute_reward` and `compute_terminated`, so `env` may be in use elsewhere.
    """

    def __init__(self, env: Any) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            vector_env: Any = env.unwrapped
            if hasattr(vector_env, "env_fns"):
                env = vector_env.envs[0] if hasattr(vector_env, "envs") else vector_env.env_fns[0]()
        self.env, self.name = env, env.spec.id if env.spec else type(env.unwrapped).__name__
        layers = list(iter_layers(env))
        owner = next((layer for layer in layers if hasattr(layer, "compute_reward")), None)
        if owner is None or not _has_goals(space := getattr(owner, "observation_space", None)):
            raise UsageError(
                f"hindsight replay needs a goal environment, but {self.name} lacks compute_reward "
                "or a Dict observation with achieved_goal and desired_goal"
            )
        self.space: Any = space[DESIRED]  # type: ignore[index]
        self._adapter = env if isinstance(env, ObservationAdapter) and env.is_dict else None
        self._slices = self._locate_goals(layers[: layers.index(owner) + 1])
        self._reward_function = self._vectorize(owner.compute_reward)
        terminator = next((layer for layer in layers if hasattr(layer, "compute_terminated")), None)
        self._terminated_function = terminator and self._vectorize(terminator.compute_terminated)

    def get_goals(self, observations: np.ndarray, key: str) -> np.ndarray:
        """A writable view [n, ...] of the goal `key` in `observations` [n, ...]."""
        return observations[key] if observations.dtype.names else observations[:, self._slices[key]]

    def compute_outcomes(
        self, achieved: np.ndarray, desired: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rewards [n] and terminations [n] for stored goals [n, ...].

        Nothing terminates if the environment has no `compute_terminated`.
        """
        achieved, desired = self._restore(achieved, ACHIEVED), self._restore(desired, DESIRED)
        rewards = self._reward_function(achieved, desired)
        if not self._terminated_function:
            return rewards, np.zeros(len(rewards), bool)
        return rewards, self._terminated_function(achieved, desired).astype(bool)

    def validate_rewards(self) -> None:
        """Take random steps in `env`, and refuse rewards that differ from `compute_reward`."""
        env = self.env
        env.action_space.seed(0)
        env.reset(seed=0)
        for _ in range(PROBE_STEPS):
            observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            achieved, desired = (
                observation[key][None]
                if isinstance(observation, dict)
                else self.get_goals(observation[None], key)
                for key in GOAL_KEYS
            )
            (expected,), _ = self.compute_outcomes(achieved, desired)
            if not np.isclose(float(reward), expected, 1e-4, 1e-4):
                raise self.make_reward_error(float(reward), expected)
            if terminated or truncated:
                env.reset()

    def make_reward_error(self, actual: float, expected: float) -> UsageError:
        return UsageError(
            f"{self.name} paid {actual:g} where compute_reward(achieved_goal, desired_goal, {{}}) "
            f"is {expected:g}, so relabeled rewards would be wrong: the reward must depend on the "
            "goals alone, and a wrapper that changes it must define compute_reward too"
        )

    def _locate_goals(self, layers: list[Any]) -> dict[str, slice]:
        """Each key's range in a flat observation. `layers` end with `compute_reward`'s owner."""
        owner_space = dict_space = layers[-1].observation_space
        if owner_space[ACHIEVED].shape != self.space.shape or self.space.shape is None:
            raise UsageError(
                f"{self.name} must have achieved_goal and desired_goal arrays of one shape, not "
                f"{owner_space[ACHIEVED]} and {self.space}"
            )
        for layer in reversed(layers[:-1]):
            space = layer.observation_space
            if isinstance(layer, _FLATTENING_WRAPPERS):
                continue
            if _has_goals(space) and all(space[key] == owner_space[key] for key in GOAL_KEYS):
                dict_space = space
            elif isinstance(layer, gym.ObservationWrapper) or space != layer.env.observation_space:
                raise UsageError(
                    f"hindsight replay cannot find the goals of {self.name} after the wrapper "
                    f"{type(layer).__name__}: it must keep achieved_goal and desired_goal unchanged"
                )
        bounds = pairwise(accumulate(map(spaces.flatdim, dict_space.values()), initial=0))
        return {key: slice(*pair) for key, pair in zip(dict_space, bounds, strict=True)}

    def _restore(self, goals: np.ndarray, key: str) -> np.ndarray:
        """Stored `goals` [n, ...] in the shape and dtype of the environment."""
        space = self.space
        if self._adapter and is_image_space(space) and key in self._adapter.transposed_fields:
            goals = goals.transpose(0, 2, 3, 1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and (
            goals.shape[1:] != space.shape
        ):
            return np.array([spaces.unflatten(space, one_hot) for one_hot in goals])
        return goals.reshape(-1, *space.shape).astype(space.dtype, copy=False)

    def _vectorize(self, function: Callable[..., Any]) -> Callable[..., np.ndarray]:
        """`function` for batches of goals: one call if that matches a call per row."""
        space = deepcopy(self.space)
        space.seed(0)
        achieved, desired = np.array([[space.sample() for _ in range(PROBE_ROWS)] for _ in "ad"])
        desired[::2] = achieved[::2]
        try:
            expected = _call_per_row(function, achieved, desired)
        except Exception as error:
            raise UsageError(
                f"{self.name}'s {function.__name__}(achieved_goal, desired_goal, {{}}) raised "
                f"{error!r}: info is not stored, so it must depend on the goals alone"
            ) from error
        with suppress(Exception):  # A function of single goals may fail on a batch in any way.
            actual = _call_once(function, achieved, desired)
            if actual.shape == expected.shape and np.allclose(actual, expected):
                return partial(_call_once, function)
        return partial(_call_per_row, function)


def _call_per_row(function: Any, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    results = [function(*goals, {}) for goals in zip(achieved, desired, strict=True)]
    return np.array(results, np.float64).reshape(len(achieved))


def _call_once(function: Any, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    return np.asarray(function(achieved, desired, [{}] * len(achieved)))


def _has_goals(space: Any) -> bool:
    return isinstance(space, spaces.Dict) and all(key in space.spaces for key in GOAL_KEYS)
