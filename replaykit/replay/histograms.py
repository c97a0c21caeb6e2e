"""Histograms of the samples of each run of a pack, for each interval of its steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.core.histogram_format import (
    BIN_COLUMNS,
    BIN_COUNT,
    INTERVAL_COUNT,
    LOG_BINS,
    QUANTITIES,
)
from replaykit.kernels.intrinsics import prefetch
from replaykit.kernels.jit import njit

_COLLECTED, _AGE, _COUNT, _PRIORITY, _WEIGHTED_COLLECTED, _WEIGHT = range(len(QUANTITIES))
_PRIORITY_POWER, _PRIORITY_UNIT_BIN = LOG_BINS["priority"]
_WEIGHT_POWER, _WEIGHT_UNIT_BIN = LOG_BINS["weight"]

type HistogramArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class PrioritySource(NamedTuple):
    sampler: Any
    """A started `Prioritised`, whose module imports this one."""
    runs: np.ndarray
    """The index in the pack of each of its trees."""


class ReplayHistograms(Stateful):
    """Counts [interval, run, quantity, bin], in the bins of `core.histogram_format`.

    `steps` [runs] is the caller's counter of environment steps, which it updates in place. A run
    that exceeds its `expected_steps` doubles its interval width. `has_weights` [runs] marks the
    runs whose method has loss weights.
    """

    checkpoint_exclude = ("arrays", "has_weights", "priority_sources")

    def __init__(
        self,
        steps: np.ndarray,
        expected_steps: np.ndarray,
        has_weights: np.ndarray,
        priority_sources: Sequence[PrioritySource],
    ) -> None:
        self.has_weights, self.priority_sources = has_weights, priority_sources
        self.interval_steps = -(-expected_steps // INTERVAL_COUNT)
        self.counts = np.zeros((INTERVAL_COUNT, len(steps), len(QUANTITIES), BIN_COUNT))
        self.id_offsets = np.ones(len(steps), np.int64)
        """Anchor id + offset = the step that collected it. Preloaded data lowers the offset."""
        self.inverse_step_sums = np.zeros((INTERVAL_COUNT, len(steps)))
        """Σ 1 / step over an interval's samples, which gives the counts of uniform sampling."""
        self.arrays: HistogramArrays = (
            self.counts,
            self.interval_steps,
            steps,
            self.id_offsets,
            self.inverse_step_sums,
        )
        """The kernels' argument. It stays valid, since a checkpoint loads arrays in place."""

    def record_priorities(self, slots: np.ndarray, sizes: np.ndarray, active: np.ndarray) -> None:
        """Count the priorities at `slots` [runs, B], relative to the mean of `sizes` items."""
        for sampler, runs in self.priority_sources:
            nodes, level_offsets = sampler.trees.nodes, sampler.trees.level_offsets
            _count_priorities(self.arrays, nodes, level_offsets, runs, slots, sizes, active)

    def get_table(self, run: int) -> dict[str, list[Any]]:
        """`run`'s rows of replay_histograms.csv: one per quantity and interval with samples."""
        counts = self.counts[:, run].swapaxes(0, 1)
        quantities, intervals = counts.any(axis=2).nonzero()
        width = int(self.interval_steps[run])
        rows = counts[quantities, intervals]
        sample_counts = counts[_AGE].sum(axis=1).clip(min=1)
        shares = (width * self.inverse_step_sums[:, run] / sample_counts)[intervals]
        shares[~np.isin(quantities, (_COLLECTED, _WEIGHTED_COLLECTED)) | (intervals == 0)] = np.nan
        keys: dict[str, list[Any]] = {
            "quantity": [QUANTITIES[index] for index in quantities],
            "step": ((intervals + 1) * width).tolist(),
            "interval": [width] * len(rows),
            "uniform_share": [float(f"{share:.5g}") for share in shares],
        }
        return keys | {
            name: [int(value) if value.is_integer() else float(f"{value:.4g}") for value in column]
            for name, column in zip(BIN_COLUMNS, rows.T.tolist(), strict=True)
            if any(column)
        }


# These kernels allocate nothing, and reference counting would double their time.
@njit(cache=True, _nrt=False)
def count_samples(
    arrays: HistogramArrays, run: int, ids: np.ndarray, replay_counts: np.ndarray, newest_id: int
) -> None:
    """Count `run`'s batch of the items `ids` [runs, B], with earlier `replay_counts` [B]."""
    counts, interval_steps, steps, id_offsets, inverse_step_sums = arrays
    interval, scale = _select_interval(arrays, run), 1 / interval_steps[run]
    _prefetch_next_run(counts, interval, run, _COLLECTED, _PRIORITY)
    id_offsets[run] = offset = steps[run] - newest_id
    inverse_step_sums[interval, run] += ids.shape[1] / max(steps[run], 1)
    for i in range(ids.shape[1]):
        counts[interval, run, _COLLECTED, _find_linear_bin(ids[run, i] + offset, scale)] += 1
        counts[interval, run, _AGE, _find_log_bin(newest_id - ids[run, i], 1)] += 1
        counts[interval, run, _COUNT, _find_log_bin(replay_counts[i], 1)] += 1


@njit(cache=True, _nrt=False)
def count_weights(
    arrays: HistogramArrays, has_weights: np.ndarray, weights: np.ndarray, ids: np.ndarray
) -> None:
    """Count the loss `weights` [runs, B × critics] of the items `ids` [runs, B]."""
    counts, interval_steps, _, id_offsets, _ = arrays
    critic_count = weights.shape[1] // ids.shape[1]
    for run in range(len(ids)):
        if not has_weights[run]:
            continue
        interval, scale = _select_interval(arrays, run), 1 / interval_steps[run]
        _prefetch_next_run(counts, interval, run, _WEIGHTED_COLLECTED, _WEIGHT + 1)
        for i in range(ids.shape[1]):
            if ids[run, i] < 0:  # A row of external data, which is no sample of the replay.
                continue
            total = 0.0
            for critic in range(critic_count):
                weight = np.float64(abs(weights[run, i * critic_count + critic]))
                if np.isfinite(weight):
                    total += weight
                    index = _find_log_bin(weight**_WEIGHT_POWER, _WEIGHT_UNIT_BIN)
                    counts[interval, run, _WEIGHT, index] += 1
            index = _find_linear_bin(ids[run, i] + id_offsets[run], scale)
            counts[interval, run, _WEIGHTED_COLLECTED, index] += total / critic_count


@njit(cache=True, _nrt=False)
def _count_priorities(
    arrays: HistogramArrays,
    nodes: np.ndarray,
    level_offsets: np.ndarray,
    runs: np.ndarray,
    slots: np.ndarray,
    sizes: np.ndarray,
    active: np.ndarray,
) -> None:
    for tree in range(len(runs)):
        run, total = runs[tree], nodes[tree, level_offsets[-1]]
        if active[run] and total > 0:
            interval = _select_interval(arrays, run)
            _prefetch_next_run(arrays[0], interval, run, _PRIORITY, _PRIORITY + 1)
            # The factor keeps equal priorities in the bin of 1, however their sum was rounded.
            scale = (1 + 1e-9) * sizes[run] / total
            for i in range(slots.shape[1]):
                ratio = nodes[tree, slots[run, i]] * scale
                index = _find_log_bin(ratio**_PRIORITY_POWER, _PRIORITY_UNIT_BIN)
                arrays[0][interval, run, _PRIORITY, index] += 1


@njit(cache=True, _nrt=False)
def _select_interval(arrays: HistogramArrays, run: int) -> int:
    """The index of `run`'s current interval, after merging pairs of them if all are used."""
    counts, interval_steps, steps, _, inverse_step_sums = arrays
    while steps[run] > interval_steps[run] * INTERVAL_COUNT:
        interval_steps[run] *= 2
        # In ascending order, each count moves to a cell that has already been emptied.
        for interval in range(INTERVAL_COUNT):
            inverse_step_sum = inverse_step_sums[interval, run]
            inverse_step_sums[interval, run] = 0
            inverse_step_sums[interval // 2, run] += inverse_step_sum
            for quantity in range(counts.shape[2]):
                is_linear = quantity in (_COLLECTED, _WEIGHTED_COLLECTED)
                for index in range(BIN_COUNT):
                    count = counts[interval, run, quantity, index]
                    counts[interval, run, quantity, index] = 0
                    merged_index = (index + 1) // 2 if is_linear else index
                    counts[interval // 2, run, quantity, merged_index] += count
    return max(steps[run] - 1, 0) // interval_steps[run]


@njit(cache=True, inline="always")
def _prefetch_next_run(counts: np.ndarray, interval: int, run: int, start: int, stop: int) -> None:
    """Load the quantities `start` to `stop`, which each update evicts from the cache."""
    row = (interval * counts.shape[1] + run + 1) * counts.shape[2]
    for index in range((row + start) * BIN_COUNT, (row + stop) * BIN_COUNT, 8):
        prefetch(counts, index)


@njit(cache=True, inline="always")
def _find_linear_bin(step: int, scale: float) -> np.uint64:
    """⌈`step` × `scale`⌉, without a division. Data from before step 1 is in bin 0."""
    return np.uint64(min(max(int((step - 0.5) * scale + 1), 0), BIN_COUNT - 1))


@njit(cache=True, inline="always")
def _find_log_bin(value: float, unit_bin: int) -> np.uint64:
    """`unit_bin` + ⌊log2 `value`⌋, clipped. The exponent bits are faster than a logarithm."""
    exponent = int(np.float64(value).view(np.int64) >> 52) - 1023
    return np.uint64(min(max(exponent + unit_bin, 0), BIN_COUNT - 1))
