"""The compiled loops of ReaPER. `values` is [3, envs, rows], with step t in row t % rows."""

import math

import numpy as np

from replaykit.kernels.jit import njit

ERROR, ERROR_POWER, PRIORITY = range(3)
"""The first axis of `values`: e_t, e_t^α, and e_t^α (e_1 + … + e_t)^ω, which is p_t S^ω."""

EPISODE = np.dtype(
    [
        ("start", np.int64),  # The episode's items in the replay are the steps [start, end).
        ("end", np.int64),
        ("stale_start", np.int64),  # PRIORITY is out of date from this step on, or FRESH.
        ("error_sum", np.float64),
        ("priority_sum", np.float64),  # Of PRIORITY, as is the minimum.
        ("scale", np.float64),  # S^−ω.
        ("cumulative_priority", np.float64),  # Σp over this episode and all earlier ones.
        ("min_priority", np.float32),
        ("env_index", np.int32),
        ("index", np.int32),  # Among the episodes of its environment.
        ("is_finished", np.int32),  # Not a bool, so that rows are aligned without padding.
    ]
)
FRESH = np.iinfo(np.int64).max
BLOCK_SIZE = 64
"""A search within an episode skips blocks of this many steps, with one vectorized sum each."""

_SQRT_HALF_BITS = np.float32(0.5**0.5).view(np.int32)
_LOG2_SERIES = tuple(np.float32(2 / math.log(2) / n) for n in (9, 7, 5, 3, 1))
_EXP2_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(7, -1, -1))
"""Taylor coefficients, highest order first. Both remainders are below float32's rounding."""


@njit(cache=True)
def add_items(
    episodes: np.ndarray,
    first_episode: int,
    episode_count: int,
    latest_episodes: np.ndarray,
    slot_episodes: np.ndarray,
    step_slots: np.ndarray,
    slots: np.ndarray,
    ids: np.ndarray,
    episode_indices: np.ndarray,
    is_last: np.ndarray,
) -> int:
    """Move `slots` from the episodes of their old items to those of `ids`. Returns the count."""
    envs, rows = step_slots.shape
    for i, slot in enumerate(slots):
        if slot_episodes[slot] >= 0:  # Under FIFO, the evicted item is its episode's first.
            episode = episodes[slot_episodes[slot] - first_episode]
            episode["start"] += 1
            episode["stale_start"] = episode["start"]
        t, env_index = divmod(ids[i], envs)
        latest = latest_episodes[env_index] - first_episode
        if latest < 0 or episodes[latest]["index"] != episode_indices[i]:
            if latest >= 0 and not episodes[latest]["is_finished"]:  # An unannounced reset.
                episode = episodes[latest]
                episode["is_finished"] = True
                episode["stale_start"] = min(episode["stale_start"], episode["end"])
            episode = episodes[episode_count - first_episode]
            episode["env_index"], episode["index"] = env_index, episode_indices[i]
            episode["start"] = episode["stale_start"] = t
            latest_episodes[env_index] = episode_count
            episode_count += 1
        episode = episodes[latest_episodes[env_index] - first_episode]
        episode["end"], episode["is_finished"] = t + 1, is_last[i] != 0
        slot_episodes[slot], step_slots[env_index, t % rows] = latest_episodes[env_index], slot
    return episode_count


@njit(cache=True)
def set_errors(
    episodes: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    ids: np.ndarray,
    errors: np.ndarray,
    alpha: float,
    min_error: float,
    max_error: float,
) -> None:
    """Store the clipped `errors` of the steps `ids`, whose episodes are at `indices`."""
    _, envs, rows = values.shape
    for i, index in enumerate(indices):
        t, env_index = divmod(ids[i], envs)
        values[ERROR, env_index, t % rows] = error = min(max(errors[i], min_error), max_error)
        values[ERROR_POWER, env_index, t % rows] = error**alpha
        episodes[index]["stale_start"] = min(episodes[index]["stale_start"], t)


@njit(cache=True)
def refresh_priorities(
    episodes: np.ndarray, values: np.ndarray, omega: float
) -> tuple[float, float]:
    """Recompute the stale steps and each episode's scale. Returns the sum and the minimum of p."""
    max_error_sum = 0.0
    for index in range(len(episodes)):
        if episodes[index]["stale_start"] != FRESH:
            _refresh_episode(episodes[index], values, omega)
        max_error_sum = max(max_error_sum, episodes[index]["error_sum"])
    total, minimum, unfinished_scale = 0.0, np.inf, max_error_sum**-omega
    for index in range(len(episodes)):
        episode = episodes[index]
        if not episode["is_finished"]:
            episode["scale"] = unfinished_scale
        total += episode["scale"] * episode["priority_sum"]
        minimum = min(minimum, episode["scale"] * episode["min_priority"])
        episode["cumulative_priority"] = total
    return total, minimum


@njit(cache=True)
def find_slots(
    episodes: np.ndarray, values: np.ndarray, step_slots: np.ndarray, quantiles: np.ndarray
) -> np.ndarray:
    """The slots at `quantiles` of the total priority: first an episode, then a step within it."""
    slots, rows = np.empty(len(quantiles), np.int64), values.shape[2]
    cumulative = episodes["cumulative_priority"]
    for i, quantile in enumerate(quantiles):
        mass = quantile * cumulative[-1]  # Below the total, so the episode is not empty.
        index = np.searchsorted(cumulative, mass, side="right")
        episode = episodes[index]
        mass = (mass - cumulative[index - 1] if index else mass) / episode["scale"]
        priorities, t, last = (
            values[PRIORITY, episode["env_index"]],
            episode["start"],
            episode["end"] - 1,
        )
        row = t % rows
        while t + BLOCK_SIZE <= last:
            block = priorities[row : row + BLOCK_SIZE]  # Shorter at the end of the ring.
            block_sum = _sum_values(block)
            if block_sum > mass:
                break
            mass, t, row = mass - block_sum, t + len(block), row + len(block)
            row = row if row < rows else 0
        while t < last and priorities[row] <= mass:
            mass, t, row = mass - priorities[row], t + 1, row + 1 if row + 1 < rows else 0
        slots[i] = step_slots[episode["env_index"], row]
    return slots


@njit(cache=True)
def gather_priorities(
    episodes: np.ndarray, values: np.ndarray, indices: np.ndarray, ids: np.ndarray
) -> np.ndarray:
    """p of the steps `ids`, whose episodes are at `indices`."""
    (_, envs, rows), priorities = values.shape, np.empty(len(ids))
    for i, index in enumerate(indices):
        t, env_index = divmod(ids[i], envs)
        priorities[i] = episodes[index]["scale"] * values[PRIORITY, env_index, t % rows]
    return priorities


@njit()
def _refresh_episode(episode: np.void, values: np.ndarray, omega: float) -> None:
    env_index, rows = episode["env_index"], values.shape[2]
    errors, priorities = values[ERROR, env_index], values[PRIORITY, env_index]
    error_sum, priority_sum, minimum = 0.0, 0.0, np.float32(np.inf)
    for start, end in _split_ring(episode["start"], episode["stale_start"], rows):
        error_sum += _sum_values(errors[start:end])
    for start, end in _split_ring(episode["stale_start"], episode["end"], rows):
        source, target = errors[start:end], priorities[start:end]
        for i in range(len(source)):
            error_sum += source[i]
            target[i] = error_sum
        scale_powers(target, omega, values[ERROR_POWER, env_index, start:end])
    for start, end in _split_ring(episode["start"], episode["end"], rows):
        priority_sum += _sum_values(priorities[start:end])
        minimum = min(minimum, _find_minimum(priorities[start:end]))
    episode["error_sum"], episode["scale"] = error_sum, error_sum**-omega if error_sum else 1.0
    episode["priority_sum"], episode["min_priority"] = priority_sum, minimum
    episode["stale_start"] = FRESH


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def scale_powers(values: np.ndarray, exponent: float, factors: np.ndarray) -> None:
    """values ← factors · values^exponent, for normal float32 `values` > 0 and `exponent` <= 1.

    Written as series that LLVM vectorizes, which it cannot do with a call of pow.
    """
    f32, i32 = np.float32, np.int32
    coarse = f32(np.rint(exponent * 4096) / 4096)  # Its product with k is exact.
    fine = f32(exponent - coarse)
    for i in range(len(values)):
        # value = m · 2^k with m in [√½, √2), and log m = 2 artanh(s).
        bits = f32(values[i]).view(i32)
        k = i32(bits - _SQRT_HALF_BITS) >> i32(23)
        m = i32(bits - (k << i32(23))).view(f32)
        s = (m - f32(1)) / (m + f32(1))
        series = f32(0)
        for coefficient in _LOG2_SERIES:
            series = series * (s * s) + coefficient
        # The power is 2^n · 2^r, with an integer n and |r| <= ½.
        remainder = fine * f32(i32(k)) + f32(exponent) * s * series
        n = np.rint(coarse * f32(i32(k)) + remainder)
        r = coarse * f32(i32(k)) - n + remainder
        series = f32(0)
        for coefficient in _EXP2_SERIES:
            series = series * r + coefficient
        values[i] = factors[i] * series * i32((i32(n) + i32(127)) << i32(23)).view(f32)


@njit(inline="always")
def _split_ring(start: int, end: int, rows: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The rows of the steps [start, end) as two ranges, the second empty unless they wrap."""
    first_row = start % rows
    end_row = first_row + end - start
    return (first_row, min(end_row, rows)), (0, max(end_row - rows, 0))


@njit(fastmath={"reassoc"})
def _sum_values(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@njit(inline="always")
def _find_minimum(values: np.ndarray) -> np.float32:
    """Positive floats are ordered like their bits, and only an integer minimum vectorizes."""
    bits, minimum = values.view(np.int32), np.float32(np.inf).view(np.int32)
    for i in range(len(bits)):
        minimum = min(minimum, bits[i])
    return np.int32(minimum).view(np.float32)
