"""Matrix products that skip the zeros of the left factor.

After a ReLU, most activations and their gradients are zero. The other terms are summed in the
dense kernel's order, so both give the same result, except that 0 × ∞ is not NaN here.
"""

import numpy as np

from replaykit.kernels.cpu_features import LANES
from replaykit.kernels.gemm_microkernels import (
    find_nonzeros_in_row,
    find_nonzeros_in_rows,
    make_tile_kernel,
)
from replaykit.kernels.gemm_packing import get_lines, pack_block, prefetch_lines
from replaykit.kernels.jit import njit
from replaykit.kernels.matrices import (
    Matrix,
    allocate_aligned,
    get_address,
    get_matrix,
    offset_in_rows,
    offset_matrix,
)

USE_SPARSE_KERNEL = LANES == 8
"""Measured with AVX2 only. With AVX-512, 64 columns are too few accumulators to hide latency."""
WIDTH = 8 * LANES
DEPTH = 64
"""The bits of one mask. A block of b, [DEPTH, WIDTH], takes half of the L1 cache."""
MAX_DENSITY = 0.7
"""The fraction of nonzeros at which both kernels take the same time."""
DENSITY_SAMPLE_COUNT = 64

_multiply_row = make_tile_kernel(1, WIDTH // LANES, skip_zeros=True, use_gate=False)
_multiply_gated_row = make_tile_kernel(1, WIDTH // LANES, skip_zeros=True)


@njit(cache=True)
def is_sparse(a: np.ndarray) -> bool:
    """Estimated from a low-discrepancy sample of `a` [runs, m, k] (Roberts' R₃ sequence)."""
    nonzero_count = 0
    for i in range(DENSITY_SAMPLE_COUNT):
        run = (i * 53_685 & 0xFFFF) * a.shape[0] >> 16
        row = (i * 43_977 & 0xFFFF) * a.shape[1] >> 16
        nonzero_count += a[run, row, (i * 36_025 & 0xFFFF) * a.shape[2] >> 16] != 0
    return nonzero_count <= MAX_DENSITY * DENSITY_SAMPLE_COUNT


@njit(cache=True)
def _find_nonzeros(a: Matrix, rows: int, depth: int, masks: int) -> None:
    """Set bit k of the 64-bit integer i at the address `masks` where a[i, k] ≠ 0."""
    if a[2] == 4 and depth == DEPTH:  # With a constant length, the loop is unrolled.
        for i in range(rows):
            find_nonzeros_in_row((offset_in_rows(a, i, 0), DEPTH, masks + 8 * i))
    elif a[2] == 4 or depth == 1:
        for i in range(rows):
            find_nonzeros_in_row((offset_in_rows(a, i, 0), depth, masks + 8 * i))
    else:
        for i in range(0, rows, LANES):
            find_nonzeros_in_rows((offset_matrix(a, i, 0), rows - i, depth, masks + 8 * i))


@njit(inline="always")
def _locate_block(b: np.ndarray, index: int, k_count: int, j_count: int) -> tuple[int, int]:
    """The first row and column of block `index`, of `k_count` × `j_count` in b's memory order."""
    if b.strides[2] == 4:
        return index // j_count * DEPTH, index % j_count * WIDTH
    return index % k_count * DEPTH, index // k_count * WIDTH


@njit(cache=True)
def multiply_sparse(
    a: np.ndarray,
    b: np.ndarray,
    start: np.ndarray,
    gate: np.ndarray,
    out: np.ndarray,
    floor: np.float32,
) -> int:
    """As `gemm.multiply`, for whole blocks of WIDTH columns. Returns how many columns those are."""
    run_count, row_count, depth = a.shape
    k_count, j_count = -(-depth // DEPTH), out.shape[2] // WIDTH
    masks = np.empty((k_count, row_count + LANES), np.int64)
    scratch = allocate_aligned((1 + DEPTH) * WIDTH)
    scratch[:WIDTH] = 0
    zeros, panel = (get_address(scratch), 0, 0), get_address(scratch) + 4 * WIDTH
    is_read_in_place = b.strides[1] == 4 * WIDTH and b.strides[2] == 4
    # With few rows, b would arrive late from memory, so each prefetches part of the next block.
    lines_per_row = DEPTH // row_count

    for run in range(run_count):
        left, result, gates = get_matrix(a, run), get_matrix(out, run), get_matrix(gate, run)
        for k in range(0, depth, DEPTH):
            target = get_address(masks) + k // DEPTH * masks.strides[0]
            _find_nonzeros(offset_matrix(left, 0, k), row_count, min(DEPTH, depth - k), target)
        for block_index in range(k_count * j_count):
            k, j = _locate_block(b, block_index, k_count, j_count)
            next_k, next_j = _locate_block(b, block_index + 1, k_count, j_count)
            next_block = get_lines(offset_matrix(get_matrix(b, run), next_k, next_j), DEPTH, WIDTH)
            is_last = k + DEPTH >= depth
            initial = result if k else get_matrix(start, run) if start.size else zeros
            block = offset_matrix(get_matrix(b, run), k, j)
            if not is_read_in_place:
                pack_block(panel, WIDTH, block, min(DEPTH, depth - k), WIDTH, False)
            for i in range(row_count):
                if lines_per_row:
                    prefetch_lines(next_block, i, lines_per_row)
                arguments = (
                    offset_matrix(left, i, k),
                    (block[0] if is_read_in_place else panel, 4 * WIDTH, 4),
                    (1, masks[k // DEPTH, i], WIDTH),
                    floor if is_last else np.float32(-np.inf),
                    offset_in_rows(initial, i, j),
                    offset_in_rows(gates, i, j),
                    offset_in_rows(result, i, j),
                )
                if is_last and gate.size:
                    _multiply_gated_row(arguments)
                else:
                    _multiply_row(arguments)
    scratch[0] = 0  # Numba frees an array after the last line that names it.
    return j_count * WIDTH
