"""The finished episodes of one run, merged from its environments in order of completion."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.kernels.jit import njit

EPISODE = np.dtype(
    [(name, np.int64) for name in ("env_index", "index", "first_id", "last_id")]
    + [("total_reward", np.float64)]
)
"""A row of `EpisodeLog`. `index` counts the episodes of the environment `env_index`."""


class EpisodeTable(NamedTuple):
    """The step store's episodes of one run, by environment. Valid until the next step."""

    counts: np.ndarray
    """[envs]: finished episodes, which is also the index of the current one."""
    starts: np.ndarray
    """[envs, episodes]: the environment's step count at each episode's start."""
    returns: np.ndarray
    """[envs, episodes]."""
    is_reset_step: Callable[[np.ndarray], np.ndarray]
    """`ReplayView.is_reset_step`. A reset step lies between an episode and the next one's start."""


class EpisodeLog(Stateful):
    """Appends in O(1) per episode, where `replay.episode_returns` sorts all of them per call."""

    def __init__(self, envs: int) -> None:
        self._rows = np.zeros(1, EPISODE)
        self._env_counts = np.zeros(envs, np.int64)
        self.count = 0

    @property
    def episodes(self) -> np.ndarray:
        """The `EPISODE` rows, oldest first."""
        return self._rows[: self.count]

    def sync(self, table: EpisodeTable) -> None:
        """Append the episodes of `table` that have finished since the last call."""
        if table.counts.tobytes() == self._env_counts.tobytes():  # Faster than array_equal.
            return
        count = int(table.counts.sum())
        if count > len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros(count, EPISODE)])
        rows = self._rows[self.count : count]
        _append_episodes(rows, self._env_counts, table.counts, table.starts, table.returns)
        rows["last_id"] -= len(table.counts) * table.is_reset_step(rows["last_id"].copy())
        if len(rows) > 1:
            rows[:] = rows[rows["last_id"].argsort()]
        self.count = count


@njit(cache=True)
def _append_episodes(
    rows: np.ndarray,
    logged_counts: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    returns: np.ndarray,
) -> None:
    envs, row_index = len(counts), 0
    for env_index in range(envs):
        for index in range(logged_counts[env_index], counts[env_index]):
            row = rows[row_index]
            row["env_index"], row["index"] = env_index, index
            row["first_id"] = starts[env_index, index] * envs + env_index
            row["last_id"] = (starts[env_index, index + 1] - 1) * envs + env_index
            row["total_reward"] = returns[env_index, index]
            row_index += 1
        logged_counts[env_index] = counts[env_index]


@njit(cache=True)
def find_recent_steps(
    episodes: np.ndarray, envs: int, oldest_id: int, max_count: int, quantiles: np.ndarray
) -> np.ndarray:
    """The ids at `quantiles` of the last `max_count` steps of the concatenated `episodes`.

    Quantile 0 is the last step. Steps before `oldest_id` are left out; if none remain, ids are −1.
    """
    # ends[i]: the number of steps in the newest i + 1 episodes.
    ends, episode_count, step_count = np.empty(min(len(episodes), max_count), np.int64), 0, 0
    while episode_count < len(ends) and step_count < max_count:
        episode = episodes[len(episodes) - 1 - episode_count]
        if episode["last_id"] < oldest_id:
            break
        step_count += (episode["last_id"] - max(episode["first_id"], oldest_id)) // envs + 1
        ends[episode_count] = step_count
        episode_count += 1
    ids = np.full(len(quantiles), -1)
    for i in range(len(ids) if step_count else 0):
        rank = int(quantiles[i] * min(step_count, max_count))
        age = np.searchsorted(ends[:episode_count], rank, side="right")
        offset = rank - ends[age - 1] if age else rank
        ids[i] = episodes[len(episodes) - 1 - age]["last_id"] - offset * envs
    return ids
