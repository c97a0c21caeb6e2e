"""ReaPER: prioritized replay adjusted for the reliability of TD targets (Pleiss et al., 2026)."""

from collections.abc import Set
from typing import ClassVar

import numpy as np

from replaykit.core.settings import Fraction, Positive
from replaykit.errors import UsageError
from replaykit.methods import reliability_kernels as kernels
from replaykit.replay.append_kernel import LAST
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import ReplayMethod, Sampler
from replaykit.replay.prioritised import GlobalImportance
from replaykit.replay.view import ReplayView
from replaykit.replay.windows import Transitions

ERROR_RANGE = (1e-12, 1e12)
"""Errors are clipped to this, so that no float32 priority is zero or infinite."""


class ReliabilityAdjusted(Sampler):
    """p_t = e_t^α R_t^ω, with e_t = |δ_t| + ε and R_t = (e_1 + … + e_t) / S.

    S is the sum of e over the episode, or the largest such sum if the episode is unfinished. Sums
    cover the items in the replay, and a new item gets the largest e so far.

    Priorities are never stale. A step stores p_t S^ω, so a changed error requires recomputing
    only the rest of its episode, which is deferred until the next batch. With episodes of L steps
    and N items, a batch costs O(B L + N / L).
    """

    needs: ClassVar[Set[Need]] = {"td_error", "transitions"}
    assumes_fifo = True
    reads_episodes = True

    alpha: Fraction = 0.4
    omega: Fraction = 0.2
    epsilon: Positive = 1e-6

    def start(self, replay: ReplayView) -> None:
        if not isinstance(replay.windows, Transitions):
            raise UsageError(f"ReaPER needs transitions as items, not {replay.windows}")
        if replay.capacity < replay.envs:
            raise UsageError(f"ReaPER needs capacity={replay.capacity} >= envs={replay.envs}")
        shape = replay.envs, replay.step_capacity // replay.envs
        self.step_values = np.zeros((3, *shape), np.float32)
        """[ERROR, ERROR_POWER or PRIORITY, env, t % rows], so that an episode is contiguous."""
        self.step_slots = np.zeros(shape, np.int32)
        self.slot_episodes = np.full(replay.capacity, -1)
        """The episode of each slot's item. Episodes are numbered in the order of their starts."""
        self.latest_episodes = np.full(replay.envs, -1)
        self.episodes = np.zeros(0, kernels.EPISODE)
        """Rows for the episodes `first_episode` to `episode_count` − 1, and then unused rows."""
        self.first_episode = self.episode_count = 0
        self.max_error, self.is_stale = 1.0, False
        self.total_priority = self.min_priority = 1.0

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        if self.episode_count - self.first_episode + len(slots) > len(self.episodes):
            self._reallocate_episodes(len(slots))
        ids = replay.ids(slots)
        self.episode_count = kernels.add_items(
            self.episodes,
            self.first_episode,
            self.episode_count,
            self.latest_episodes,
            self.slot_episodes,
            self.step_slots,
            slots,
            ids,
            replay.read("episode", ids),
            replay.read("flags", ids) & LAST,
        )
        self._set_errors(slots, ids, np.full(len(slots), self.max_error))

    def update(self, replay: ReplayView, batch: Batch) -> None:
        errors = np.abs(batch.td_error, dtype=np.float64) + self.epsilon
        if errors.shape != batch.slots.shape:
            raise UsageError(f"td_error must have shape {batch.slots.shape}, not {errors.shape}")
        if not (max_error := float(errors.max())) < np.inf:
            raise UsageError(f"td_error must be finite, not {max_error}")
        self.max_error = max(self.max_error, max_error)
        self._set_errors(batch.slots, batch.ids, errors)

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        episodes, quantiles = self._refresh_priorities(), replay.rng.random(batch_size)
        return kernels.find_slots(episodes, self.step_values, self.step_slots, quantiles)

    def probabilities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        return self.get_priorities(replay, slots) / self.total_priority

    def get_min_probability(self, replay: ReplayView) -> float:
        self._refresh_priorities()
        return self.min_priority / self.total_priority

    def get_priorities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        """p of the item in each of `slots`."""
        episodes, ids = self._refresh_priorities(), replay.ids(slots)
        indices = self.slot_episodes[slots] - self.first_episode
        return kernels.gather_priorities(episodes, self.step_values, indices, ids)

    def estimate_bytes_per_item(self) -> int:
        return 32

    def _set_errors(self, slots: np.ndarray, ids: np.ndarray, errors: np.ndarray) -> None:
        indices = self.slot_episodes[slots] - self.first_episode
        kernels.set_errors(
            self.episodes, self.step_values, indices, ids, errors, self.alpha, *ERROR_RANGE
        )
        self.is_stale = True

    def _refresh_priorities(self) -> np.ndarray:
        """Recompute what has changed since the last call, and return the episodes' rows."""
        episodes = self.episodes[: self.episode_count - self.first_episode]
        if self.is_stale:
            self.total_priority, self.min_priority = kernels.refresh_priorities(
                episodes, self.step_values, self.omega
            )
            self.is_stale = False
        return episodes

    def _reallocate_episodes(self, new_count: int) -> None:
        """Drop the rows of evicted episodes, and reserve at least `new_count` unused rows."""
        episodes = self.episodes[: self.episode_count - self.first_episode]
        is_evicted = (episodes["is_finished"] > 0) & (episodes["start"] == episodes["end"])
        evicted_count = int(np.append(is_evicted, False).argmin())
        unused_rows = np.zeros(new_count + len(episodes) // 8 + 8, kernels.EPISODE)
        self.episodes = np.concatenate(
            [episodes[evicted_count:], unused_rows], dtype=kernels.EPISODE
        )
        self.first_episode += evicted_count


METHODS = {
    "reaper": ReplayMethod(
        sampler=ReliabilityAdjusted(), weights=(GlobalImportance(beta=0.4, final_beta=1.0),)
    )
}
