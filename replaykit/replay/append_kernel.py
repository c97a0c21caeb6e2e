"""The compiled loop that validates one step of each stream and appends it to a StepStore."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from replaykit.kernels.intrinsics import _get_pointer, copy, intrinsic
from replaykit.kernels.jit import njit

TERMINAL = 1
"""Flag: nothing is bootstrapped past this step."""
LAST = 2
"""Flag: this step ends its episode, and its next observation is in `final_frames`."""
SKIPPED = 4
"""Flag: a vector environment only reset here. The row is no step, and is in no episode."""

# Bits of `append_step`'s `options`.
REPEAT_PADDING = 1
SKIP_RESET_STEPS = 2
ALLOW_RESET = 4

# `append_step` stored the step: 0, or bits for the arrays that must grow before the next one.
EPISODE_TABLE_FULL = 1
FINAL_FRAMES_FULL = 2
# `append_step` changed nothing.
UNANNOUNCED_RESET = -1
STACK_NOT_SHIFTED = -2
INVALID_PADDING = -3
STACK_DISCONTINUOUS = -4
STACK_CONTINUES_EPISODE = -5


_CONTINUES, _STARTS, _RESETS, _SKIPS = range(4)
"""How a step relates to the previous one of its stream. `_RESETS` is an unannounced start."""
_BLOCK_BYTES = 1024
"""Streams are compared in blocks of about this size, since nearly all of them continue."""


@njit(cache=True, error_model="numpy", _nrt=False)
def append_step(
    frames: np.ndarray,
    final_frames: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    flags: np.ndarray,
    episodes: np.ndarray,
    episode_starts: np.ndarray,
    episode_returns: np.ndarray,
    episode_counts: np.ndarray,
    counts: np.ndarray,
    kinds: np.ndarray,
    active: np.ndarray,
    observation: np.ndarray,
    action: np.ndarray,
    reward: np.ndarray,
    next_observation: np.ndarray,
    terminal: np.ndarray,
    last: np.ndarray,
    options: int,
) -> int:
    """Write one step, given as flat arrays, to each stream of the active runs. Returns a status.

    An observation that differs from the previous step's next observation is an unannounced
    reset. With ALLOW_RESET, it marks the previous step as truncated. With SKIP_RESET_STEPS, a
    step from an episode's final observation is a vector environment's reset step. `kinds`
    [streams] is scratch memory.
    """
    rows, stream_count, width = frames.shape
    envs, final_count = stream_count // len(counts), final_frames.shape[1]
    stack_size, action_size = len(observation) // stream_count, len(action) // stream_count
    # All streams are validated before any is written, so that a refused step changes nothing.
    kinds[:] = _CONTINUES
    for run in range(len(counts)):
        if not active[run]:
            continue
        t, first, end = counts[run], run * envs, (run + 1) * envs
        _classify_steps(frames, flags, observation, last, t, first, end, options, kinds)
        for stream in range(first, end if stack_size > width else first):
            episode, offset = episode_counts[stream], stream * stack_size
            start, repeat_padding = episode_starts[stream, episode], options & REPEAT_PADDING > 0
            stack = observation[offset : offset + stack_size]
            if kinds[stream] == _SKIPS:
                if _is_padded(
                    next_observation[offset : offset + stack_size], width, repeat_padding
                ):
                    continue
                return STACK_CONTINUES_EPISODE
            if kinds[stream] or not _matches_older_frames(
                stack, frames, stream, t, start, repeat_padding
            ):
                if not _is_padded(stack, width, repeat_padding):
                    if start < t:
                        return STACK_DISCONTINUOUS
                    final = (stream * final_count + (episode - 1) % final_count) * width
                    if t and _are_equal(stack, stack_size - width, final_frames, final, width):
                        return STACK_CONTINUES_EPISODE
                    return INVALID_PADDING
                kinds[stream] = _RESETS if start < t else _STARTS
            if not _are_equal(stack, width, next_observation, offset, stack_size - width):
                return STACK_NOT_SHIFTED
    for stream in range(0 if options & ALLOW_RESET else stream_count):
        if kinds[stream] == _RESETS:
            return UNANNOUNCED_RESET

    status = 0
    for run in range(len(counts)):
        if not active[run]:
            continue
        t, first = counts[run], run * envs
        row, next_row = t % rows, (t + 1) % rows
        flat_row, next_flat_row = row * stream_count + first, next_row * stream_count + first
        copy(action, first * action_size, actions, flat_row * action_size, envs * action_size)
        # Also after a final observation, which `_classify_steps` compares with a reset step's.
        if stack_size == width:
            copy(next_observation, first * width, frames, next_flat_row * width, envs * width)
        for i in range(envs if stack_size > width else 0):
            newest_frame = (first + i + 1) * stack_size - width
            copy(next_observation, newest_frame, frames, (next_flat_row + i) * width, width)
        # Unsigned indices omit Numba's test for negative ones, so these loops vectorize.
        for index in range(np.uint64(first), np.uint64(first + envs)):
            rewards[row, index], episodes[row, index] = reward[index], episode_counts[index]
        for index in range(np.uint64(first), np.uint64(first + envs)):
            flags[row, index] = TERMINAL * terminal[index] + LAST * last[index]
        for index in range(np.uint64(first), np.uint64(first + envs)):
            episode, kind = episode_counts[index], kinds[index]
            if kind == _CONTINUES and not last[index]:
                episode_returns[index, np.uint64(episode)] += reward[index]
                continue
            stream = int(np.int64(index))
            if kind == _SKIPS:
                flags[row, stream], episode_starts[stream, episode] = SKIPPED, t + 1
                continue
            frame, newest_frame = row * stream_count + stream, (stream + 1) * stack_size - width
            if kind == _RESETS:
                flags[(t - 1) % rows, stream] |= LAST
                final_row = stream * final_count + episode % final_count
                copy(frames, frame * width, final_frames, final_row * width, width)
                episode += 1
                episode_starts[stream, episode], episodes[row, stream] = t, episode
            if kind != _CONTINUES:
                copy(observation, newest_frame, frames, frame * width, width)
            episode_returns[stream, episode] += reward[stream]
            if last[stream]:
                final_row = stream * final_count + episode % final_count
                copy(next_observation, newest_frame, final_frames, final_row * width, width)
                episode += 1
                episode_starts[stream, episode] = t + 1
            episode_counts[stream] = episode
            # One step can end two episodes: the previous one by an unannounced reset, and its own.
            if episode + 3 > episode_starts.shape[1]:
                status |= EPISODE_TABLE_FULL
            if episode + 3 - episodes[max(0, t + 1 - rows) % rows, stream] > final_count:
                status |= FINAL_FRAMES_FULL
        counts[run] += 1
    return status


@njit(inline="always")
def _classify_steps(
    frames: np.ndarray,
    flags: np.ndarray,
    observation: np.ndarray,
    last: np.ndarray,
    t: int,
    first: int,
    end: int,
    options: int,
    kinds: np.ndarray,
) -> None:
    """Set `kinds` of the streams `first` to `end` − 1, from the newest frame of step `t`."""
    if t == 0:
        kinds[first:end] = _STARTS
        return
    rows, stream_count, width = frames.shape
    stack_size, previous_row = len(observation) // stream_count, (t - 1) % rows
    row_start = t % rows * stream_count
    block_size = _BLOCK_BYTES // (width * frames.itemsize + 1) + 1 if stack_size == width else 1
    for block in range(first, end, block_size):
        count = min(block_size, end - block)
        newest_frame, stored_frame = (block + 1) * stack_size - width, (row_start + block) * width
        is_same = _have_same_bytes(observation, newest_frame, frames, stored_frame, count * width)
        for i in range(count):
            previous_flags = flags[previous_row, block + i]
            if is_same and not previous_flags:
                continue
            is_equal = is_same or _are_equal(
                observation, newest_frame + i * width, frames, stored_frame + i * width, width
            )
            if not previous_flags & (LAST | SKIPPED):
                kinds[block + i] = _CONTINUES if is_equal else _RESETS
            elif options & SKIP_RESET_STEPS and previous_flags & LAST and not last[block + i]:
                # The observation differs if the caller has reset the environment.
                kinds[block + i] = _SKIPS if is_equal else _STARTS
            else:
                kinds[block + i] = _STARTS


@intrinsic
def _have_same_bytes(_: Any, left: Any, start: Any, right: Any, position: Any, count: Any) -> Any:
    """memcmp(left[start:], right[position:]) == 0, over `count` elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            builder.bitcast(_get_pointer(context, builder, array, *pair), cgutils.voidptr_t)
            for array, pair in ((left, arguments[:2]), (right, arguments[2:4]))
        ]
        item_bytes = context.get_abi_sizeof(context.get_data_type(left.dtype))
        size = builder.mul(arguments[4], arguments[4].type(item_bytes))
        function_type = ir.FunctionType(cgutils.int32_t, [cgutils.voidptr_t] * 2 + [size.type])
        memcmp = cgutils.get_or_insert_function(builder.module, function_type, "memcmp")
        return cgutils.is_null(builder, builder.call(memcmp, [*pointers, size]))

    return types.boolean(left, types.intp, right, types.intp, types.intp), generate


@njit(_nrt=False)
def _are_equal(left: np.ndarray, start: int, right: np.ndarray, position: int, count: int) -> bool:
    """Equality of `count` elements of two contiguous arrays, in which NaN equals NaN."""
    if _have_same_bytes(left, start, right, position, count):
        return True
    for i in range(count):
        x, y = left.flat[start + i], right.flat[position + i]
        if x != y and (x == x or y == y):
            return False
    return True


@njit(inline="always")
def _is_zero(values: np.ndarray) -> bool:
    is_nonzero = False
    for i in range(len(values)):
        is_nonzero |= values[i] != 0
    return not is_nonzero


@njit(inline="always")
def _is_padded(stack: np.ndarray, width: int, repeat_padding: bool) -> bool:
    """Whether the flat `stack` of frames of size `width` can start an episode."""
    count = len(stack) - width
    return _are_equal(stack, 0, stack, width, count) if repeat_padding else _is_zero(stack[:count])


@njit(inline="always")
def _matches_older_frames(
    stack: np.ndarray,
    frames: np.ndarray,
    stream: int,
    t: int,
    episode_start: int,
    repeat_padding: bool,
) -> bool:
    """Whether all but the newest frame of the flat `stack` are those stored for step `t`."""
    rows, stream_count, width = frames.shape
    for offset in range(len(stack) - 2 * width, -1, -width):
        t -= 1
        if t >= episode_start or repeat_padding:
            frame = max(t, episode_start) % rows * stream_count + stream
            if not _are_equal(stack, offset, frames, frame * width, width):
                return False
        elif not _is_zero(stack[offset : offset + width]):
            return False
    return True
