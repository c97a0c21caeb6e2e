"""The environments of a pack, stepped together. Resets produce no transitions."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG
from replaykit.envs.cartpole import CartPoleBatch, is_plain_cartpole
from replaykit.envs.make import Env, get_spaces
from replaykit.envs.observations import to_record
from replaykit.envs.wrappers import SCORE_KEY, WrapperState, get_wrapper_state, load_wrapper_state


class Step(NamedTuple):
    """One step of every environment, as [runs, envs, ...]. Inactive rows are undefined."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    """At an episode's end, its final observation and not the next episode's first."""
    terminal: np.ndarray
    """No value is bootstrapped from `next_observation`."""
    last: np.ndarray
    """This step ends its episode, by termination or truncation."""


class Episode(NamedTuple):
    run: int
    score: float
    length: int
    stats: Mapping[str, float]
    """The last step's `info["episode_stats"]` and `info["is_success"]`, where provided."""


class ActionMap:
    """Maps an agent's actions [n, ...] to n elements of `space`.

    Discrete actions are offset by `space.start`. Box actions are rescaled from [−1, 1], cast to
    the Box's dtype and clipped, since rounding can exceed a bound.
    """

    def __init__(self, space: gym.Space[Any]) -> None:
        self._scale, self._offset = None, getattr(space, "start", 0)
        if isinstance(space, gym.spaces.Box):
            self._low, self._high = space.low, space.high
            # Halved first, so that no sum overflows the dtype.
            self._scale = space.high / 2 - space.low / 2
            self._offset = space.high / 2 + space.low / 2

    def __call__(self, actions: np.ndarray) -> Any:
        if self._scale is None:
            return (actions + self._offset).tolist()
        scaled = actions.reshape(-1, *self._scale.shape) * self._scale + self._offset
        np.minimum(np.maximum(scaled, self._low, out=scaled), self._high, out=scaled)
        return scaled.astype(self._low.dtype, copy=False)


class PackEnv(Stateful):
    """Steps `envs[run][index]`, seeding every episode from the run's generator in `rng`.

    A checkpoint holds each episode's seed and actions, and restores a deterministic environment
    exactly by repeating them. An environment or wrapper that carries state across episodes must
    define `state_dict` and `load_state_dict`.
    """

    checkpoint_exclude = (
        "envs",
        "spaces",
        "ended_episodes",
        "scores",
        "_action_map",
        "_batch",
        "_stateful_wrapper_mask",
    )

    def __init__(self, envs: Sequence[Sequence[Env]], rng: BatchedRNG) -> None:
        self.envs, self.rng = [env for run_envs in envs for env in run_envs], rng
        self.spaces = get_spaces(self.envs[0])
        self.shape = (len(envs), len(envs[0]))
        self._action_map = ActionMap(self.envs[0].action_space)
        shape, dtype = self.spaces.observation
        if np.dtype(dtype).names:
            convert = partial(to_record, dtype=dtype)
            self.envs = [gym.wrappers.TransformObservation(e, convert, None) for e in self.envs]
        self.observation = np.zeros(self.shape + shape, dtype)
        """The current observations, [runs, envs, ...]."""
        self.first = np.ones(self.shape, bool)
        """True where the current observation begins an episode."""
        self.ended_episodes: list[Episode] = []
        """The episodes that the last step ended."""
        self.scores = np.zeros(len(self.envs))
        """The last step's rewards [runs × envs] beneath any plain wrappers, which are reported."""
        self.failures: dict[int, str] = {}
        """Run index -> the exception that one of its environments raised."""
        self.restarted: set[int] = set()
        """The runs with an episode that could not be restored from a checkpoint."""
        self._seeds = [0] * len(self.envs)
        self._states_before_reset: dict[int, Any] = {}
        self._stateful_wrapper_mask = [bool(get_wrapper_state(env)) for env in self.envs]
        self._wrapper_states: dict[int, WrapperState] = {}
        self._episode_returns = [0.0] * len(self.envs)
        self._episode_actions: list[list[Any]] = [[] for _ in self.envs]
        self._batch = CartPoleBatch(self.envs) if all(map(is_plain_cartpole, self.envs)) else None
        self.restart(self.first)

    def step(self, action: np.ndarray, active: np.ndarray) -> Step:
        """Apply `action` [runs, envs, ...] where `active` [runs, envs] is true."""
        env_count, envs_per_run = len(self.envs), self.shape[1]
        env_actions = self._action_map(action.reshape(env_count, *action.shape[2:]))
        next_observation = self.observation.copy()
        flat_next = next_observation.reshape(env_count, *next_observation.shape[2:])
        rewards = self.scores = np.zeros(env_count)
        terminal, last = np.zeros(env_count, bool), np.zeros(env_count, bool)
        self.ended_episodes, reset_observations, scores = [], {}, {}
        remaining = active.ravel()
        if batch := self._batch:
            is_stepped = batch.step(action.reshape(env_count), remaining, flat_next)
            remaining, rewards[is_stepped] = remaining ^ is_stepped, batch.reward
            for env_index in is_stepped.nonzero()[0].tolist():
                self._episode_actions[env_index].append(env_actions[env_index])
                self._episode_returns[env_index] += batch.reward
        for env_index in remaining.nonzero()[0].tolist():
            try:
                if batch:
                    batch.write_env(env_index)
                env, env_action = self.envs[env_index], env_actions[env_index]
                self._episode_actions[env_index].append(env_action)
                flat_next[env_index], reward, terminated, truncated, info = env.step(env_action)
                rewards[env_index] = reward
                if info and SCORE_KEY in info:
                    reward = scores[env_index] = info[SCORE_KEY]
                self._episode_returns[env_index] += float(reward)
                if terminated or (info and info.get("terminal")):
                    terminal[env_index] = True
                if terminated or truncated:
                    last[env_index] = True
                    self.ended_episodes.append(self._summarize_episode(env_index, info))
                    reset_observations[divmod(env_index, envs_per_run)] = self._reset(env_index)
            except Exception as error:  # Fail only this run, not the pack.
                self.failures[env_index // envs_per_run] = f"the environment raised {error!r}"

        if scores:
            self.scores = rewards.copy()
            self.scores[list(scores)] = list(scores.values())
        last = last.reshape(self.shape)
        step = Step(
            self.observation,
            action,
            rewards.reshape(self.shape),
            next_observation,
            terminal.reshape(self.shape),
            last,
        )
        self.first = np.where(active, last, self.first)
        self.observation = next_observation.copy() if reset_observations else next_observation
        for index, observation in reset_observations.items():
            self.observation[index] = observation
        return step

    def get_tables(self, run: int) -> Mapping[str, Any]:
        """The result tables of the first environment of `run`, if it defines `get_tables`."""
        return getattr(self.envs[run * self.shape[1]].unwrapped, "get_tables", dict)()

    def get_wrapper_state(self, run: int) -> WrapperState:
        """The state of the wrappers of the first environment of `run`, such as its statistics."""
        return get_wrapper_state(self.envs[run * self.shape[1]])

    def restart(self, mask: np.ndarray) -> None:
        """Discard the current episodes where `mask` [runs, envs] is true, and begin new ones."""
        for run, index in zip(*mask.nonzero(), strict=True):
            self.observation[run, index] = self._reset(run * self.shape[1] + index)
            self.first[run, index] = True

    def _summarize_episode(self, env_index: int, info: Mapping[str, Any]) -> Episode:
        stats = info.get("episode_stats", {})
        if info.get("is_success") is not None:
            stats = {**stats, "is_success": int(bool(info["is_success"]))}
        return Episode(
            env_index // self.shape[1],
            self._episode_returns[env_index],
            len(self._episode_actions[env_index]),
            stats,
        )

    def _reset(self, env_index: int) -> Any:
        env, generator = self.envs[env_index], self.rng.generators[env_index // self.shape[1]]
        self._seeds[env_index] = int(generator.integers(2**31))
        self._episode_returns[env_index], self._episode_actions[env_index] = 0.0, []
        if get_state := getattr(env.unwrapped, "state_dict", None):
            self._states_before_reset[env_index] = deepcopy(get_state())
        if self._stateful_wrapper_mask[env_index]:
            self._wrapper_states[env_index] = get_wrapper_state(env)
        observation = env.reset(seed=self._seeds[env_index])[0]
        if self._batch:
            self._batch.read_env(env_index)
        return observation

    def state_dict(self) -> dict[str, Any]:
        episode_actions = [np.array(actions) for actions in self._episode_actions]
        return super().state_dict() | {"_episode_actions": episode_actions}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._episode_actions = [
            actions.tolist() if self.spaces.action_count else list(actions)
            for actions in state["_episode_actions"]
        ]
        restored = [self._restore_episode(env_index) for env_index in range(len(self.envs))]
        unrestored_mask = ~np.reshape(restored, self.shape)
        self.restart(unrestored_mask)
        self.restarted.update(unrestored_mask.nonzero()[0].tolist())

    def _restore_episode(self, env_index: int) -> bool:
        """Repeat the episode's actions, and return whether they reproduce the saved state."""
        if env_index // self.shape[1] in self.failures:
            return True
        env, episode_return = self.envs[env_index], 0.0
        if env_index in self._states_before_reset:
            unwrapped: Any = env.unwrapped
            unwrapped.load_state_dict(deepcopy(self._states_before_reset[env_index]))
        if env_index in self._wrapper_states:
            load_wrapper_state(env, self._wrapper_states[env_index])
        observation = env.reset(seed=self._seeds[env_index])[0]
        for action in self._episode_actions[env_index]:
            observation, reward, terminated, truncated, info = env.step(action)
            episode_return += float(info.get(SCORE_KEY, reward) if info else reward)
            if terminated or truncated:
                return False
        if self._batch:
            self._batch.read_env(env_index)
        saved = self.observation[divmod(env_index, self.shape[1])]
        restored = np.array(observation, saved.dtype)
        pairs = [(restored[name], saved[name]) for name in saved.dtype.names or [...]]
        matches = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        return matches and episode_return == self._episode_returns[env_index]
