"""Prioritized replay (Schaul et al., 2016): proportional sampling and its importance weights."""

from collections.abc import Set
from typing import ClassVar

import numpy as np

from replaykit.core.settings import Fraction, NonNegative, Positive
from replaykit.errors import UsageError
from replaykit.kernels.jit import njit
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import LossWeight, Sampler
from replaykit.replay.sum_tree import SumTrees
from replaykit.replay.view import ReplayView


class Prioritised(Sampler):
    """Samples item i with probability p_i / Σp. A subclass defines the priority p."""

    stacked = True

    stratified: bool = False
    """Sample once from each of `batch_size` equal strata of the total, not independently."""

    def priorities(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        """New priorities [runs, batch] for the items of `batch`, after a gradient update."""
        raise UsageError(f"{type(self).__name__} must define priorities(self, replay, batch)")

    def get_initial_priorities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        """Priorities for new items at `slots`: the maximum so far, to sample them soon."""
        return self.trees.max_priority.repeat(slots.shape[1], axis=1)

    def start(self, replay: ReplayView) -> None:
        self.trees = SumTrees(len(replay.runs), replay.capacity)

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        self.trees.set_priorities(slots, self.get_initial_priorities(replay, slots))

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        quantiles = replay.random.uniform(batch_size)
        if self.stratified:
            quantiles = (np.arange(batch_size) + quantiles) / batch_size
        return self.trees.find_slots(quantiles)

    def probabilities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        return self.trees.compute_probabilities(slots)

    def update(self, replay: ReplayView, batch: Batch) -> None:
        self.trees.set_priorities(batch.slots, self.priorities(replay, batch))

    def estimate_bytes_per_item(self) -> int:
        return 10


class Proportional(Prioritised):
    """p = (|δ| + ε)^α, where δ is the item's TD error when it was last sampled."""

    needs: ClassVar[Set[Need]] = {"td_error"}

    alpha: NonNegative = 0.6
    epsilon: Positive = 1e-6

    def priorities(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        return (np.abs(batch.td_error, dtype=np.float64) + self.epsilon) ** self.alpha


class Importance(LossWeight):
    """w = (N P(i))^−β, divided by the batch's maximum. At β = 1 it removes the sampling bias."""

    needs: ClassVar[Set[Need]] = {"probability"}
    stacked = True

    beta: Fraction = 0.4
    final_beta: Fraction | None = None
    """If given, β is annealed linearly to this value over the run."""

    def start(self, replay: ReplayView) -> None:
        if self.final_beta is not None:
            replay.require_total_steps("final_beta")

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        beta = self.beta
        if self.final_beta is not None:
            beta = beta + (self.final_beta - beta) * replay.progress
        return self.compute_ratios(batch) ** beta

    def compute_ratios(self, batch: Batch) -> np.ndarray:
        """The weights [runs, batch] at β = 1."""
        return _compute_minimum_ratios(batch.probability)


class GlobalImportance(Importance):
    """`Importance`, divided by the largest weight in the replay rather than in the batch."""

    needs: ClassVar[Set[Need]] = {"probability", "min_probability"}

    def compute_ratios(self, batch: Batch) -> np.ndarray:
        return batch.min_probability / batch.probability


@njit(cache=True, error_model="numpy")
def _compute_minimum_ratios(probabilities: np.ndarray) -> np.ndarray:
    """min(row) / row, for each row of `probabilities` [runs, batch]."""
    ratios = np.empty(probabilities.shape)
    for run, row in enumerate(probabilities):
        minimum = row.min()
        for i, probability in enumerate(row):
            ratios[run, i] = minimum / probability
    return ratios
