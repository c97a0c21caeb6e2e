"""The innermost steps of a matrix product, for any vector width.

With `use_bfloat16`, each 4-byte element of a packed matrix holds two bfloat16 numbers that are
adjacent along the summed axis.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from replaykit.kernels.cpu_features import LANES
from replaykit.kernels.vector_builder import FLOAT, INDEX, VECTOR, VectorBuilder, make_intrinsic

STRIP_ROWS = 16
"""The rows of `a` that pass over a packed block of `b` together."""
USE_PREFETCH = LANES == 16
"""With narrower vectors the hardware's prefetcher keeps up, and the instructions cost 15%."""


def make_tile_kernel(
    height: int,
    vector_count: int,
    *,
    use_bfloat16: bool = False,
    use_gate: bool = True,
    skip_zeros: bool = False,
) -> Any:
    """For `height` rows and `vector_count` × LANES columns, all accumulated in registers:

        out = max(start + a b, floor), or 0 where gate ≤ 0

    `size` is the rows, depth and columns that exist, but b must be readable for the full width.
    With `skip_zeros`, the depth is a bit mask of the columns of a to use. The same tile of gate
    and out in the next strip is prefetched.
    """
    offsets = range(0, vector_count * LANES, LANES)

    def emit(v: VectorBuilder, a: Any, b: Any, size: Any, floor: Any, *matrices: Any) -> None:
        (start, gate, out), (rows, depth, columns) = matrices, cgutils.unpack_tuple(v.builder, size)
        # Rows past the end repeat the first, which stores the same numbers twice.
        row = [v.select_in_range(i, rows, INDEX(i)) for i in range(height)]
        masks = {j: v.make_mask(columns, j) for j in offsets}
        totals = {
            (i, j): cgutils.alloca_once_value(
                v.builder, v.load_vector(v.get_pointer(start, row[i], j), masks[j])
            )
            for i in range(height)
            for j in offsets
        }
        for i, j in totals:
            for matrix in (gate, out) if USE_PREFETCH else ():
                v.prefetch_to_l2(v.get_pointer(matrix, i + STRIP_ROWS, j))
        with v.for_set_bits(depth) if skip_zeros else v.for_range(depth) as k:
            right = {j: v.load_vector(v.get_pointer(b, k, j)) for j in offsets}
            for i in range(height):
                left = v.broadcast(v.load(v.get_pointer(a, row[i], k, FLOAT)))
                for j in offsets:
                    total = v.multiply_add(left, right[j], v.load(totals[i, j]), use_bfloat16)
                    v.store(total, totals[i, j])

        def store_tile(masks: dict[int, Any]) -> None:
            floors, zeros = v.broadcast(floor), VECTOR(None)
            for (i, j), total in totals.items():
                value = v.load(total)
                # Ordered comparisons are false for NaN, which therefore propagates.
                value = v.select(v.fcmp_ordered("<", value, floors), floors, value)
                if use_gate:
                    gates = v.load_vector(v.get_pointer(gate, row[i], j), masks.get(j))
                    value = v.select(v.fcmp_ordered("<=", gates, zeros), zeros, value)
                v.store_vector(value, v.get_pointer(out, row[i], j), masks.get(j))

        # Without AVX-512, a masked store costs as much as ten plain ones.
        is_full_width = v.icmp_signed(">=", columns, INDEX(vector_count * LANES))
        with v.if_else(is_full_width) as (full_width, partial_width):
            with full_width:
                store_tile({})
            with partial_width:
                store_tile(masks)

    return make_intrinsic(emit)


def make_row_packer(*, use_bfloat16: bool) -> Any:
    """Copies up to LANES floats of a row, zero-padded, or pairs them with the next row's."""

    def emit(v: VectorBuilder, source: Any, target: Any, rows: Any, columns: Any) -> None:
        vectors = [
            v.load_vector(
                v.get_pointer(source, i, 0), v.make_mask(v.select_in_range(i, rows, columns))
            )
            for i in range(1 + use_bfloat16)
        ]
        packed = v.round_to_bfloat16(*v.interleave(*vectors)) if use_bfloat16 else vectors[0]
        v.store_vector(packed, v.get_pointer(target, 0, 0))

    return make_intrinsic(emit)


def make_square_packer(*, use_bfloat16: bool, transpose: bool = True) -> Any:
    """As LANES calls of a row packer, for a source whose columns are contiguous.

    Without `transpose`, the target's columns are contiguous too.
    """

    def emit(v: VectorBuilder, source: Any, target: Any, rows: Any, columns: Any) -> None:
        vectors = []
        for j in range(LANES):
            column = v.select_in_range(j, columns, INDEX(j))  # Past the end, repeat the first.
            vector = v.load_vector(v.get_pointer(source, 0, column), v.make_mask(rows))
            if use_bfloat16:
                rest = v.load_vector(v.get_pointer(source, LANES, column), v.make_mask(rows, LANES))
                vector = v.round_to_bfloat16(vector, rest)
            vectors.append(vector)
        for i, vector in enumerate(v.transpose(vectors) if transpose else vectors):
            v.store_vector(vector, v.get_pointer(target, *((i, 0) if transpose else (0, i))))

    return make_intrinsic(emit)


@make_intrinsic
def find_nonzeros_in_row(v: VectorBuilder, a: Any, depth: Any, target: Any) -> None:
    """Store at `target` a 64-bit mask of the nonzeros in a contiguous row of `depth` floats."""
    mask = cgutils.alloca_once_value(v.builder, INDEX(0))
    with v.for_range(depth, LANES) as k:
        values = v.load_vector(v.get_pointer(a, 0, k), v.make_mask(v.sub(depth, k)))
        bits = v.bitcast(v.fcmp_unordered("!=", values, VECTOR(None)), ir.IntType(LANES))
        v.store(v.or_(v.load(mask), v.shl(v.zext(bits, INDEX), k)), mask)
    v.store(v.load(mask), v.inttoptr(target, INDEX.as_pointer()))


@make_intrinsic
def find_nonzeros_in_rows(v: VectorBuilder, a: Any, rows: Any, depth: Any, target: Any) -> None:
    """As LANES calls of `find_nonzeros_in_row`, for a matrix whose columns are contiguous."""
    mask_type = ir.VectorType(INDEX, LANES)
    masks, bit = (cgutils.alloca_once_value(v.builder, mask_type([x] * LANES)) for x in (0, 1))
    with v.for_range(depth) as k:
        values = v.load_vector(v.get_pointer(a, 0, k), v.make_mask(rows))
        bits = v.select(v.fcmp_unordered("!=", values, VECTOR(None)), v.load(bit), mask_type(None))
        v.store(v.or_(v.load(masks), bits), masks)
        v.store(v.add(v.load(bit), v.load(bit)), bit)
    v.store(v.load(masks), v.inttoptr(target, mask_type.as_pointer()), align=8)


@make_intrinsic
def prefetch_line(v: VectorBuilder, matrix: Any) -> None:
    v.prefetch_to_l2(v.get_pointer(matrix, 0, 0))


@make_intrinsic
def copy_vector(v: VectorBuilder, source: Any, target: Any) -> None:
    """Copy LANES floats between two addresses."""
    source, target = (v.inttoptr(address, VECTOR.as_pointer()) for address in (source, target))
    v.store_vector(v.load_vector(source), target)


@partial(make_intrinsic, return_type=types.boolean)
def are_vectors_equal(v: VectorBuilder, *addresses: Any) -> Any:
    """Whether LANES floats at two addresses have the same bits."""
    pointer_type = ir.IntType(32 * LANES).as_pointer()
    left, right = (v.load(v.inttoptr(address, pointer_type), align=4) for address in addresses)
    return v.icmp_unsigned("==", left, right)
