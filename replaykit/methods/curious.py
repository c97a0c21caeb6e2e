"""Curious Replay (Kauvar et al., 2023), and the ablations in its paper."""

from collections.abc import Set
from typing import ClassVar

import numpy as np

from replaykit.core.settings import Fraction, NonNegative, Positive
from replaykit.errors import UsageError
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import ReplayMethod
from replaykit.replay.prioritised import Prioritised
from replaykit.replay.view import ReplayView


class StepPrioritised(Prioritised):
    """Every step has a visit count v and a latest error L, from which a subclass computes p.

    A window with `step_ids` is sampled by its anchor's priority alone, and training on it updates
    the priorities of all its steps. Any other item counts as a single step. A step that occurs
    twice in a batch counts as one visit, with the mean of its errors.
    """

    initial_priority: Positive = 1e5
    """The priority of a step that has not been trained on."""
    epsilon: Positive = 0.01
    count_first: bool = True
    """Count a visit before computing p, so that v starts at 1 and not at 0."""
    subtract_minimum: bool = False
    """Subtract the running minimum of the errors, which removes a likelihood's constant offset."""
    refresh_first_row: bool = True
    """Also update the priority of a window's first step, which is predicted without context."""

    def get_errors(self, batch: Batch) -> np.ndarray:
        """The errors L in `batch`: [runs, batch], or [runs, batch, length]."""
        return batch.loss

    def compute_priority(self, visits: np.ndarray, error: np.ndarray) -> np.ndarray:
        """p for each step's `visits` and absolute `error`, both [runs, n]."""
        raise NotImplementedError

    def start(self, replay: ReplayView) -> None:
        super().start(replay)
        run_count = len(replay.runs)
        # In both tables, an additional last column absorbs the writes to index −1.
        self.visits = np.zeros((run_count, replay.capacity + 1), np.int32)
        self.slot_of_step = np.full((run_count, replay.step_capacity + 1), -1, np.int32)
        self.min_error = np.full((run_count, 1), np.inf)
        self._run_indices = np.arange(run_count)[:, None]

    def get_initial_priorities(self, replay: ReplayView, slots: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.initial_priority, slots.shape)

    def added(self, replay: ReplayView, slots: np.ndarray) -> None:
        if slots.size:
            super().added(replay, slots)
            self.visits[self._run_indices, slots] = 0
            step_indices = _compute_step_indices(replay, replay.ids(slots), slots >= 0)
            self.slot_of_step[self._run_indices, step_indices] = slots

    def update(self, replay: ReplayView, batch: Batch) -> None:
        slots, error = self._find_trained_steps(replay, batch)
        valid_mask, runs = slots >= 0, self._run_indices
        if self.subtract_minimum:
            batch_minimum = error.min(axis=1, keepdims=True, where=valid_mask, initial=np.inf)
            self.min_error = np.minimum(self.min_error, batch_minimum)
            error = error - self.min_error
        error = _average_duplicates(np.where(valid_mask, error, 0), slots + runs * self.visits.size)
        visits = self.visits[runs, slots]
        self.visits[runs, slots] = visits + 1
        priorities = self.compute_priority(visits + self.count_first, np.abs(error))
        self.trees.set_priorities(slots, priorities)

    def estimate_bytes_per_item(self) -> int:
        return super().estimate_bytes_per_item() + 8

    def _find_trained_steps(
        self, replay: ReplayView, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slots [runs, n] of `batch`'s steps, −1 for those without one, and their errors."""
        error = np.asarray(self.get_errors(batch), np.float64).reshape(*batch.slots.shape, -1)
        if not hasattr(batch, "step_ids"):
            return batch.slots, error.mean(axis=2)
        if error.shape[2] not in (1, length := batch.step_ids.shape[2]):
            raise UsageError(
                f"expected 1 or {length} errors per window of {length} rows, got {error.shape[2]}"
            )
        is_trained = (batch.step_ids >= 0) & (batch.slots >= 0)[..., None]
        is_trained[..., 0] &= self.refresh_first_row
        ids, is_trained, error = (
            np.broadcast_to(array, is_trained.shape).reshape(len(array), -1)
            for array in (batch.step_ids, is_trained, error)
        )
        step_indices = _compute_step_indices(replay, ids, is_trained)
        slots = self.slot_of_step[self._run_indices, step_indices].astype(np.int64)
        return np.where(is_trained & (replay.ids(slots) == ids), slots, -1), error


def _compute_step_indices(
    replay: ReplayView, ids: np.ndarray, valid_mask: np.ndarray
) -> np.ndarray:
    """The column of `slot_of_step` for each of `ids`, or −1 outside `valid_mask`."""
    return np.where(valid_mask, ids % replay.step_capacity, -1)


def _average_duplicates(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Replace each of `values` by the mean of those with the same entry in `keys`."""
    _, groups, sizes = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return (np.bincount(groups, values.ravel()) / sizes)[groups].reshape(values.shape)


class Curious(StepPrioritised):
    """p = c β^v + (|L| + ε)^α: favors steps with few visits or a high model loss."""

    needs: ClassVar[Set[Need]] = {"loss"}

    c: NonNegative = 1e4
    beta: Fraction = 0.7
    alpha: NonNegative = 0.7

    def compute_priority(self, visits: np.ndarray, error: np.ndarray) -> np.ndarray:
        return self.c * self.beta**visits + (error + self.epsilon) ** self.alpha


class CountBased(StepPrioritised):
    """p = c β^v + ε. It needs nothing from the learner."""

    c: NonNegative = 1e4
    beta: Fraction = 0.7

    def get_errors(self, batch: Batch) -> np.ndarray:
        return np.zeros(batch.slots.shape)

    def compute_priority(self, visits: np.ndarray, error: np.ndarray) -> np.ndarray:
        return self.c * self.beta**visits + self.epsilon


class Adversarial(StepPrioritised):
    """p = (|L| + ε)^α."""

    needs: ClassVar[Set[Need]] = {"loss"}

    alpha: NonNegative = 0.7

    def compute_priority(self, visits: np.ndarray, error: np.ndarray) -> np.ndarray:
        return (error + self.epsilon) ** self.alpha


class TemporalDifference(Adversarial):
    """p = (|δ| + ε)^α, with a TD error for each step of a window except its first."""

    needs: ClassVar[Set[Need]] = {"step_td_error"}

    refresh_first_row: bool = False

    def get_errors(self, batch: Batch) -> np.ndarray:
        return np.abs(batch.step_td_error)


METHODS = {
    "curious": ReplayMethod(sampler=Curious()),
    "curious-count": ReplayMethod(sampler=CountBased()),
    "curious-adversarial": ReplayMethod(sampler=Adversarial()),
    "curious-td": ReplayMethod(sampler=TemporalDifference()),
}
