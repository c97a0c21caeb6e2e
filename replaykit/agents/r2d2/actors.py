"""Recurrent actors, and the recurrent states that are stored with a replay's sequences."""

from collections.abc import Callable

import numpy as np

from replaykit.agents.q_learning import select_epsilon_greedy
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG
from replaykit.envs.pack import Step
from replaykit.replay.batch import Batch
from replaykit.replay.pack import PackReplay
from replaykit.replay.sequences import Sequences

type NetworkStep = Callable[[Batch, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""(inputs [runs, envs, 1, ...], state [runs, envs, size]) -> (Q [runs, envs, actions], state)."""


class RecurrentActors(Stateful):
    """One ε-greedy actor per environment of each run.

    `epsilon` broadcasts to [runs, envs], and `reward_clip` is [runs, 1].
    """

    def __init__(
        self,
        step_network: NetworkStep,
        state_size: int,
        epsilon: np.ndarray,
        reward_clip: np.ndarray,
        rng: BatchedRNG,
    ) -> None:
        self.step_network, self.rng = step_network, rng
        self.epsilon, self.reward_clip = epsilon, reward_clip
        # The first step broadcasts these to the number of environments.
        self.state = np.zeros((len(rng), 1, state_size), np.float32)
        self.q = np.zeros((len(rng), 1, 1), np.float32)
        self.previous_action = np.zeros((len(rng), 1), np.int64)
        self.previous_reward = np.zeros((len(rng), 1), np.float32)

    def __call__(
        self, observation: np.ndarray, first: np.ndarray, active: np.ndarray | None = None
    ) -> np.ndarray:
        """Actions [runs, envs]. The state is reset where `first`, and advances where `active`."""
        inputs = Batch(
            observation=observation,
            previous_action=np.where(first, 0, self.previous_action),
            previous_reward=np.where(first, 0, self.previous_reward),
        )
        state = np.where(first[..., None], 0, self.state)
        self.q, state = self.step_network(inputs[:, :, None], state)
        self.state = _select_active(active, state, self.state)
        uniform_samples = self.rng.uniform(first.shape[1], active=active)
        return select_epsilon_greedy(self.q, self.epsilon, uniform_samples)

    def observe(self, step: Step, active: np.ndarray | None = None) -> None:
        """Store the action and reward of `step` as the network's next inputs."""
        reward = step.reward.clip(-self.reward_clip, self.reward_clip).astype(np.float32)
        self.previous_action = _select_active(active, step.action, self.previous_action)
        self.previous_reward = _select_active(active, reward, self.previous_reward)


def _select_active(active: np.ndarray | None, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return new if active is None else np.where(active.reshape(-1, *[1] * (new.ndim - 1)), new, old)


def compute_actor_epsilons(actor_count: int) -> np.ndarray:
    """ε_i = 0.4^(1 + 7i/(N − 1)) for actor i of N (Horgan et al., 2018), or 0.1 if N = 1."""
    return 0.4 ** np.linspace(1, 8, actor_count) if actor_count > 1 else np.array([0.1])


class StoredStates(Stateful):
    """One recurrent state per window: the actor's, before the window's first observation.

    Every `trace_every`-th slot also stores the actor's output h after each trained step.
    """

    checkpoint_exclude = ("replay", "windows")

    def __init__(self, replay: PackReplay, state_size: int, trace_every: int | None) -> None:
        assert isinstance(replay.windows, Sequences)
        self.replay, self.windows, self.trace_every = replay, replay.windows, trace_every
        run_count, capacity = replay.items.ids.shape
        self.traced_slots = np.arange(0, capacity if trace_every else 0, trace_every or 1)
        self.initial_states = np.zeros((run_count, capacity, state_size), np.float32)
        trace_shape = (run_count, len(self.traced_slots), self.windows.length, state_size // 2)
        self.traces = np.zeros(trace_shape, np.float32)
        ring_size = (self.windows.burn_in + self.windows.length + 2) * replay.store.envs
        self._ring_buffer = np.zeros((run_count, ring_size, state_size), np.float32)
        """The state after each recent step, at index step id % ring_size."""

    def add(self, state: np.ndarray, slots: np.ndarray) -> None:
        """Record `state` [runs, envs, size], which follows the step that filled `slots`."""
        replay, ring_buffer = self.replay, self._ring_buffer
        env_count, ring_size = replay.store.envs, ring_buffer.shape[1]
        newest_ids = (replay.store.step_counts[:, None] - 1) * env_count + np.arange(env_count)
        ring_buffer[replay.run_indices[:, None], newest_ids % ring_size] = state

        runs, slots = (slots >= 0).nonzero()[0], slots[slots >= 0]
        if not len(runs):
            return
        anchors = replay.items.ids[runs, slots]
        preceding_ids = anchors - (self.windows.burn_in + 1) * env_count
        in_episode = preceding_ids >= replay.store.get_episode_bounds(runs, anchors)[0]
        self.initial_states[runs, slots] = np.where(
            in_episode[:, None], ring_buffer[runs, preceding_ids % ring_size], 0
        )
        if self.trace_every:
            is_traced = slots % self.trace_every == 0
            ids = anchors[is_traced, None] + env_count * np.arange(self.windows.length)
            outputs = ring_buffer[runs[is_traced, None], ids % ring_size, : self.traces.shape[3]]
            self.traces[runs[is_traced], slots[is_traced] // self.trace_every] = outputs
