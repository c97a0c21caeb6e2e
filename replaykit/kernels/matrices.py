"""Matrices as raw addresses and strides, which cost no reference counting or index checks."""

from typing import Any

import numpy as np

from replaykit.kernels.jit import njit

type Matrix = tuple[int, int, int]
"""An address, and the byte strides of rows and of columns."""

CACHE_LINE_FLOATS = 16


@njit(inline="always")
def get_address(array: np.ndarray) -> Any:
    return np.intp(array.ctypes.data)  # Signed, or sums with strides would become floats.


@njit(inline="always")
def get_matrix(array: np.ndarray, run: int) -> Matrix:
    return get_address(array) + run * array.strides[0], array.strides[1], array.strides[2]


@njit(inline="always")
def offset_matrix(matrix: Matrix, row: int, column: int) -> Matrix:
    address, row_stride, column_stride = matrix
    return address + row * row_stride + column * column_stride, row_stride, column_stride


@njit(inline="always")
def offset_in_rows(matrix: Matrix, row: int, column: int) -> Matrix:
    """As `offset_matrix`, with the column stride as a constant for the compiler."""
    return offset_matrix(matrix, row, column)[0], matrix[1], 4


@njit(inline="always")
def allocate_aligned(length: int) -> np.ndarray:
    """At least `length` floats, starting at a cache line."""
    floats = np.empty(length + CACHE_LINE_FLOATS, np.float32)
    return floats[-get_address(floats) // 4 % CACHE_LINE_FLOATS :]
