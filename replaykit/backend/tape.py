"""Capturing a CPU's kernels as a tape: a flat list of calls that write into preallocated memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from replaykit.backend.capture_checks import DispatchMode, view_as_array
from replaykit.backend.lowering import lower_operator
from replaykit.backend.tensors import ACTIVE_CAPTURE, flatten_arrays

aten = torch.ops.aten
_ALLOCATION_OPS = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
_CONSTANT_OPS = {aten.zeros, aten.zeros_like, aten.new_zeros, aten.ones_like, aten.new_full}
_CONSTANT_OPS |= {aten.scalar_tensor, aten.linspace}
_ARITHMETIC_OPS = {aten.add, aten.sub, aten.mul, aten.div}
_COPY_OPS = {aten.clone, aten._to_copy}
_FACTORY_ARGUMENTS = {"dtype", "layout", "device", "pin_memory"}

type _Segment = list[Callable[[], Any]]


def run_kernel(kernel: Callable[..., None], *arguments: Any, output: Tensor | None = None) -> None:
    """Call a Numba `kernel` that writes into its `arguments`. Tensors are passed as arrays.

    If it writes only the argument `output`, a tape drops the call when nothing reads that.
    """
    kernel(*[view_as_array(value) if isinstance(value, Tensor) else value for value in arguments])
    if graph := ACTIVE_CAPTURE.get():
        graph.recorder.add_call(kernel, arguments, {}, as_arrays=True, output=output)


@dataclass(eq=False)
class _Buffer:
    byte_count: int
    storage: UntypedStorage | None
    """None for a temporary, until `Tape.finalize` allocates it."""


class _TensorRef(NamedTuple):
    """A tensor, in a form that does not keep its memory alive."""

    buffer: _Buffer
    dtype: torch.dtype
    geometry: tuple[Any, ...]
    """The storage offset, shape and strides."""

    def to_tensor(self) -> Tensor:
        assert self.buffer.storage is not None
        return torch.empty(0, dtype=self.dtype).set_(self.buffer.storage, *self.geometry)


class _Call(NamedTuple):
    segment: _Segment
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    as_arrays: bool
    pure_outputs: list[_Buffer]
    """If not empty, writing these is the call's only effect."""

    def list_buffers(self) -> list[_Buffer]:
        return list(dict.fromkeys(_iter_buffers([self.args, *self.kwargs.values()])))


class Tape(DispatchMode):
    """Views are taken once, during capture. A temporary's memory is reused after its last call."""

    warm_up_calls = 0

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._buffers: WeakKeyDictionary[UntypedStorage, _Buffer] = WeakKeyDictionary()
        self._calls: list[_Call] = []

    def begin_segment(self) -> None:
        self._segment: _Segment = []
        self.__enter__()

    def end_segment(self) -> Callable[[], None]:
        self.__exit__(None, None, None)
        return partial(_replay_segment, self._segment)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func._schema.is_mutable and kwargs.keys() <= {"out"}:
            out = kwargs.get("out", args[0])
            if self._run_lowered(func, args, out):
                return out
        operator, operands = func, args
        if func.overloadpacket in _ARITHMETIC_OPS and _has_scalar_operand(args, kwargs):
            # torch would wrap the scalar at each call, which costs more than the arithmetic.
            func, args = func.overloadpacket.Tensor, (args[0], torch.tensor(float(args[1])))
        result = func(*args, **kwargs)
        if func.is_view or func is aten._unsafe_view.default or torch.Tag.inplace_view in func.tags:
            return result
        if func._schema.is_mutable and all(output.alias_info for output in func._schema.returns):
            self.add_call(func._op, args, kwargs)
            return result
        outputs = result if isinstance(result, tuple | list) else [result]
        for output in flatten_arrays(outputs):
            if (storage := output.untyped_storage()) not in self._buffers:
                self._buffers[storage] = _Buffer(storage.nbytes(), None)
        if func.overloadpacket in _ALLOCATION_OPS:
            return result
        if func.overloadpacket in _CONSTANT_OPS:
            is_array = result.dtype is torch.float32
            copy = np.copyto if is_array else Tensor.copy_
            self.add_call(copy, (result, result.clone()), {}, as_arrays=is_array)
        elif kwargs.keys() <= {"memory_format"} and self._run_lowered(operator, operands, result):
            pass
        elif func.overloadpacket in _COPY_OPS:
            self.add_call(Tensor.copy_, (result, args[0]), {})
        else:
            self.add_call(*_make_out_call(outputs, func, args, kwargs))
        if not func._schema.is_mutable and torch.Tag.nondeterministic_seeded not in func.tags:
            self._calls[-1].pure_outputs.extend(_iter_buffers(self._to_refs(outputs)))
        return result

    def _run_lowered(self, operator: Any, args: tuple[Any, ...], out: Any) -> bool:
        """Run and record the cheaper form of `operator`, if any, so that all calls round alike."""
        if lowered := lower_operator(operator, args, out):
            with np.errstate(all="ignore"):
                run_kernel(lowered[0], *lowered[1])
        return lowered is not None

    def add_call(
        self,
        function: Any,
        args: Any,
        kwargs: dict[str, Any],
        *,
        as_arrays: bool = False,
        output: Tensor | None = None,
    ) -> None:
        """Append `function(*args, **kwargs)`, with its tensors passed as arrays if `as_arrays`."""
        kwargs = {name: self._to_refs(value) for name, value in kwargs.items()}
        pure_outputs = list(_iter_buffers(self._to_refs(output)))
        self._calls.append(
            _Call(self._segment, function, self._to_refs(args), kwargs, as_arrays, pure_outputs)
        )

    def _to_refs(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._to_refs(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        storage = value.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = _Buffer(storage.nbytes(), storage)
        geometry = value.storage_offset(), value.shape, value.stride()
        return _TensorRef(buffer, value.dtype, geometry)

    def finalize(self) -> None:
        """Allocate the temporaries, and bind each call to its tensors."""
        live_buffers = {buffer: storage for storage, buffer in self._buffers.items()}
        for buffer, storage in live_buffers.items():
            buffer.storage = storage
        calls = _eliminate_dead_calls(self._calls, set(live_buffers))
        last_calls = {buffer: call for call in calls for buffer in call.list_buffers()}
        free_lists: dict[int, list[UntypedStorage]] = defaultdict(list)
        for call in calls:
            for buffer in call.list_buffers():
                if buffer.storage is None:
                    free = free_lists[buffer.byte_count]
                    buffer.storage = free.pop() if free else UntypedStorage(buffer.byte_count)
            args = _resolve_refs(call.args, call.as_arrays)
            kwargs = {key: _resolve_refs(item, call.as_arrays) for key, item in call.kwargs.items()}
            call.segment.append(partial(call.function, *args, **kwargs))
            for buffer in call.list_buffers():
                if last_calls[buffer] is call and buffer not in live_buffers:
                    assert buffer.storage is not None
                    free_lists[buffer.byte_count].append(buffer.storage)
        self._calls.clear()


def _eliminate_dead_calls(calls: list[_Call], needed: set[_Buffer]) -> list[_Call]:
    """Drop the calls whose results nothing reads, such as the value of a loss."""
    remaining = []
    for call in reversed(calls):
        if not call.pure_outputs or needed.intersection(call.pure_outputs):
            remaining.append(call)
            needed.update(call.list_buffers())
    return remaining[::-1]


def _has_scalar_operand(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if len(args) != 2 or kwargs or not isinstance(args[1], int | float):
        return False
    return getattr(args[0], "dtype", None) is torch.float32


@np.errstate(all="ignore")
def _replay_segment(calls: _Segment) -> None:
    with torch._C._AutoDispatchBelowADInplaceOrView():
        for call in calls:
            call()


def _iter_buffers(value: Any) -> Iterator[_Buffer]:
    if isinstance(value, _TensorRef):
        yield value.buffer
    elif isinstance(value, list):
        for item in value:
            yield from _iter_buffers(item)


def _resolve_refs(value: Any, as_arrays: bool) -> Any:
    if isinstance(value, _TensorRef):
        return value.to_tensor().numpy() if as_arrays else value.to_tensor()
    return [_resolve_refs(item, as_arrays) for item in value] if isinstance(value, list) else value


def _make_out_call(
    outputs: Any, operator: Any, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """The function, args and kwargs of a call that writes `operator`'s results into `outputs`."""
    overload, argument_names, output_names = _find_out_overload(operator)
    if overload is None or len(output_names) != len(flatten_arrays(outputs)):
        return partial(_copy_results, operator._op), (outputs, *args), kwargs
    kwargs = {name: value for name, value in kwargs.items() if name in argument_names}
    return overload._op, args, kwargs | dict(zip(output_names, outputs, strict=True))


def _copy_results(operator: Any, outputs: Any, /, *args: Any, **kwargs: Any) -> None:
    results = flatten_arrays(operator(*args, **kwargs))
    for output, result in zip(flatten_arrays(outputs), results, strict=True):
        output.copy_(result)


@cache
def _find_out_overload(operator: Any) -> tuple[Any, set[str], list[str]]:
    """The overload that writes into given tensors, its arguments' names, and its outputs'."""

    def list_inputs(overload: Any) -> list[tuple[str, str]]:
        return [
            (argument.name, str(argument.type))
            for argument in overload._schema.arguments
            if not argument.is_out and argument.name not in _FACTORY_ARGUMENTS
        ]

    packet = operator.overloadpacket
    for overload in (getattr(packet, name) for name in packet.overloads()):
        arguments = overload._schema.arguments
        output_names = [argument.name for argument in arguments if argument.is_out]
        # torch's generated overloads only copy, and some of them lose the result's layout.
        if (
            output_names
            and list_inputs(overload) == list_inputs(operator)
            and torch.Tag.generated not in overload.tags
        ):
            return overload, {argument.name for argument in arguments}, output_names
    return None, set(), []
