"""The table of items that can be sampled, and the sampling diagnostics."""

from typing import Any

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.errors import UsageError
from replaykit.kernels.intrinsics import prefetch
from replaykit.kernels.jit import njit
from replaykit.replay.histograms import (
    HistogramArrays,
    ReplayHistograms,
    count_samples,
    count_weights,
)

_SAMPLES, _AGE, _PRIOR_SAMPLES, _SQUARED_COUNTS, _BATCHES, _WEIGHT_ESS = range(6)
_LIFETIME, _INTERVAL = range(2)
_BASELINE, _MAXIMUM = range(2)
BYTES_PER_ITEM = 16


class ItemTable(Stateful):
    """Maps slots to anchor ids. Each run fills slots 0 to `size` − 1, and then overwrites them."""

    def __init__(self, run_count: int, capacity: int) -> None:
        self.capacity = capacity
        self.ids = np.zeros((run_count, capacity), np.int64)
        self.sample_counts = np.zeros((run_count, capacity, 2), np.int32)
        """How often each item was sampled: in its lifetime, and since the last diagnostics.

        The second count is relative to its run's baseline. Raising the baseline to the maximum
        count resets them all in O(1).
        """
        self._count_bounds = np.zeros((run_count, 2), np.int64)
        self.size = np.zeros(run_count, np.int64)
        self.insert_counts = np.zeros(run_count, np.int64)
        self._sums = np.zeros((run_count, 6))
        self.histograms: ReplayHistograms | None = None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Histograms that began at an older checkpoint would lack the samples before it.
        super().load_state_dict({"histograms": None} | state)

    def get_replay_counts(self, run: int) -> np.ndarray:
        """How often the item in each slot of `run` has been sampled."""
        return self.sample_counts[run, :, _LIFETIME]

    def insert(self, ids: np.ndarray, evicted_slots: np.ndarray | None = None) -> np.ndarray:
        """Assign slots to `ids` [runs, n]: `evicted_slots` where >= 0, and otherwise FIFO."""
        return _insert_items(
            self.ids, self.sample_counts, self.size, self.insert_counts, ids, evicted_slots
        )

    def record_samples(
        self, slots: np.ndarray, active: np.ndarray, step_counts: np.ndarray, envs: int
    ) -> np.ndarray:
        """Count the `active` runs' sampled `slots` [runs, B], and return their ids."""
        ids = np.zeros(slots.shape, np.int64)
        counters = self.sample_counts, self._count_bounds, self._sums
        histograms = self.histograms
        arrays = histograms.arrays if histograms else None
        if not _record_samples(
            self.ids, self.size, *counters, slots, active, step_counts, envs, ids, arrays
        ):
            is_invalid = active[:, None] & ((slots < 0) | (slots >= self.size[:, None]))
            run, index = np.argwhere(is_invalid)[0]
            raise UsageError(
                f"the sampler returned slot {slots[run, index]}, outside "
                f"[0, replay.size={self.size[run]})"
            )
        if histograms:
            histograms.record_priorities(slots, self.size, active)
        return ids

    def mask_evicted_slots(
        self, slots: np.ndarray, ids: np.ndarray, active: np.ndarray
    ) -> np.ndarray:
        """`slots`, with −1 where a slot no longer holds `ids`, or the run is not `active`."""
        return _mask_evicted_slots(self.ids, slots, ids, active)

    def record_weights(self, weights: np.ndarray, ids: np.ndarray | None = None) -> None:
        """Add the loss `weights` [runs, B, ...] of the items `ids` [runs, B] to the diagnostics."""
        weights = weights.reshape(len(weights), -1)
        if (histograms := self.histograms) and ids is not None:
            _record_weights(self._sums, weights, histograms.arrays, histograms.has_weights, ids)
        else:
            _record_weights(self._sums, weights, None, None, None)

    def pop_diagnostics(self, run: int) -> dict[str, float]:
        """Statistics of `run`'s samples since the last call.

        replay_age          mean environment steps from an item's anchor to its being sampled
        replay_count        mean number of times that a sampled item had been sampled before
        replay_ess          effective number of distinct items: (Σc)² / Σc², for sample counts c
        replay_weight_ess   effective fraction of a batch under loss weights: (Σw)² / (B Σw²)
        """
        sums = self._sums[run].tolist()
        if not sums[_SAMPLES]:
            return {}
        self._sums[run] = 0
        self._count_bounds[run, _BASELINE] = self._count_bounds[run, _MAXIMUM]
        return {
            "replay_age": sums[_AGE] / sums[_SAMPLES],
            "replay_count": sums[_PRIOR_SAMPLES] / sums[_SAMPLES],
            "replay_ess": sums[_SAMPLES] ** 2 / sums[_SQUARED_COUNTS],
            "replay_weight_ess": sums[_WEIGHT_ESS] / sums[_BATCHES] if sums[_BATCHES] else 1.0,
        }


@njit(cache=True)
def _insert_items(
    stored_ids: np.ndarray,
    sample_counts: np.ndarray,
    size: np.ndarray,
    insert_counts: np.ndarray,
    ids: np.ndarray,
    evicted_slots: np.ndarray | None,
) -> np.ndarray:
    slots, capacity = np.full(ids.shape, -1), stored_ids.shape[1]
    for run in range(len(ids)):
        count, fifo_slot = insert_counts[run], insert_counts[run] % capacity
        for i in range(ids.shape[1]):
            if ids[run, i] >= 0:
                slot = fifo_slot
                if evicted_slots is not None and evicted_slots[run, i] >= 0:
                    slot = evicted_slots[run, i]
                slots[run, i], stored_ids[run, slot] = slot, ids[run, i]
                sample_counts[run, slot, _LIFETIME] = sample_counts[run, slot, _INTERVAL] = 0
                count, fifo_slot = count + 1, fifo_slot + 1 if fifo_slot + 1 < capacity else 0
        insert_counts[run], size[run] = count, min(count, capacity)
    return slots


@njit(cache=True)
def _record_samples(
    stored_ids: np.ndarray,
    size: np.ndarray,
    sample_counts: np.ndarray,
    count_bounds: np.ndarray,
    sums: np.ndarray,
    slots: np.ndarray,
    active: np.ndarray,
    step_counts: np.ndarray,
    envs: int,
    ids: np.ndarray,
    histograms: HistogramArrays | None,
) -> bool:
    """Fill `ids` and update the counters. Returns False, with no change, if a slot is invalid."""
    flat_slots = np.empty(slots.size, np.int64)
    for run in range(len(slots)):
        for i, slot in enumerate(slots[run]):
            if active[run] and not 0 <= slot < size[run]:
                return False
            flat_slots[run * slots.shape[1] + i] = run * stored_ids.shape[1] + slot
    if histograms is not None:
        replay_counts = np.empty(slots.shape[1], np.int32)
    for run in range(len(slots)):
        if active[run]:
            baseline, maximum = count_bounds[run, _BASELINE], count_bounds[run, _MAXIMUM]
            age = prior_samples = squared_counts = 0
            for i in range(slots.shape[1]):
                # 16 samples ahead, into the next run too: a whole batch would stall the CPU.
                later_slot = flat_slots[min(run * slots.shape[1] + i + 16, slots.size - 1)]
                prefetch(stored_ids, later_slot)
                prefetch(sample_counts, later_slot * 2)
                slot = np.uint64(slots[run, i])  # Unsigned, to omit the test for negative indices.
                ids[run, i] = stored_ids[run, slot]
                if histograms is not None:
                    replay_counts[i] = sample_counts[run, slot, _LIFETIME]
                age += step_counts[run] * envs - 1 - ids[run, i]
                prior_samples += sample_counts[run, slot, _LIFETIME]
                count = max(sample_counts[run, slot, _INTERVAL] - baseline, 0)
                squared_counts += 2 * count + 1  # (c + 1)² − c²
                sample_counts[run, slot, _LIFETIME] += 1
                sample_counts[run, slot, _INTERVAL] = baseline + count + 1
                maximum = max(maximum, baseline + count + 1)
            if histograms is not None:
                count_samples(histograms, run, ids, replay_counts, step_counts[run] * envs - 1)
            count_bounds[run, _MAXIMUM] = maximum
            sums[run, _SAMPLES] += slots.shape[1]
            sums[run, _AGE] += age
            sums[run, _PRIOR_SAMPLES] += prior_samples
            sums[run, _SQUARED_COUNTS] += squared_counts
    return True


@njit(cache=True)
def _mask_evicted_slots(
    stored_ids: np.ndarray, slots: np.ndarray, ids: np.ndarray, active: np.ndarray
) -> np.ndarray:
    masked_slots, capacity = np.full(slots.shape, -1), stored_ids.shape[1]
    for run in range(len(slots)):
        for i, slot in enumerate(slots[run]):
            if active[run] and 0 <= slot < capacity and stored_ids[run, slot] == ids[run, i]:
                masked_slots[run, i] = slot
    return masked_slots


@njit(cache=True)
def _record_weights(
    sums: np.ndarray,
    weights: np.ndarray,
    histograms: HistogramArrays | None,
    has_weights: Any,
    ids: Any,
) -> None:
    if histograms is not None:
        count_weights(histograms, has_weights, weights, ids)
    for run in range(len(weights)):
        total = squared_total = 0.0
        for weight in weights[run]:
            total += weight
            squared_total += float(weight) ** 2
        if squared_total > 0:
            sums[run, _BATCHES] += 1
            sums[run, _WEIGHT_ESS] += total**2 / (squared_total * weights.shape[1])
