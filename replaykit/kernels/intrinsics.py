"""Machine operations that Numba lacks. They index contiguous arrays as if they were flat."""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Its own annotation counts the typing context as an argument.


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def emit_prefetch(builder: Any, pointer: Any, locality: int) -> None:
    """Prefetch data at `pointer` for reading, into L1 at `locality` 3 and into L2 at 2."""
    byte_pointer, int32 = cgutils.voidptr_t, cgutils.int32_t
    signature = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], signature)
    is_write, is_data = int32(0), int32(1)
    builder.call(
        function, [builder.bitcast(pointer, byte_pointer), is_write, int32(locality), is_data]
    )


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`, so that a batch's cache misses overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, _get_pointer(context, builder, array, *arguments), locality=3)

    return types.void(array, types.intp), generate


@intrinsic
def copy(_: Any, source: Any, start: Any, target: Any, position: Any, count: Any) -> Any:
    """target[position:][:count] = source[start:][:count], without the cost of making slices."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin = _get_pointer(context, builder, source, *arguments[:2])
        destination = _get_pointer(context, builder, target, *arguments[2:4])
        item_bytes = context.get_abi_sizeof(context.get_data_type(source.dtype))
        cgutils.raw_memcpy(builder, destination, origin, arguments[4], item_bytes)

    if source.dtype != target.dtype or {source.layout, target.layout} != {"C"}:
        return None
    return types.void(source, types.intp, target, types.intp, types.intp), generate


@intrinsic
def clear(_: Any, target: Any, position: Any, count: Any) -> Any:
    """target[position:][:count] = 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item_bytes = context.get_abi_sizeof(context.get_data_type(target.dtype))
        size = builder.mul(arguments[2], arguments[2].type(item_bytes))
        cgutils.memset(builder, _get_pointer(context, builder, target, *arguments[:2]), size, 0)

    return (types.void(target, types.intp, types.intp), generate) if target.layout == "C" else None
