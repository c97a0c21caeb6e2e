"""Samplers whose probability decays with age: truncated geometric and sample weight decay."""

import math
from typing import Self

import numpy as np

from replaykit.core.settings import Fraction, Positive, StepCount
from replaykit.kernels.jit import njit
from replaykit.replay.components import ReplayMethod, Sampler
from replaykit.replay.scaling import PerMillionItems, ScalableCount
from replaykit.replay.view import ReplayView


class AgeSampler(Sampler):
    """Samples by inverting the distribution of ages. An item's age is the number of newer items."""

    assumes_fifo = True
    stacked = True

    def find_ages(self, quantiles: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The real ages at `quantiles` [runs, batch], among `size` [runs, 1] items."""
        raise NotImplementedError

    def compute_age_probabilities(self, ages: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The probability of each of `ages` [runs, batch], among `size` [runs, 1] items."""
        raise NotImplementedError

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        size = replay.size
        ages = self.find_ages(replay.random.uniform(batch_size), size).astype(np.int64)
        return replay.newest(np.minimum(ages, size - 1))  # Rounding can give an age of `size`.

    def probabilities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        ages = (replay.newest(0) - slots) % replay.capacity
        return self.compute_age_probabilities(ages, np.maximum(replay.size, 1))


class TruncatedGeometric(AgeSampler):
    """p ∝ 2^(−α · age / C) (Korniak et al., 2026)."""

    alpha: Positive = 10.0
    horizon: StepCount | None = None
    """C, in items. By default the capacity, or the run's item count if that is smaller."""

    def scale_to_run(self, total_steps: int, item_count: int) -> Self:
        return self if self.horizon else self.replace(horizon=item_count)

    @property
    def log_ratio(self) -> float:
        """log(p(age + 1) / p(age))."""
        assert self.horizon
        return self.alpha * (-math.log(2) / self.horizon)

    def find_ages(self, quantiles: np.ndarray, size: np.ndarray) -> np.ndarray:
        log_ratio = self.log_ratio
        return np.log1p(quantiles * np.expm1(log_ratio * size)) / log_ratio

    def compute_age_probabilities(self, ages: np.ndarray, size: np.ndarray) -> np.ndarray:
        log_ratio = self.log_ratio
        return np.exp(log_ratio * ages) * (np.expm1(log_ratio) / np.expm1(log_ratio * size))


class SampleWeightDecay(AgeSampler):
    """p ∝ max(`min_weight`, 1 − age / T) (Wu et al., 2026)."""

    decay_steps: ScalableCount = PerMillionItems(80_000)
    """T, in items."""
    min_weight: Fraction = 0.1

    def find_ages(self, quantiles: np.ndarray, size: np.ndarray) -> np.ndarray:
        min_weight = np.asarray(self.min_weight)
        return _invert_linear_decay(quantiles, size, int(self.decay_steps), min_weight)

    def compute_age_probabilities(self, ages: np.ndarray, size: np.ndarray) -> np.ndarray:
        *_, total = _sum_linear_decay(size, int(self.decay_steps), np.asarray(self.min_weight))
        return np.maximum(1 - ages / self.decay_steps, self.min_weight) / total


@njit(cache=True)
def _sum_linear_decay(
    size: np.ndarray, period: int, min_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The number of ages above `min_weight`, their total weight, and that of all `size` ages."""
    ramp_count = np.minimum(np.ceil((1 - min_weight) * period), size)
    ramp_total = ramp_count * (1 - (ramp_count - 1) / (2 * period))
    return ramp_count, ramp_total, ramp_total + (size - ramp_count) * min_weight


@njit(cache=True)
def _invert_linear_decay(
    quantiles: np.ndarray, size: np.ndarray, period: int, min_weight: np.ndarray
) -> np.ndarray:
    ramp_counts, ramp_totals, totals = _sum_linear_decay(size, period, min_weight)
    ages, b = np.empty(quantiles.shape), period + 0.5
    for run in range(len(ages)):
        for i in range(ages.shape[1]):
            mass = quantiles[run, i] * totals[run, 0]
            excess = mass - ramp_totals[run, 0]
            if excess > 0:
                ages[run, i] = ramp_counts[run, 0] + excess / min_weight[run, 0]
            else:  # The smaller root of k − k (k − 1) / 2T = mass, without cancellation.
                c = 2 * period * mass
                ages[run, i] = c / (b + np.sqrt(max(b * b - c, 0)))
    return ages


METHODS = {
    "truncated-geometric": ReplayMethod(sampler=TruncatedGeometric()),
    "swd": ReplayMethod(sampler=SampleWeightDecay()),
}
