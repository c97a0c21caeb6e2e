"""Random reshuffling of a circular buffer, RR-C (Fujita, 2025)."""

import numpy as np

from replaykit.kernels.jit import njit
from replaykit.replay.components import ReplayMethod, Sampler
from replaykit.replay.view import ReplayView


class Reshuffling(Sampler):
    """Each epoch visits all slots in a random order, and skips those that are still empty.

    The permutation is generated lazily, so a batch costs O(B) however many slots are empty. Let
    each slot have a uniform time in the epoch. The next of m pending slots then leaves a fraction
    u^(1/m) of the remaining time, and a newly filled slot is pending if its time is within that.
    """

    def start(self, replay: ReplayView) -> None:
        self.order = np.zeros(replay.capacity, np.int64)
        """The `visited_count` slots whose time has passed, followed by the pending ones."""
        self.size = self.visited_count = 0
        self.remaining_time = 1.0

    def sample(self, replay: ReplayView, batch_size: int) -> np.ndarray:
        size, slots = int(replay.size), np.empty(batch_size, np.int64)
        uniform_samples = replay.rng.random(size - self.size + 2 * batch_size)
        self.visited_count, self.remaining_time = _sample_pending_slots(
            self.order[:size],
            self.size,
            self.visited_count,
            self.remaining_time,
            uniform_samples,
            slots,
        )
        self.size = size
        return slots

    def estimate_bytes_per_item(self) -> int:
        return 8


@njit(cache=True)
def _sample_pending_slots(
    order: np.ndarray,
    previous_size: int,
    visited_count: int,
    remaining_time: float,
    uniform_samples: np.ndarray,
    slots: np.ndarray,
) -> tuple[int, float]:
    """Add the slots from `previous_size` to `order`, then fill `slots` by Fisher–Yates steps."""
    for slot in range(previous_size, len(order)):
        order[slot] = slot
        if uniform_samples[slot - previous_size] >= remaining_time:
            order[slot], order[visited_count] = order[visited_count], slot
            visited_count += 1
    pairs = uniform_samples[len(order) - previous_size :]
    for i in range(len(slots)):
        if visited_count == len(order):
            visited_count, remaining_time = 0, 1.0
        pending_count = len(order) - visited_count
        index = visited_count + int(pairs[2 * i] * pending_count)
        slots[i], order[index] = order[index], order[visited_count]
        order[visited_count] = slots[i]
        remaining_time *= pairs[2 * i + 1] ** (1 / pending_count)
        visited_count += 1
    return visited_count, remaining_time


METHODS = {"rr-c": ReplayMethod(sampler=Reshuffling())}
