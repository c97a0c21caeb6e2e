"""The interface through which a component reads the replay and queries the learner."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError
from replaykit.kernels.jit import njit
from replaykit.replay.append_kernel import SKIPPED
from replaykit.replay.batch import Batch
from replaykit.replay.episodes import EpisodeTable
from replaykit.replay.items import ItemTable
from replaykit.replay.layout import Layout
from replaykit.replay.learner import QUERY_METHODS, LearnerSpec
from replaykit.replay.storage import StepStore
from replaykit.replay.task import TaskSpec
from replaykit.replay.windows import Windows


@dataclass
class ReplayState:
    """The state that all views of one pack share."""

    store: StepStore
    windows: Windows
    items: ItemTable
    total_steps: np.ndarray
    """The planned length of each run in environment steps, or 0 if unknown."""
    learner: LearnerSpec


class ReplayView:
    """The replay of one run, or of the G runs that share a `stacked` component.

    For one run, sizes are scalars and slots are [n]. If stacked, they are [G, 1] and [G, n].
    """

    def __init__(
        self,
        state: ReplayState,
        runs: np.ndarray,
        stacked: bool,
        random: BatchedRNG,
        needs: Set[str] = frozenset(),
    ) -> None:
        self._needs = needs
        self._state, self.runs, self.stacked, self.random = state, runs, stacked, random
        self.capacity = state.items.capacity
        self.envs = state.store.envs
        self.layout: Layout = state.store.layout
        self.windows: Windows = state.windows
        self.learner: LearnerSpec = state.learner
        self.step_capacity = state.store.max_row_count * self.envs
        """Steps stored per run: no two stored steps have ids that are congruent modulo this."""
        self.index: Any = runs if stacked else int(runs[0])
        """Selects this view's runs from an array of the whole pack."""
        if stacked and runs[-1] - runs[0] == len(runs) - 1:
            self.index = slice(runs[0], runs[-1] + 1)  # A slice avoids a copy.
        self.covers_pack = stacked and len(runs) == len(state.total_steps)
        """If true, arrays of the whole pack need no indexing."""
        self._column_index = (self.index, None) if stacked else self.index

    @property
    def rng(self) -> np.random.Generator:
        """The run's generator. Stacked components use `random` instead."""
        (generator,) = self.random.generators
        return generator

    @property
    def task(self) -> TaskSpec:
        """The run's task. Stacked components use `learner.tasks` instead."""
        (run,), tasks = self.runs, self.learner.tasks
        return tasks[run if len(tasks) > 1 else 0]

    @property
    def size(self) -> Any:
        """The number of items that can be sampled. They occupy slots 0 to size − 1."""
        return self._state.items.size[self._column_index]

    @property
    def steps(self) -> Any:
        """Environment steps taken so far."""
        return self._state.store.step_counts[self._column_index] * self.envs

    @property
    def total_steps(self) -> Any:
        """The run's planned length in environment steps, or 0 if unknown."""
        return self._state.total_steps[self._column_index]

    @property
    def progress(self) -> Any:
        """`steps` / `total_steps`, at most 1, for annealing."""
        state = self._state
        progress = _compute_progress(state.store.step_counts, self.envs, state.total_steps)
        return progress[self._column_index]

    def require_total_steps(self, annealed_name: str) -> None:
        """Raise a UsageError naming `annealed_name` if `progress` is unavailable."""
        if not self.total_steps.all():
            raise UsageError(
                f"{annealed_name} anneals over the run, so the buffer needs total_steps"
            )

    @property
    def episode_returns(self) -> np.ndarray:
        """The sums of stored rewards of one run's finished episodes, oldest first."""
        return self.get_episode_returns(0)

    def get_episode_returns(self, position: int) -> np.ndarray:
        """`episode_returns` of the run at `position` in a stacked view."""
        return self._state.store.get_episode_returns(self.runs[position])

    def get_episode_table(self, position: int = 0) -> EpisodeTable:
        """The episodes of each environment of the run at `position` in this view."""
        store, first_stream = self._state.store, int(self.runs[position]) * self.envs
        streams = slice(first_stream, first_stream + self.envs)
        return EpisodeTable(
            store.episode_counts[streams],
            store.episode_starts[streams],
            store.episode_returns[streams],
            self.is_reset_step,
        )

    def newest(self, rank: Any) -> Any:
        """The slot of the newest item (`rank` 0), the one before it (1), and so on, under FIFO."""
        return (self._state.items.insert_counts[self._column_index] - 1 - rank) % self.capacity

    def ids(self, slots: np.ndarray) -> np.ndarray:
        """The anchor id of the item in each of `slots`. Unlike a slot, an id is never reused."""
        return self._state.items.ids[self.runs[:, None] if self.stacked else self.index, slots]

    def ages(self, slots: np.ndarray) -> np.ndarray:
        """Environment steps taken since the anchor of the item in each of `slots`."""
        return self.steps - 1 - self.ids(slots)

    def observations(self, ids: np.ndarray, *, after: bool = False) -> np.ndarray:
        """The observation of each stored step in `ids`, or its next observation if `after`."""
        return self._state.store.read_observations(self.runs, ids, after=after)

    def read(self, name: str, ids: np.ndarray) -> np.ndarray:
        """The field `name` of the steps `ids`: action, reward, episode (from 0) or an extra."""
        return self._state.store.read(name, self.runs, ids)

    def is_reset_step(self, ids: np.ndarray) -> np.ndarray:
        """True for the `ids` at which a vector environment only reset. No item has such an id."""
        if not self._state.store.skips_resets:
            return np.zeros(ids.shape, bool)
        return self.read("flags", ids) & SKIPPED > 0

    def episode_bounds(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ids of the first and the last stored step of the episode of each step in `ids`."""
        return self._state.store.get_episode_bounds(self.runs, ids)

    def select_runs(self, batch: Batch) -> Batch:
        """This view's runs of `batch`, a batch of the whole pack."""
        return batch if self.covers_pack else batch[self.index]

    def gather(self, slots: np.ndarray) -> Batch:
        """The data of the items in `slots`, without counting them as sampled."""
        ids = self.ids(slots).reshape(len(self.runs), -1)
        batch = self._state.windows.gather(self._state.store, self.runs, ids).with_fields(ids=ids)
        return (batch if self.stacked else batch[0]).with_fields(slots=slots)

    def compute_critic_values(
        self, slots: np.ndarray, actions: np.ndarray | None = None
    ) -> np.ndarray:
        """Each critic's current Q(s, a) [n, critics] at `slots`. Needs `q_values`.

        a is the stored action, unless `actions` [n, ...] is given.
        """
        ids = self.ids(slots)
        shape = ids.shape + self.layout.action.shape
        if actions is None:
            actions = self.read("action", ids)
        elif (actions := np.asarray(actions, self.layout.action.dtype)).shape != shape:
            raise UsageError(f"actions must have shape {shape}, not {actions.shape}")
        return self._query_networks("q_values", self.observations(ids), actions)

    def compute_q_values(self, slots: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        """The mean [n] of `compute_critic_values` over the critics. Needs `q_values`."""
        return self.compute_critic_values(slots, actions).mean(axis=-1)

    def compute_policy_actions(self, slots: np.ndarray) -> np.ndarray:
        """The policy's greedy or mean action [n, ...] at `slots`. Needs `policy_actions`."""
        return self._query_networks("policy_actions", self.observations(self.ids(slots)))

    def _query_networks(self, need: str, *inputs: np.ndarray) -> np.ndarray:
        if need not in self._needs:
            raise UsageError(f"this query must be declared: add {need!r} to the component's needs")
        if not self.stacked:
            return self._query_run(need, self.index, *inputs)
        runs = self.runs.tolist()
        return np.stack([self._query_run(need, *row) for row in zip(runs, *inputs, strict=True)])

    def _query_run(self, need: str, run: int, *inputs: np.ndarray) -> np.ndarray:
        method_name, row_count, action = QUERY_METHODS[need], len(inputs[0]), self.layout.action
        is_q = need == "q_values"
        if not row_count:
            shape = (self.learner.critic_count,) if is_q else action.shape
            return np.zeros((0, *shape), np.float32 if is_q else action.dtype)
        # A copy, since a captured function overwrites its output at the next call.
        output = np.asarray(getattr(self.learner.networks[run], method_name)(*inputs)).copy()
        if output.shape != (row_count, *(output.shape[-1:] if is_q else action.shape)):
            expected = f"({row_count}, critics)" if is_q else (row_count, *action.shape)
            raise UsageError(f"{method_name} must return shape {expected}, not {output.shape}")
        return output


@njit(cache=True)
def _compute_progress(counts: np.ndarray, envs: int, total_steps: np.ndarray) -> np.ndarray:
    return np.minimum(counts * envs, total_steps) / np.maximum(total_steps, 1)
