"""Copying between strided arrays. torch and NumPy spend most of that time between short rows."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from replaykit.kernels.jit import njit
from replaykit.kernels.matrices import get_matrix, offset_matrix
from replaykit.kernels.vector_builder import VectorBuilder, make_intrinsic

AXIS_COUNT = 4
_ARRAY = types.Array(types.float32, AXIS_COUNT, "A")


@make_intrinsic
def _copy_bytes(v: VectorBuilder, source: Any, target: Any, count: Any) -> None:
    source, target = (v.inttoptr(address, cgutils.voidptr_t) for address in (source, target))
    cgutils.raw_memcpy(v.builder, target, source, count, 1)


@njit(types.void(_ARRAY, _ARRAY), cache=True)
def copy_strided(source: np.ndarray, target: np.ndarray) -> None:
    """target = source. Both have the same shape, and they do not overlap."""
    length, has_contiguous_rows = target.shape[3], source.strides[3] == target.strides[3] == 4
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            for k in range(target.shape[2]):
                if has_contiguous_rows:
                    source_row = offset_matrix(get_matrix(source, i), j, k)[0]
                    target_row = offset_matrix(get_matrix(target, i), j, k)[0]
                    _copy_bytes((source_row, target_row, 4 * length))
                else:
                    for column in range(length):
                        target[i, j, k, column] = source[i, j, k, column]
