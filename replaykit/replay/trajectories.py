"""Windows for world models: a fixed number of rows, which may cross episode boundaries."""

from typing import Literal

import numpy as np

from replaykit.errors import make_unknown_name_error
from replaykit.kernels.jit import njit
from replaykit.replay.append_kernel import LAST, SKIPPED, TERMINAL
from replaykit.replay.batch import Batch
from replaykit.replay.gather_kernels import locate_step
from replaykit.replay.layout import validate_integer
from replaykit.replay.storage import StepStore
from replaykit.replay.windows import Windows

type Anchor = Literal["last", "second"]


class Trajectories(Windows):
    """Every step anchors a window of `length` rows. A batch has [batch, length, ...] of:

        observation   the row's observation
        action        the action that led to it; 0 on an episode's reset row
        reward        the reward of that action; 0 on a reset row
        first         the row starts an episode or the window, so it has no context
        terminal      the episode terminated here
        step_ids      the step that led to the row, or −1 on a reset row

    An episode of n steps has n + 1 rows, including its final observation. With `anchor` "last",
    a window ends at its anchor's row. With "second" it starts one row before, is shifted back to
    end within the episode, and crosses a boundary only if the episode is too short for it.

    Steps become items in blocks of `release_every`, and at an episode's end if
    `release_at_episode_end`. If they were released singly, a sampler that favors new items would
    fill each batch with near-duplicates of the newest window.
    """

    def __init__(
        self,
        length: int,
        anchor: Anchor = "last",
        release_every: int = 100,
        release_at_episode_end: bool = False,
    ) -> None:
        if anchor not in ("last", "second"):
            raise make_unknown_name_error("anchor", anchor, ("last", "second"))
        self.length, self.anchor = validate_integer("length", length, 2), anchor
        self.release_every = validate_integer("release_every", release_every, 1)
        self.release_at_episode_end = release_at_episode_end
        self.released_counts = np.zeros(0, np.int64)
        """The number of released steps of each stream."""

    def __repr__(self) -> str:
        release = f"{self.release_every}, {self.release_at_episode_end}"
        return f"Trajectories({self.length}, {self.anchor!r}, {release})"

    def count_required_steps(self, item_count: int) -> int:
        # Environments release at different times, which can delay an item's eviction by a block.
        return item_count + self.length + 2 * self.release_every

    def release_items(self, store: StepStore, active: np.ndarray) -> np.ndarray:
        if not len(self.released_counts):
            self.released_counts = np.zeros(len(store.frames), np.int64)
        return _pop_released_anchors(
            self.released_counts,
            store.step_counts,
            store.columns["flags"],
            self.length,
            self.release_every,
            LAST if self.release_at_episode_end else 0,
        )

    def gather(self, store: StepStore, runs: np.ndarray, ids: np.ndarray) -> Batch:
        lookahead = self.length - 2 if self.anchor == "second" else 0
        flags = store.columns["flags"]
        step_ids, is_reset = _compute_row_ids(
            flags, self.released_counts, runs, ids, store.envs, self.length, lookahead
        )
        observation = store.read_observations(runs, step_ids, after=True)
        for position, run in enumerate(runs):
            if (reset_mask := is_reset[position]).any():
                first_ids = step_ids[position, reset_mask][None]
                observation[position, reset_mask] = store.read_observations(run[None], first_ids)[0]
        action, reward = store.read("action", runs, step_ids), store.read("reward", runs, step_ids)
        action[is_reset] = reward[is_reset] = 0
        return Batch(
            observation=observation,
            action=action,
            reward=reward,
            first=is_reset | (np.arange(self.length) == 0),
            terminal=(store.read("flags", runs, step_ids) & TERMINAL > 0) & ~is_reset,
            step_ids=np.where(is_reset, -1, step_ids),
        )


@njit(cache=True)
def _pop_released_anchors(
    released_counts: np.ndarray,
    counts: np.ndarray,
    flags: np.ndarray,
    length: int,
    block_size: int,
    release_flags: int,
) -> np.ndarray:
    """Release the streams with a full block or with `release_flags`, and return the new ids."""
    envs, rows = len(released_counts) // len(counts), flags.shape[1]
    # The first `length` − 2 steps have too few predecessors to fill a window.
    starts = np.maximum(released_counts, length - 2).reshape(len(counts), envs)
    for stream in range(len(released_counts)):
        count = counts[stream // envs]
        is_full = count - released_counts[stream] >= block_size
        if is_full or flags[stream, (count - 1) % rows] & release_flags:
            released_counts[stream] = count
    new_counts = np.maximum(released_counts.reshape(starts.shape) - starts, 0)
    ids = np.full((len(counts), new_counts.max() * envs), -1)
    for run in range(len(counts)):
        for env_index in range(envs):
            for i in range(new_counts[run, env_index]):
                t = starts[run, env_index] + i
                if not flags[run * envs + env_index, t % rows] & SKIPPED:
                    ids[run, i * envs + env_index] = t * envs + env_index
    return ids


@njit(cache=True)
def _compute_row_ids(
    flags: np.ndarray,
    released_counts: np.ndarray,
    runs: np.ndarray,
    ids: np.ndarray,
    envs: int,
    length: int,
    lookahead: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's step id, and whether it is the reset row that precedes that step."""
    rows = flags.shape[1]
    step_ids = np.empty((*ids.shape, length), np.int64)
    reset_mask = np.empty(step_ids.shape, np.bool_)
    for i, run in enumerate(runs):
        for j in range(ids.shape[1]):
            stream, t = locate_step(run, ids[i, j], envs)
            end = min(t + lookahead, released_counts[stream] - 1)
            while t < end and not flags[stream, t % rows] & LAST:
                t += 1
            is_reset = False
            for row in range(length - 1, -1, -1):
                step_ids[i, j, row], reset_mask[i, j, row] = t * envs + stream % envs, is_reset
                previous = t - 2 if t > 0 and flags[stream, (t - 1) % rows] & SKIPPED else t - 1
                is_reset = not is_reset and (t <= 0 or flags[stream, previous % rows] & LAST > 0)
                t = t if is_reset else max(previous, 0)
    return step_ids, reset_mask
