"""Inserts new items into a pack in which some runs have an eviction rule."""

from collections.abc import Sequence

import numpy as np

from replaykit.errors import UsageError
from replaykit.replay.components import Eviction
from replaykit.replay.items import ItemTable
from replaykit.replay.storage import StepStore
from replaykit.replay.view import ReplayView


def require_free_row(store: StepStore, active: np.ndarray) -> None:
    """Raise a UsageError if the next step of the `active` runs would overwrite a stored one."""
    count = store.step_counts[active].max(initial=0)
    if count >= store.row_count - store.layout.frame_stack:
        raise UsageError(
            f"buffer is full after {count * store.envs} steps: an eviction rule retains every "
            "step, so increase total_steps"
        )


def insert_with_eviction(
    items: ItemTable, ids: np.ndarray, rules: Sequence[tuple[Eviction, ReplayView]]
) -> np.ndarray:
    """Insert `ids` [runs, n], padded with −1, and return their slots. Other runs use FIFO.

    Each item is inserted and passed to `added` before the next call of `evict`. A deterministic
    rule would otherwise select one slot for all n items, and only the last would be stored.
    """
    slots = np.empty(ids.shape, np.int64)
    for position in range(ids.shape[1]):
        column = np.ascontiguousarray(ids[:, position : position + 1])
        inserting = [(rule, replay) for rule, replay in rules if column[replay.index, 0] >= 0]
        evicted_slots = np.full(column.shape, -1)
        for rule, replay in inserting:
            if replay.size == replay.capacity:
                evicted_slots[replay.index] = _select_slot(rule, replay)
        slots[:, position : position + 1] = new_slots = items.insert(column, evicted_slots)
        for rule, replay in inserting:
            rule.added(replay, new_slots[replay.index])
    return slots


def _select_slot(rule: Eviction, replay: ReplayView) -> int:
    if not 0 <= (slot := rule.evict(replay)) < replay.capacity:
        raise UsageError(
            f"{type(rule).__name__}.evict returned slot {slot}, outside [0, {replay.capacity})"
        )
    return slot
