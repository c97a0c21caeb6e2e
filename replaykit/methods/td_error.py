"""Methods based on the TD error δ: rank-based PER, LAP, PAL, LaBER and ReLo.

A loss weight carries no gradient, so w δ² can have the gradient of any other loss of δ. The Huber
and PAL losses are implemented that way, so an agent needs only a squared loss.
"""

from collections.abc import Set
from typing import ClassVar

import numpy as np

from replaykit.core.settings import Count, NonNegative, Positive
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import LossWeight, ReplayMethod, Uniform
from replaykit.replay.prioritised import Importance, Prioritised
from replaykit.replay.scaling import PerMillionSteps, ScalableCount
from replaykit.replay.view import ReplayView


class Rank(Prioritised):
    """p = rank^−α, where the largest |δ| has rank 1 (Schaul et al., 2016).

    Between sorts, an item's rank is its index in the errors of the last sort. Items that were
    never sampled have rank 1.
    """

    needs: ClassVar[Set[Need]] = {"td_error"}

    stratified: bool = True
    alpha: NonNegative = 0.7
    sort_every: ScalableCount = PerMillionSteps(1_000)
    """The minimum number of updates between sorts. The interval is also at least size / 100.

    The amortized cost of sorting is therefore logarithmic in the replay's size.
    """

    def start(self, replay: ReplayView) -> None:
        super().start(replay)
        self.keys = np.zeros((len(replay.runs), replay.capacity), np.float32)
        """−|δ| of each item, so that rank 1 sorts first."""
        self.sorted_keys = [np.zeros(0, np.float32) for _ in replay.runs]
        self.update_count = 0
        self.next_sort_update = np.zeros(len(replay.runs), np.int64)

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        super().added(replay, slots)
        self._set_keys(slots, np.full(slots.shape, -np.inf))

    def priorities(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        keys = -np.abs(batch.td_error, dtype=np.float32)
        larger_counts = list(map(np.ndarray.searchsorted, self.sorted_keys, keys, strict=True))
        return (1.0 + np.array(larger_counts)) ** -self.alpha

    def update(self, replay: ReplayView, batch: Batch) -> None:
        self._set_keys(batch.slots, -np.abs(batch.td_error))
        super().update(replay, batch)
        if (is_due := self.next_sort_update == self.update_count).any():
            self._sort_items(np.where(is_due, replay.size[:, 0], 0))
            self.next_sort_update[is_due] += self.get_sort_interval(replay.size[is_due, 0])
        self.update_count += 1

    def get_sort_interval(self, size: np.ndarray) -> np.ndarray:
        """The number of updates between sorts of a replay with `size` items."""
        return np.maximum(size // 100, self.sort_every)

    def estimate_bytes_per_item(self) -> int:
        return super().estimate_bytes_per_item() + 8

    def _set_keys(self, slots: np.ndarray, keys: np.ndarray) -> None:
        valid_mask = slots >= 0
        self.keys[valid_mask.nonzero()[0], slots[valid_mask]] = keys[valid_mask]

    def _sort_items(self, sizes: np.ndarray) -> None:
        """Recompute the ranks of each run's first `sizes` items."""
        slots = np.arange(sizes.max())
        ranks = np.ones((len(sizes), len(slots)))
        for run in sizes.nonzero()[0]:
            order = self.keys[run, : sizes[run]].argsort()
            self.sorted_keys[run] = keys = self.keys[run, order]
            ranks[run, order] += keys.searchsorted(keys)  # Ties have equal ranks.
        self.trees.set_priorities(np.where(slots < sizes[:, None], slots, -1), ranks**-self.alpha)


class LossAdjusted(Prioritised):
    """LAP's priority, p = max(|δ|, 1)^α (Fujimoto et al., 2020)."""

    needs: ClassVar[Set[Need]] = {"td_error"}

    alpha: NonNegative = 0.4

    def priorities(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        return np.maximum(np.abs(batch.td_error), 1) ** self.alpha


class Huber(LossWeight):
    """w = 1 / max(|δ|, 1), which gives ½ w δ² the gradient of Huber's loss."""

    needs: ClassVar[Set[Need]] = {"critic_errors"}
    stacked = True
    defines_loss = True

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        return 1 / np.maximum(np.abs(batch.critic_errors), 1)


class PrioritisedApproximation(LossWeight):
    """PAL: under uniform sampling, LAP's expected gradient (Fujimoto et al., 2020).

    Its loss is ½δ² for |δ| < 1 and |δ|^(1+α) / (1+α) beyond, divided by the mean LAP priority.
    """

    needs: ClassVar[Set[Need]] = {"critic_errors"}
    stacked = True
    defines_loss = True

    alpha: NonNegative = 0.4

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        magnitude = np.maximum(np.abs(batch.critic_errors), 1)
        priority = magnitude ** np.expand_dims(self.alpha, -1)
        mean_priority = priority.max(axis=2, keepdims=True).mean(axis=1, keepdims=True)
        return priority / magnitude / mean_priority


class LargeBatch(Uniform):
    """A uniform batch of `multiple` × B items. An actor trains on the first B."""

    multiple: Count = 4

    @property
    def batch_multiple(self) -> int:
        return self.multiple


class Resample(LossWeight):
    """LaBER: each critic resamples the batch in proportion to |δ| (Lahire et al., 2022).

    Each sample of item i has the weight mean|δ| / |δ_i|, so the gradient is unbiased.
    """

    needs: ClassVar[Set[Need]] = {"critic_errors"}

    share: Positive = 0.25
    """The number of samples, as a fraction of the batch."""

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        magnitude = np.abs(batch.critic_errors, dtype=np.float64).T + 1e-12
        probability = magnitude / magnitude.sum(axis=1, keepdims=True)
        sample_count = max(1, round(self.share * len(batch.slots)))
        return (replay.rng.multinomial(sample_count, probability) / (sample_count * probability)).T


class ReducibleLoss(Prioritised):
    """ReLo: p = (max(0, δ² − δ′²) + ε)^α, δ′ being the target network's error (Sujit et al., 2023).

    The difference is averaged over the critics.
    """

    needs: ClassVar[Set[Need]] = {"critic_errors", "target_errors"}

    alpha: NonNegative = 0.5
    epsilon: Positive = 1e-5

    def priorities(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        online_loss, target_loss = (
            np.square(errors, dtype=np.float64)
            for errors in (batch.critic_errors, batch.target_errors)
        )
        reducible_loss = (online_loss - target_loss).mean(axis=2)
        return (np.maximum(reducible_loss, 0) + self.epsilon) ** self.alpha


METHODS = {
    "rank-per": ReplayMethod(sampler=Rank(), weights=(Importance(beta=0.5, final_beta=1.0),)),
    "lap": ReplayMethod(sampler=LossAdjusted(), weights=(Huber(),)),
    "pal": ReplayMethod(weights=(PrioritisedApproximation(),)),
    "laber": ReplayMethod(sampler=LargeBatch(), weights=(Resample(),)),
    "relo": ReplayMethod(sampler=ReducibleLoss(), weights=(Importance(beta=0.4, final_beta=1.0),)),
}
