"""Reductions over the middle axis of a contiguous float32 array [outer, length, inner]."""

import numpy as np

from replaykit.kernels.jit import njit


@njit(cache=True, fastmath={"reassoc"})
def sum_middle_axis(x: np.ndarray, scale: np.float32, out: np.ndarray) -> None:
    """out [outer, inner] = `scale` · Σ_k x[:, k]."""
    outer_count, length, inner_count = x.shape
    for i in range(outer_count):
        if inner_count == 1:
            row, total = x[i].reshape(length), np.float32(0)
            for k in range(length):
                total += row[k]
            out[i, 0] = total * scale
            continue
        totals = out[i]
        totals[:] = 0
        for k in range(length):
            for j in range(inner_count):
                totals[j] += x[i, k, j]
        for j in range(inner_count):
            totals[j] *= scale


@njit(cache=True)
def maximize_middle_axis(x: np.ndarray, sign: np.float32, out: np.ndarray) -> None:
    """out [outer, inner] = max_k x[:, k] if `sign` is 1, or the minimum if −1. NaN propagates."""
    for i in range(x.shape[0]):
        for j in range(x.shape[2]):
            best = sign * x[i, 0, j]
            for k in range(1, x.shape[1]):
                value = sign * x[i, k, j]
                best = value if (value > best) | (value != value) else best
            out[i, j] = sign * best
