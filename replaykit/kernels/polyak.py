"""Polyak averaging of a target network's parameters."""

import numpy as np

from replaykit.kernels.jit import njit


@njit(cache=True, fastmath={"contract"})
def move_toward(target: np.ndarray, source: np.ndarray, rate: np.float32) -> None:
    """target += `rate` · (source − target), on flat float32 arrays."""
    for i in range(len(target)):
        target[i] += rate * (source[i] - target[i])
