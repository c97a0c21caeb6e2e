"""Prefetching a block of a matrix, and copying it into the panels that a microkernel reads."""

from replaykit.kernels.cpu_features import HAS_BFLOAT16, LANES
from replaykit.kernels.gemm_microkernels import make_row_packer, make_square_packer, prefetch_line
from replaykit.kernels.jit import njit
from replaykit.kernels.matrices import CACHE_LINE_FLOATS, Matrix, offset_matrix

type Lines = tuple[int, int, int, int]
"""A matrix in memory order: an address, the byte stride of its lines, their count and length."""

_pack_row, _pack_row_bf16 = (make_row_packer(use_bfloat16=flag) for flag in (False, True))
_pack_square, _pack_square_bf16 = (make_square_packer(use_bfloat16=flag) for flag in (False, True))


@njit(forceinline=True)  # So that `width` is a constant divisor.
def pack_block(
    panels: int, width: int, source: Matrix, rows: int, columns: int, use_bfloat16: bool
) -> None:
    """Copy `source` into panels of `width` columns, reading it in memory order."""
    use_bfloat16 &= HAS_BFLOAT16
    step = 2 if use_bfloat16 else 1
    depth = -(-rows // step)
    if source[2] == 4 or columns == 1:
        for i in range(depth):
            for j in range(0, columns, LANES):
                target = _locate_in_panels(panels, width, depth, i, j)
                arguments = offset_matrix(source, step * i, j), target, rows - step * i, columns - j
                _pack_row_bf16(arguments) if use_bfloat16 else _pack_row(arguments)
    else:
        for j in range(0, columns, LANES):
            for i in range(0, depth, LANES):
                target = _locate_in_panels(panels, width, depth, i, j)
                arguments = offset_matrix(source, step * i, j), target, rows - step * i, columns - j
                _pack_square_bf16(arguments) if use_bfloat16 else _pack_square(arguments)


@njit(inline="always")
def _locate_in_panels(address: int, width: int, rows: int, row: int, column: int) -> Matrix:
    panel_row = column // width * get_panel_height(rows) + row
    return offset_matrix((address, 4 * width, 4), panel_row, column % width)


@njit(inline="always")
def get_panel_height(rows: int) -> int:
    """Whole squares, and a spare row so that the panels fall into different cache sets."""
    return -(-rows // LANES) * LANES + 1


@njit(inline="always")
def get_lines(matrix: Matrix, rows: int, columns: int) -> Lines:
    address, row_stride, column_stride = matrix
    if column_stride == 4:
        return address, row_stride, rows, columns
    return address, column_stride, columns, rows


@njit(inline="always")
def prefetch_lines(lines: Lines, chunk_index: int, chunk_size: int) -> None:
    address, stride, count, length = lines
    for line in range(chunk_index * chunk_size, min((chunk_index + 1) * chunk_size, count)):
        for i in range(0, length, CACHE_LINE_FLOATS):
            prefetch_line((offset_matrix((address, stride, 4), line, i),))
