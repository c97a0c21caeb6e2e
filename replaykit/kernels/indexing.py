"""Gathering and scattering along the rows of float32 arrays [rows, length]."""

import numpy as np

from replaykit.kernels.jit import njit


@njit(cache=True)
def gather_rows(x: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    """out[i, j] = x[i, index[i, j]]."""
    _validate_index(index, x.shape[1])
    for i in range(index.shape[0]):
        for j in range(index.shape[1]):
            out[i, j] = x[i, np.uintp(index[i, j])]


@njit(cache=True)
def scatter_add_rows(x: np.ndarray, index: np.ndarray, source: np.ndarray, out: np.ndarray) -> None:
    """out = x, and then out[i, index[i, j]] += source[i, j]. `out` may be `x`."""
    _validate_index(index, x.shape[1])
    for i in range(index.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j]
        for j in range(index.shape[1]):
            out[i, np.uintp(index[i, j])] += source[i, j]


@njit(cache=True)
def _validate_index(index: np.ndarray, length: int) -> None:
    is_valid = True
    for value in index.flat:
        is_valid &= 0 <= value < length
    if not is_valid:
        raise IndexError("an index of gather or scatter_add is out of bounds")
