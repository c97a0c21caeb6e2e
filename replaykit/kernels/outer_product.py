"""Scaling a matrix by an outer product in one pass, as a noisy layer does to its weights."""

import numpy as np

from replaykit.kernels.jit import njit


@njit(cache=True)
def scale_by_outer_product(
    offset: np.ndarray | None, x: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """out = offset + x ∘ leftᵀ right, for left [runs, 1, m] and right [runs, 1, n]."""
    for run in range(x.shape[0]):
        for i in range(x.shape[1]):
            factor = left[run, 0, i]
            for j in range(x.shape[2]):
                value = x[run, i, j] * (factor * right[run, 0, j])
                out[run, i, j] = value if offset is None else offset[run, i, j] + value
