"""Compiled loops that read a StepStore's arrays, each for a whole pack in one call.

A stream is one environment of one run. Step `t` of a run's environment `e` has the id
`t * envs + e`, and is at [t % rows, run * envs + e] of arrays that are [rows, streams, ...].
"""

import numpy as np

from replaykit.kernels.intrinsics import clear, copy, prefetch
from replaykit.kernels.jit import njit
from replaykit.replay.append_kernel import LAST, TERMINAL

PREFETCH_DISTANCE = 8
"""Items between a prefetch and its use. Prefetching a whole batch first takes twice as long."""

type FrameStorage = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, bool]
"""What observations are rebuilt from: frames, final frames, flags, episodes, episode starts, the
number of frames in a stack, and whether padding repeats the first frame."""


@njit(inline="always")
def locate_step(run: int, step_id: int, envs: int) -> tuple[int, int]:
    """The stream and the step index `t` of `step_id`."""
    if envs == 1:
        return run, step_id
    t = step_id // envs
    return run * envs + step_id - t * envs, t


@njit(inline="always")
def _get_row(t: int, rows: int) -> int:
    return int(np.int64(np.uint64(t) % np.uint64(rows)))  # Unsigned division is faster.


@njit(cache=True, error_model="numpy")
def gather_column(column: np.ndarray, runs: np.ndarray, ids: np.ndarray, envs: int) -> np.ndarray:
    """The values of the steps `ids` [runs, n] in `column` [rows, streams, ...]."""
    rows, stream_count = column.shape[:2]
    width = column.size // (rows * stream_count)
    starts = np.empty(ids.size, np.int64)
    for i in range(ids.shape[0]):
        for j in range(ids.shape[1]):
            stream, t = locate_step(runs[i], ids[i, j], envs)
            start = (_get_row(t, rows) * stream_count + stream) * width
            starts[i * ids.shape[1] + j] = start
    out = np.empty(ids.shape + column.shape[2:], column.dtype)
    for k, start in enumerate(starts):
        later_start = starts[min(k + 2 * PREFETCH_DISTANCE, len(starts) - 1)]
        prefetch(column, later_start)
        prefetch(column, later_start + width - 1)
        copy(column, start, out, k * width, width)
    return out


@njit(cache=True, error_model="numpy", _nrt=False)
def gather_observations(
    storage: FrameStorage,
    runs: np.ndarray,
    ids: np.ndarray,
    offset: int,
    envs: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with the observations of the steps `ids` [runs, n], or at `offset` 1 the next."""
    frames, count = storage[0], ids.shape[1]
    rows, stream_count, width = frames.shape
    for i in range(len(runs)):
        for j in range(count):
            stream, t = locate_step(runs[i], ids[i, min(j + PREFETCH_DISTANCE, count - 1)], envs)
            start = ((_get_row(t, rows) + offset) * stream_count + stream) * width
            prefetch(frames, start)
            prefetch(frames, start + width - 1)
            stream, t = locate_step(runs[i], ids[i, j], envs)
            _copy_observation(storage, stream, t, _get_row(t, rows), offset, out, i * count + j)


@njit(cache=True, error_model="numpy", _nrt=False)
def gather_transitions(
    storage: FrameStorage,
    runs: np.ndarray,
    ids: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    counts: np.ndarray,
    n_step: np.ndarray,
    gamma: np.ndarray,
    observations_out: np.ndarray,
    actions_out: np.ndarray,
    returns_out: np.ndarray,
) -> None:
    """Read the n-step transitions anchored at `ids` [runs, n].

    `observations_out` [2, runs, n, ...] gets the observations and the next observations, and
    `returns_out` [2, runs, n] the returns and the discounts.
    """
    frames, flags, item_count = storage[0], storage[2], ids.shape[1]
    rows, stream_count, width = frames.shape
    envs, action_size = stream_count // len(counts), actions.size // (rows * stream_count)
    stack_size = storage[5] * width
    later_i, later_j = divmod(PREFETCH_DISTANCE, max(item_count, 1))  # The item to prefetch.
    for i in range(len(runs)):
        run = runs[i]
        for j in range(item_count):
            if later_i < len(runs):
                stream, t = locate_step(runs[later_i], ids[later_i, later_j], envs)
                flat_row = _get_row(t, rows) * stream_count + stream
                for k in range(n_step[runs[later_i]] if stream_count > 1 else 1):
                    prefetch(rewards, flat_row + k * stream_count)
                    prefetch(flags, flat_row + k * stream_count)
                prefetch(actions, flat_row * action_size)
                prefetch(actions, (flat_row + 1) * action_size - 1)
                for frame in (flat_row, flat_row + n_step[runs[later_i]] * stream_count):
                    prefetch(frames, frame * width)
                    prefetch(frames, (frame + 1) * width - 1)
            later_i, later_j = (
                (later_i, later_j + 1) if later_j + 1 < item_count else (later_i + 1, 0)
            )
            stream, t = locate_step(run, ids[i, j], envs)
            row, index = _get_row(t, rows), i * item_count + j
            source = (row * stream_count + stream) * action_size
            copy(actions, source, actions_out, index * action_size, action_size)
            first_step, first_row = t, row
            last_step, total, discount = min(t + n_step[run], counts[run]) - 1, 0.0, 1.0
            while True:
                total += discount * rewards[row, stream]
                discount *= 0.0 if flags[row, stream] & TERMINAL else gamma[run]
                if t >= last_step or flags[row, stream] & (TERMINAL | LAST):
                    break
                t, row = t + 1, row + 1 if row + 1 < rows else 0
            returns_out[0, i, j], returns_out[1, i, j] = total, discount
            source = _find_contiguous_stack(storage, stream, first_step, first_row, 0)
            next_source = _find_contiguous_stack(storage, stream, t, row, 1)
            if source >= 0 and next_source >= 0:
                targets = index * stack_size, (ids.size + index) * stack_size
                _copy_pair(frames, (source, next_source), observations_out, targets, stack_size)
            else:
                _copy_observation(
                    storage, stream, first_step, first_row, 0, observations_out, index
                )
                _copy_observation(storage, stream, t, row, 1, observations_out, ids.size + index)


@njit(forceinline=True, _nrt=False)
def _copy_pair(
    frames: np.ndarray,
    sources: tuple[int, int],
    out: np.ndarray,
    targets: tuple[int, int],
    count: int,
) -> None:
    """Two copies of `count` elements, interleaved so that one proceeds while the other waits."""
    blocked_count = count - count % 64
    for i in range(0, blocked_count, 64):  # A copy of constant size is inlined.
        copy(frames, sources[0] + i, out, targets[0] + i, 64)
        copy(frames, sources[1] + i, out, targets[1] + i, 64)
    for k in range(2):
        copy(frames, sources[k] + blocked_count, out, targets[k] + blocked_count, count % 64)


@njit(forceinline=True, _nrt=False)
def _find_contiguous_stack(
    storage: FrameStorage, stream: int, t: int, row: int, offset: int
) -> int:
    """Where in the frames `_copy_observation`'s stack starts, or −1 if it is not one range."""
    frames, flags, frame_count = storage[0], storage[2], storage[5]
    rows, stream_count, width = frames.shape
    oldest_row = row + offset + 1 - frame_count
    if (offset and flags[row, stream] & LAST) or not 0 <= oldest_row <= rows - frame_count:
        return -1
    if frame_count > 1:
        start = _get_episode_start(storage, stream, row)
        if stream_count > 1 or t + offset + 1 - frame_count < start:
            return -1
    return (oldest_row * stream_count + stream) * width


@njit(forceinline=True, error_model="numpy", _nrt=False)
def _copy_observation(
    storage: FrameStorage, stream: int, t: int, row: int, offset: int, out: np.ndarray, index: int
) -> None:
    """Write stack `index` of `out`: step `t`'s observation, or its next one at `offset` 1."""
    frames, final_frames, flags, episodes, _, frame_count, repeat_padding = storage
    (rows, stream_count, width), final_count = frames.shape, final_frames.shape[1]
    target, is_final = index * frame_count * width, offset and flags[row, stream] & LAST
    source = _find_contiguous_stack(storage, stream, t, row, offset)
    if source >= 0:
        copy(frames, source, out, target, frame_count * width)
        return
    start = _get_episode_start(storage, stream, row) if frame_count > 1 else 0
    for step in range(t + offset + 1 - frame_count, t + offset + 1):
        if is_final and step > t:
            source = stream * final_count + episodes[row, stream] % final_count
            copy(final_frames, source * width, out, target, width)
        elif step >= start or repeat_padding:
            source = _get_row(max(step, start), rows) * stream_count + stream
            copy(frames, source * width, out, target, width)
        else:
            clear(out, target, width)
        target += width


@njit(forceinline=True, _nrt=False)
def _get_episode_start(storage: FrameStorage, stream: int, row: int) -> int:
    episodes, episode_starts = storage[3], storage[4]
    # A window's padding may read a row that was written after the save that was since loaded.
    return episode_starts[stream, min(episodes[row, stream], episode_starts.shape[1] - 1)]
