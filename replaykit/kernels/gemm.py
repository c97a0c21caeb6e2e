"""Batched matrix products, fused with a layer's bias, ReLU and rounding to bfloat16.

BLAS libraries are tuned for large matrices, and some leave vector units unused on AMD processors.
This is the usual blocked product (Goto and van de Geijn, 2008). It hands factors with many zeros
to sparse_gemm.py.
"""

from typing import Any

import numpy as np
from numba import types

from replaykit.kernels.cpu_features import HAS_BFLOAT16, LANES, REGISTER_COUNT
from replaykit.kernels.gemm_microkernels import (
    STRIP_ROWS,
    USE_PREFETCH,
    make_square_packer,
    make_tile_kernel,
)
from replaykit.kernels.gemm_packing import (
    Lines,
    get_lines,
    get_panel_height,
    pack_block,
    prefetch_lines,
)
from replaykit.kernels.jit import njit
from replaykit.kernels.matrices import (
    Matrix,
    allocate_aligned,
    get_address,
    get_matrix,
    offset_in_rows,
    offset_matrix,
)
from replaykit.kernels.sparse_gemm import USE_SPARSE_KERNEL, WIDTH, is_sparse, multiply_sparse

type Panels = tuple[int, int, int]
"""A block of b: an address, and the byte strides of rows and of panels."""

BLOCK = 256
"""A square block of b stays in cache, packed into panels, while every row of a passes over it."""
MAX_UNPACKED_BYTES = 2**14
MAX_MEMORY_BOUND_ROWS, MAX_CACHED_ELEMENTS = 32, 2**18
# The accumulators of a wide tile take half of 32 registers, or 12 of 16.
TILE_ROWS, TILE_VECTORS = (4, 4) if REGISTER_COUNT == 32 else (6, 2)
SHORT_TILE_ROWS, TALL_TILE_ROWS = 4, 8
PANEL_WIDTH = TILE_VECTORS * LANES

_wide_tile = make_tile_kernel(TILE_ROWS, TILE_VECTORS)
_short_tile = make_tile_kernel(SHORT_TILE_ROWS, TILE_VECTORS)
_tall_tile = make_tile_kernel(TALL_TILE_ROWS, 1)
_wide_tile_bf16 = make_tile_kernel(TILE_ROWS, TILE_VECTORS, use_bfloat16=True)
_tall_tile_bf16 = make_tile_kernel(TALL_TILE_ROWS, 1, use_bfloat16=True)
_pack_columns_bf16 = make_square_packer(use_bfloat16=True, transpose=False)


@njit(cache=True)
def is_memory_bound(rows: int, depth: int, columns: int) -> bool:
    """Whether b exceeds the L2 cache, and a has too few rows to repay packing it in BLOCKs."""
    return 1 < rows <= MAX_MEMORY_BOUND_ROWS < columns and depth * columns > MAX_CACHED_ELEMENTS


@njit(cache=True, fastmath={"reassoc", "contract"})
def multiply_by_columns(a: np.ndarray, b: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
    """out = start + a b as dot products, for a contiguous a and a b with few columns."""
    column = np.empty(a.shape[2], np.float32)
    for run in range(len(a)):
        for j in range(b.shape[2]):
            for k in range(len(column)):
                column[k] = b[run, k, j]
            for i in range(a.shape[1]):
                total = np.float32(0)
                for k in range(len(column)):
                    total += a[run, i, k] * column[k]
                out[run, i, j] = total + start[run, i, j] if start.size else total


@njit(cache=True, fastmath={"contract"})
def multiply_row(
    a: np.ndarray, b: np.ndarray, start: np.ndarray, floor: Any, out: np.ndarray
) -> None:
    """As `multiply`, for a [runs, 1, k] and contiguous arrays.

    The time goes to reading b, so this skips the rows that meet a zero, as after a ReLU.
    """
    indices = np.empty(a.shape[2], np.uintp)
    for run in range(len(a)):
        count = 0
        for k in range(a.shape[2]):  # Without a branch, which would be mispredicted.
            indices[count] = k
            count += a[run, 0, k] != 0
        for j in range(out.shape[2]):
            out[run, 0, j] = start[run, 0, j] if start.size else 0
        for k in indices[:count]:
            factor = a[run, 0, k]
            for j in range(out.shape[2]):
                out[run, 0, j] += factor * b[run, k, j]
        for j in range(out.shape[2]):
            out[run, 0, j] = floor if out[run, 0, j] < floor else out[run, 0, j]


@njit(cache=True)
def _multiply_strip(
    a: Matrix,
    b: Panels,
    matrices: tuple[Matrix, Matrix, Matrix],
    size: tuple[int, int, int],
    floor: Any,
    use_bfloat16: bool,
    upcoming: tuple[Lines, Lines],
) -> None:
    """One strip of a times a packed block. `upcoming` is prefetched, a part before each tile."""
    (rows, depth, columns), (start, gate, out) = size, matrices
    wide_tile_count = -(-STRIP_ROWS // TILE_ROWS) * (columns // PANEL_WIDTH)
    tile_count = wide_tile_count + 2 * -(-(columns % PANEL_WIDTH) // LANES)
    lines_per_tile = -(-upcoming[0][2] // tile_count), -(-upcoming[1][2] // tile_count)
    j, tile_index = 0, 0
    while j < columns:
        is_wide, i = columns - j > PANEL_WIDTH - LANES, 0
        while i < rows:
            if USE_PREFETCH:
                prefetch_lines(upcoming[0], tile_index, lines_per_tile[0])
                prefetch_lines(upcoming[1], tile_index, lines_per_tile[1])
            tile_index += 1
            arguments = (
                offset_matrix(a, i, 0),
                (b[0] + j // PANEL_WIDTH * b[2] + j % PANEL_WIDTH * 4, b[1], 4),
                (rows - i, depth, columns - j),
                floor,
                offset_in_rows(start, i, j),
                offset_in_rows(gate, i, j),
                offset_in_rows(out, i, j),
            )
            if HAS_BFLOAT16 and use_bfloat16:
                _wide_tile_bf16(arguments) if is_wide else _tall_tile_bf16(arguments)
            elif not is_wide:
                _tall_tile(arguments)
            elif TILE_ROWS > SHORT_TILE_ROWS and rows - i <= SHORT_TILE_ROWS:
                _short_tile(arguments)
            else:
                _wide_tile(arguments)
            i += TILE_ROWS if is_wide else TALL_TILE_ROWS
        j += PANEL_WIDTH if is_wide else LANES


@njit(cache=True)
def _pack_strip_bf16(strip: int, a: Matrix, rows: int, depth: int) -> Matrix:
    """Up to 16 `rows` of a as bfloat16 pairs at the address `strip`, in a's memory order."""
    transposed = a[0], a[2], a[1]
    if a[2] != 4:
        pack_block(strip, STRIP_ROWS, transposed, depth, rows, True)
        return strip, 4, 4 * STRIP_ROWS
    target = strip, 4, 2 * BLOCK
    for k in range(0, depth, 2 * LANES):
        _pack_columns_bf16(
            (offset_matrix(transposed, k, 0), offset_matrix(target, k // 2, 0), depth - k, rows)
        )
    return strip, 2 * BLOCK, 4


# Last in the file, since a signature compiles it at once. One version serves all strides.
_ARRAY = types.Array(types.float32, 3, "A")


@njit(types.void(*[_ARRAY] * 5, types.float32, types.boolean), cache=True)
def multiply(
    a: np.ndarray,
    b: np.ndarray,
    start: np.ndarray,
    gate: np.ndarray,
    out: np.ndarray,
    floor: np.float32,
    use_bfloat16: bool,
) -> None:
    """out = max(start + a b, floor), or 0 where gate ≤ 0. An empty start or gate is omitted.

    a is [runs, m, k], b is [runs, k, n], and the others are [runs, m, n]. The rows of start, gate
    and out must be contiguous, and either the rows or the columns of a and b.
    """
    (run_count, row_count, column_count), depth = out.shape, a.shape[2]
    use_bfloat16 &= HAS_BFLOAT16  # Lets the compiler drop those branches elsewhere.
    first_column = 0
    if (
        USE_SPARSE_KERNEL
        and column_count >= WIDTH
        and (is_sparse(a) or is_memory_bound(row_count, depth, column_count))
    ):
        first_column = multiply_sparse(a, b, start, gate, out, floor)
        if first_column == column_count:
            return
    scratch = allocate_aligned(2 * PANEL_WIDTH + (STRIP_ROWS + BLOCK + 1) * BLOCK)
    scratch[:PANEL_WIDTH], scratch[PANEL_WIDTH : 2 * PANEL_WIDTH] = 0, 1
    base = get_address(scratch)
    zeros, ones, strip = (base, 0, 0), (base + 4 * PANEL_WIDTH, 0, 0), base + 8 * PANEL_WIDTH
    panels = strip + 4 * STRIP_ROWS * BLOCK
    strip_count = -(-row_count // STRIP_ROWS)
    # Packing gains nothing where b is small, and its rows are whole vectors.
    is_read_in_place = not use_bfloat16 and b.strides[2] == 4 and column_count % LANES == 0
    is_read_in_place &= b.strides[1] * depth <= MAX_UNPACKED_BYTES

    for run in range(run_count):
        for j in range(first_column, column_count, BLOCK):
            for k in range(0, depth, BLOCK):
                block_depth, block_width = min(BLOCK, depth - k), min(BLOCK, column_count - j)
                block = offset_matrix(get_matrix(b, run), k, j)
                packed_depth = (block_depth + 1) // 2 if use_bfloat16 else block_depth
                if is_read_in_place:
                    right = block[0], block[1], 4 * PANEL_WIDTH
                else:
                    pack_block(panels, PANEL_WIDTH, block, block_depth, block_width, use_bfloat16)
                    right = (
                        panels,
                        4 * PANEL_WIDTH,
                        4 * PANEL_WIDTH * get_panel_height(packed_depth),
                    )
                result, is_last = get_matrix(out, run), k + block_depth == depth
                initial = result if k else get_matrix(start, run) if start.size else zeros
                gates = get_matrix(gate, run) if is_last and gate.size else ones
                next_block = get_matrix(b, run + 1) if is_last else offset_matrix(block, BLOCK, 0)
                address, stride, count, length = get_lines(next_block, block_depth, block_width)
                lines_per_strip = -(-count // strip_count)
                for i in range(0, row_count, STRIP_ROWS):
                    left, rows = (
                        offset_matrix(get_matrix(a, run), i, k),
                        min(STRIP_ROWS, row_count - i),
                    )
                    next_a = get_lines(offset_matrix(left, STRIP_ROWS, 0), STRIP_ROWS, block_depth)
                    first_line = address + i // STRIP_ROWS * lines_per_strip * stride
                    if use_bfloat16:
                        left = _pack_strip_bf16(strip, left, rows, block_depth)
                    _multiply_strip(
                        left,
                        right,
                        (
                            offset_matrix(initial, i, j),
                            offset_matrix(gates, i, j),
                            offset_matrix(result, i, j),
                        ),
                        (rows, packed_depth, block_width),
                        floor if is_last else np.float32(-np.inf),
                        use_bfloat16,
                        (next_a, (first_line, stride, lines_per_strip, length)),
                    )
    scratch[0] = 0  # Numba frees an array after the last line that names it.
