"""Windows define which ranges of stored steps are items, and the fields of a batch of them."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from replaykit.core.checkpoint import Stateful
from replaykit.errors import UsageError
from replaykit.kernels.jit import njit
from replaykit.replay.append_kernel import SKIPPED
from replaykit.replay.batch import Batch
from replaykit.replay.gather_kernels import gather_transitions
from replaykit.replay.storage import StepStore


class Windows(Stateful, ABC):
    """An item is identified by the id of one step, its anchor. Anchors are unique."""

    def __repr__(self) -> str:
        """Saved with a buffer and compared on loading, so it must not contain an address."""
        return type(self).__name__

    @property
    def is_multi_step(self) -> bool:
        """Whether an item can span several steps."""
        return True

    @abstractmethod
    def count_required_steps(self, item_count: int) -> int:
        """The steps to store for one environment, so that its newest `item_count` are intact."""

    @abstractmethod
    def release_items(self, store: StepStore, active: np.ndarray) -> np.ndarray:
        """The anchors [runs, n] of the items that the latest step completed, padded with −1."""

    @abstractmethod
    def gather(self, store: StepStore, runs: np.ndarray, ids: np.ndarray) -> Batch:
        """The data of the items anchored at `ids` [G, B], of the runs `runs` [G]."""


class Transitions(Windows):
    """n-step transitions. `n_step` and `gamma` have one value for each run.

        reward   = r_t + γ r_{t+1} + … + γ^(k−1) r_{t+k−1}
        discount = γ^k, or 0 after termination

    k is n, or less where the episode ends. A step can be sampled once n − 1 more have followed
    it. Otherwise a sampler that favors new items would mostly train on shortened returns.
    """

    def __init__(self, n_step: ArrayLike, gamma: ArrayLike) -> None:
        self.n_step = np.array(n_step, np.int64, ndmin=1)
        self.gamma = np.array(gamma, np.float64, ndmin=1)
        if (self.n_step < 1).any() or (self.n_step != n_step).any():
            raise UsageError(f"n_step={n_step!r}: must be an integer >= 1")
        if not ((self.gamma >= 0) & (self.gamma <= 1)).all():
            raise UsageError(f"gamma={gamma!r}: must be between 0 and 1")

    @property
    def is_multi_step(self) -> bool:
        return bool(self.n_step.max() > 1)

    def count_required_steps(self, item_count: int) -> int:
        return item_count + int(self.n_step.max()) - 1

    def release_items(self, store: StepStore, active: np.ndarray) -> np.ndarray:
        flags = store.column_rows["flags"]
        return _find_completed_anchors(store.step_counts, self.n_step, active, flags)

    def gather(self, store: StepStore, runs: np.ndarray, ids: np.ndarray) -> Batch:
        layout, columns = store.layout, store.column_rows
        observations = np.empty((2, *ids.shape, *store.stack_shape), store.frame_rows.dtype)
        actions = columns["action"]
        action = np.empty(ids.shape + actions.shape[2:], actions.dtype)
        returns = np.empty((2, *ids.shape), np.float32)
        gather_transitions(
            store.get_frame_storage(),
            runs,
            ids,
            actions,
            columns["reward"],
            store.step_counts,
            self.n_step,
            self.gamma,
            observations,
            action,
            returns,
        )
        if store.has_encoded_fields:
            observations = store.restore_dtype("observation", observations)
            action = store.restore_dtype("action", action)
        batch = Batch(
            observation=observations[0],
            action=action,
            reward=returns[0],
            discount=returns[1],
            next_observation=observations[1],
        )
        for name in layout.extras:
            setattr(batch, name, store.read(name, runs, ids))
        return batch


@njit(cache=True)
def _find_completed_anchors(
    counts: np.ndarray, n_step: np.ndarray, active: np.ndarray, flags: np.ndarray
) -> np.ndarray:
    envs = flags.shape[1] // len(counts)
    ids = np.full((len(counts), envs), -1)
    for run in range(len(counts)):
        t = counts[run] - n_step[run]
        if active[run] and t >= 0:
            run_flags = flags[t % len(flags), run * envs :]
            for env_index in range(envs):
                ids[run, env_index] = -1 if run_flags[env_index] & SKIPPED else t * envs + env_index
    return ids
