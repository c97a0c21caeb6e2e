"""Cheaper equivalents, for the tape, of torch's operators on small tensors.

A torch call on a few thousand numbers spends 3 to 20 µs in dispatch. A NumPy ufunc or a Numba
kernel on the same memory spends about 1 µs.
"""

import math
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaykit.kernels.copying import AXIS_COUNT, copy_strided
from replaykit.kernels.indexing import gather_rows, scatter_add_rows
from replaykit.kernels.reductions import maximize_middle_axis, sum_middle_axis

type ArrayCall = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function of arrays, and its arguments as tensors. It writes only into the result."""

MAX_ELEMENT_COUNT = 2**16
"""Above this, dispatch is a small part of a call, and torch's kernels are as fast."""
MAX_STRIDED_ELEMENT_COUNT = 2**10

aten = torch.ops.aten
_BINARY_UFUNCS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.add, aten.add_), np.add),
    **dict.fromkeys((aten.sub, aten.sub_), np.subtract),
    **dict.fromkeys((aten.mul, aten.mul_), np.multiply),
    **dict.fromkeys((aten.div, aten.div_), np.divide),
    aten.gt: np.greater,
    aten.ge: np.greater_equal,
    aten.lt: np.less,
    aten.le: np.less_equal,
}
_UNARY_UFUNCS: dict[Any, Callable[..., Any]] = {
    aten.neg: np.negative,
    aten.abs: np.absolute,
    aten.clone: np.positive,
}
"""exp, log and tanh are left to torch: NumPy's differ in the last bit, which SAC amplifies."""
_REDUCTIONS = {aten.sum, aten.mean, aten.amax, aten.amin}
_INDEXING_KERNELS: dict[Any, Callable[..., None]] = {
    aten.gather: gather_rows,
    aten.scatter_add: scatter_add_rows,
    aten.scatter_add_: scatter_add_rows,
}


def lower_operator(operator: Any, args: tuple[Any, ...], out: Any) -> ArrayCall | None:
    """A call that writes `operator(*args)` into `out`, or None where torch should do it."""
    tensors = [value for value in args if isinstance(value, Tensor)]
    if kernel := _INDEXING_KERNELS.get(operator.overloadpacket):
        return _lower_indexing(kernel, args[1], [*tensors, out])
    if operator is aten.cat.default:
        axis = args[1] if args[1:] else 0
        if all(x.ndim == out.ndim for x in args[0]):  # torch skips an empty tensor of one axis.
            return _lower_copies(args[0], out.split([x.shape[axis] for x in args[0]], axis))
    if not (isinstance(out, Tensor) and tensors and all(map(_is_small_float32, tensors))):
        return None
    if out.numel() > MAX_ELEMENT_COUNT or out.dtype not in (torch.float32, torch.bool):
        return None
    packet = operator.overloadpacket
    if packet is aten.copy_ and len(tensors) == 2:
        may_overlap = out.untyped_storage() is tensors[1].untyped_storage() or 0 in out.stride()
        return None if may_overlap else _lower_copies([tensors[1].expand_as(out)], [out])
    if packet in _REDUCTIONS:
        return _lower_reduction(packet, args, out)
    # A ufunc loops slowly over the short rows of a sliced or broadcast tensor.
    is_flat = all(
        not x.ndim or (x.shape == out.shape and x.is_contiguous()) for x in (*tensors, out)
    )
    if not is_flat and out.numel() > MAX_STRIDED_ELEMENT_COUNT:
        return _lower_copies(tensors, [out]) if packet is aten.clone else None
    operands = [np.float32(value) if isinstance(value, int | float) else value for value in args]
    if len(args) == 1 and packet in _UNARY_UFUNCS:
        return _UNARY_UFUNCS[packet], (*operands, out)
    if packet in (aten.relu, aten.relu_):
        return _apply_relu, (args[0], out)
    if packet in (aten.clamp, aten.hardtanh) and list(map(type, operands[1:])) == [np.float32] * 2:
        return _clamp, (*operands, out)
    if packet is aten.addcmul and len(args) == 3:
        return _add_product, (*args, out)
    if len(args) != 2:
        return None
    if packet in _BINARY_UFUNCS:
        return _BINARY_UFUNCS[packet], (*operands, out)
    if packet is aten.rsub:
        return np.subtract, (*operands[::-1], out)
    if operator is aten.pow.Tensor_Scalar and args[1] in (1, 2):
        return np.square if args[1] == 2 else np.positive, (args[0], out)
    return None


def _apply_relu(x: np.ndarray, out: np.ndarray) -> None:
    np.maximum(x, 0, out=out)


def _clamp(x: np.ndarray, low: np.float32, high: np.float32, out: np.ndarray) -> None:
    np.minimum(np.maximum(x, low, out=out), high, out=out)


def _copy_pairs(*arrays: np.ndarray) -> None:
    for source, target in batched(arrays, 2, strict=True):
        copy_strided(source, target)


def _add_product(x: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    np.add(x, left * right, out)


def _is_small_float32(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and 0 < tensor.numel() <= MAX_ELEMENT_COUNT


def _lower_copies(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> ArrayCall | None:
    tensors = [x for pair in zip(sources, targets, strict=True) for x in pair]
    if all(_is_small_float32(x) and x.ndim <= AXIS_COUNT for x in tensors):
        return _copy_pairs, tuple(x[(None,) * (AXIS_COUNT - x.ndim)] for x in tensors)
    return None


def _lower_indexing(
    kernel: Callable[..., None], axis: int, tensors: list[Tensor]
) -> ArrayCall | None:
    """Only along the last axis of contiguous tensors, whose other axes agree."""
    x, index, *others = tensors
    has_rows = x.ndim and axis % x.ndim == x.ndim - 1 and index.dtype is torch.int64
    has_rows = has_rows and all(t.is_contiguous() and t.shape[:-1] == x.shape[:-1] for t in tensors)
    if not (has_rows and index.numel() and all(map(_is_small_float32, (x, *others)))):
        return None
    return kernel, tuple(tensor.view(x.shape[:-1].numel(), -1) for tensor in tensors)


def _lower_reduction(packet: Any, args: tuple[Any, ...], out: Tensor) -> ArrayCall | None:
    """Only adjacent axes of a contiguous tensor, which can be viewed as one."""
    x = args[0]
    if not (x.ndim and x.is_contiguous() and out.is_contiguous()):
        return None
    axes = sorted(axis % x.ndim for axis in (args[1] if args[1:] and args[1] else range(x.ndim)))
    first, last = axes[0], axes[-1]
    if last - first >= len(axes):
        return None
    outer_count, inner_count = math.prod(x.shape[:first]), math.prod(x.shape[last + 1 :])
    x, out = x.view(outer_count, -1, inner_count), out.view(outer_count, inner_count)
    if packet in (aten.amax, aten.amin):
        return maximize_middle_axis, (x, np.float32(1 if packet is aten.amax else -1), out)
    return sum_middle_axis, (x, np.float32(1 / x.shape[1] if packet is aten.mean else 1), out)
