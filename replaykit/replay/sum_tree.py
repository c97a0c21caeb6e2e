"""Sum trees for sampling in proportion to priority, one per run."""

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.errors import UsageError
from replaykit.kernels.intrinsics import prefetch
from replaykit.kernels.jit import njit

FANOUT = 8
"""A node's children fill one cache line."""


class SumTrees(Stateful):
    """Slots, priorities and quantiles are [runs, n]. A slot of −1 is skipped."""

    def __init__(self, run_count: int, capacity: int) -> None:
        widths = [capacity]
        while len(widths) == 1 or widths[-1] > 1:
            widths.append(-(-widths[-1] // FANOUT))
        padded_widths = [-(-width // FANOUT) * FANOUT for width in widths]
        self.level_offsets = np.cumsum([0, *padded_widths[:-1]])
        """The index of each level's first node, from the leaves to the root."""
        memory = np.zeros(run_count * sum(padded_widths) + FANOUT)
        aligned_start = -memory.ctypes.data // memory.itemsize % FANOUT
        self.nodes = memory[aligned_start : aligned_start - FANOUT].reshape(run_count, -1)
        self.capacity = capacity
        self.max_priority = np.ones((run_count, 1))
        """The largest priority ever set in each tree, and at least 1."""

    @property
    def totals(self) -> np.ndarray:
        """The sum [runs] of each tree's priorities."""
        return self.nodes[:, self.level_offsets[-1]]

    def get_priorities(self, slots: np.ndarray) -> np.ndarray:
        """The priorities at `slots`, both [runs, batch]."""
        return np.take_along_axis(self.nodes, slots, axis=1)

    def compute_probabilities(self, slots: np.ndarray) -> np.ndarray:
        """Priority / total at `slots`, both [runs, batch]."""
        return _compute_probabilities(self.nodes, self.level_offsets, slots)

    def set_priorities(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        """Set the leaves `slots`. The last duplicate wins, and invalid input changes nothing."""
        priorities = np.ascontiguousarray(priorities, np.float64)
        if priorities.shape != slots.shape:
            raise UsageError(f"priorities must have shape {slots.shape}, not {priorities.shape}")
        if not _set_priorities(
            self.nodes, self.level_offsets, self.capacity, self.max_priority, slots, priorities
        ):
            if slots.max() >= self.capacity:
                raise UsageError(f"slot {slots.max()} is outside [0, {self.capacity})")
            is_valid = (slots < 0) | (np.isfinite(priorities) & (priorities >= 0))
            run, index = np.argwhere(~is_valid)[0]
            raise UsageError(
                f"priorities[{index}]={priorities[run, index]} must be finite and >= 0"
            )

    def find_slots(self, quantiles: np.ndarray) -> np.ndarray:
        """The slots at `quantiles` of each tree's total priority. None has priority zero."""
        return _find_slots(self.nodes, self.level_offsets, quantiles)


@njit(cache=True)
def _compute_probabilities(
    nodes: np.ndarray, level_offsets: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    probabilities = np.empty(slots.shape)
    for run in range(slots.shape[0]):
        for i in range(slots.shape[1]):
            total = nodes[run, level_offsets[-1]]
            probabilities[run, i] = nodes[run, slots[run, i]] / total if total else 1.0
    return probabilities


@njit(cache=True, fastmath={"reassoc"})
def _set_priorities(
    nodes: np.ndarray,
    level_offsets: np.ndarray,
    capacity: int,
    max_priority: np.ndarray,
    slots: np.ndarray,
    priorities: np.ndarray,
) -> bool:
    for run in range(len(slots)):
        for i, slot in enumerate(slots[run]):
            if slot >= 0 and not (0 <= priorities[run, i] < np.inf and slot < capacity):
                return False
    for run in range(len(slots)):
        tree, indices = nodes[run], slots[run].copy()
        for i, slot in enumerate(indices):
            if slot >= 0:
                tree[slot] = priorities[run, i]
                max_priority[run, 0] = max(max_priority[run, 0], priorities[run, i])
        # Parents are recomputed, since adding differences would accumulate rounding errors.
        for level in range(1, len(level_offsets)):
            for i in range(len(indices)):
                if indices[i] >= 0:
                    indices[i] //= FANOUT
                    first_child = np.uint64(level_offsets[level - 1] + indices[i] * FANOUT)
                    total = 0.0
                    for child in range(FANOUT):
                        total += tree[first_child + np.uint64(child)]
                    tree[level_offsets[level] + indices[i]] = total
    return True


@njit(cache=True)
def _find_slots(nodes: np.ndarray, level_offsets: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    slots = np.zeros(quantiles.shape, np.int64)
    for run in range(len(quantiles)):
        tree, indices = nodes[run], slots[run]
        remaining = quantiles[run] * tree[level_offsets[-1]]
        # Level by level and without branches, so that the queries' cache misses overlap.
        for level in range(len(level_offsets) - 2, -1, -1):
            for i in range(len(indices)):
                first_child = np.uint64(level_offsets[level] + indices[i] * FANOUT)
                prefix_sum, skipped_sum, child = 0.0, 0.0, 0
                for sibling in range(FANOUT - 1):
                    prefix_sum += tree[first_child + np.uint64(sibling)]
                    is_skipped = prefix_sum <= remaining[i]
                    child += is_skipped
                    skipped_sum = prefix_sum if is_skipped else skipped_sum
                # Rounding can move a query past the last child with a nonzero priority.
                while child > 0 and tree[first_child + np.uint64(child)] == 0:
                    child -= 1
                    skipped_sum = 0.0
                remaining[i] -= skipped_sum
                indices[i] = indices[i] * FANOUT + child
                if level:
                    prefetch(tree, level_offsets[level - 1] + indices[i] * FANOUT)
    return slots
