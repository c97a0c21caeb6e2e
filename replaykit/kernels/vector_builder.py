"""Emitting LLVM instructions on vectors of `LANES` floats, which Numba cannot express.

A matrix is a tuple of integers: its address, and the byte strides of its rows and columns.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from replaykit.kernels.cpu_features import HAS_BFLOAT16, LANES
from replaykit.kernels.intrinsics import emit_prefetch, intrinsic

INDEX, INT32, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
VECTOR, _INT_VECTOR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)


class VectorBuilder:
    """Extends an llvmlite `IRBuilder`, to which it passes every other instruction."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def __getattr__(self, name: str) -> Any:
        return getattr(self.builder, name)

    def get_pointer(self, matrix: Any, row: Any, column: Any, pointee: Any = VECTOR) -> Any:
        address, *strides = cgutils.unpack_tuple(self.builder, matrix)
        for index, stride in zip((row, column), strides, strict=True):
            index = INDEX(index) if isinstance(index, int) else index
            address = self.add(address, self.mul(index, stride))
        return self.inttoptr(address, pointee.as_pointer())

    @contextmanager
    def for_range(self, stop: Any, step: int = 1) -> Iterator[Any]:
        """Emit a loop over `range(0, stop, step)`, and yield its index."""
        with cgutils.for_range_slice(self.builder, INDEX(0), stop, INDEX(step)) as (index, _):
            yield index

    @contextmanager
    def for_set_bits(self, mask: Any) -> Iterator[Any]:
        """Emit a loop over the set bits of `mask`, from the lowest, and yield the bit's index."""
        remaining = cgutils.alloca_once_value(self.builder, mask)
        condition, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(condition)
        self.position_at_end(condition)
        bits = self.load(remaining)
        self.cbranch(self.icmp_unsigned("!=", bits, INDEX(0)), body, end)
        self.position_at_end(body)
        self.store(self.and_(bits, self.sub(bits, INDEX(1))), remaining)
        yield self.cttz(bits, cgutils.true_bit)
        self.branch(condition)
        self.position_at_end(end)

    def broadcast(self, scalar: Any) -> Any:
        vector = self.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, INDEX(0))
        return self.shuffle(vector, vector, [0] * LANES)

    def shuffle(self, low: Any, high: Any, indices: Iterable[int]) -> Any:
        return self.shuffle_vector(low, high, _INT_VECTOR(list(indices)))

    def make_mask(self, end: Any, start: int = 0) -> Any:
        """True in lane i where `start` + i < `end`."""
        ends = self.broadcast(self.trunc(end, INT32))
        return self.icmp_signed("<", _INT_VECTOR(list(range(start, start + LANES))), ends)

    def select_in_range(self, index: int, end: Any, value: Any) -> Any:
        """`value` if `index` < `end`, else 0."""
        return self.select(self.icmp_signed("<", INDEX(index), end), value, INDEX(0))

    def load_vector(self, pointer: Any, mask: Any = None) -> Any:
        """Lanes outside `mask` are zero, and their memory is not accessed."""
        if mask is None:
            return self.load(pointer, align=4)
        name = f"masked.load.v{LANES}f32.p0"
        return self.call_llvm(name, pointer, INT32(4), mask, VECTOR(None))

    def store_vector(self, value: Any, pointer: Any, mask: Any = None) -> None:
        if mask is None:
            self.store(value, pointer, align=4)
        else:
            name = f"masked.store.v{LANES}f32.p0"
            self.call_llvm(name, value, pointer, INT32(4), mask, return_type=ir.VoidType())

    def multiply_add(self, x: Any, y: Any, total: Any, use_bfloat16: bool) -> Any:
        """x y + total. With `use_bfloat16`, each lane of x and y holds two factors."""
        if use_bfloat16 and HAS_BFLOAT16:
            pairs = self.bitcast(x, _INT_VECTOR), self.bitcast(y, _INT_VECTOR)
            return self.call_llvm("x86.avx512bf16.dpbf16ps.512", total, *pairs)
        return self.call_llvm(f"fmuladd.v{LANES}f32", x, y, total)

    def round_to_bfloat16(self, low: Any, high: Any) -> Any:
        """Both vectors in one, as bfloat16. Without those instructions it is never executed."""
        if not HAS_BFLOAT16:
            return low
        halves = ir.VectorType(ir.IntType(16), 2 * LANES)
        rounded = self.call_llvm("x86.avx512bf16.cvtne2ps2bf16.512", high, low, return_type=halves)
        return self.bitcast(rounded, VECTOR)

    def interleave(self, even: Any, odd: Any) -> list[Any]:
        """The lanes of both vectors in alternation, as two vectors."""
        return [
            self.shuffle(even, odd, [start + i // 2 + i % 2 * LANES for i in range(LANES)])
            for start in (0, LANES // 2)
        ]

    def transpose(self, rows: list[Any]) -> list[Any]:
        """The columns of `LANES` vectors. Each stage swaps one bit of the row and lane indices."""
        for bit in (LANES >> stage for stage in range(1, LANES.bit_length())):
            rows = [
                self.shuffle(
                    rows[i & ~bit],
                    rows[i | bit],
                    [(j & ~bit | i & bit) + LANES * bool(j & bit) for j in range(LANES)],
                )
                for i in range(LANES)
            ]
        return rows

    def prefetch_to_l2(self, pointer: Any) -> None:
        emit_prefetch(self.builder, pointer, locality=2)

    def call_llvm(self, name: str, *arguments: Any, return_type: Any = VECTOR) -> Any:
        signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.module, signature, f"llvm.{name}")
        return self.call(function, arguments)


def make_intrinsic(emit: Callable[..., Any], return_type: Any = types.void) -> Any:
    """An inlined Numba function of one tuple. `emit` gets a VectorBuilder and the tuple's items."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return emit(VectorBuilder(builder), *cgutils.unpack_tuple(builder, arguments[0]))

    return intrinsic(lambda _, items: (return_type(items), generate))
