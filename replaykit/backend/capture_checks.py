"""Refusing, during capture, the operations whose result a graph would freeze."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from replaykit.errors import UsageError

_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_EXPORT_METHODS = {Tensor.tolist, Tensor.numpy, Tensor.__array__}


class DispatchMode(TorchDispatchMode):
    """A dispatch mode that does not import TorchDynamo, which takes a second."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class _FunctionCheck(TorchFunctionMode):
    """Conversions to and from Python values, which never reach the dispatcher."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _EXPORT_METHODS:
            raise _make_error(f"read a tensor's values ({func.__name__})")
        if any(isinstance(value, np.ndarray) for value in (*args, *kwargs.values())):
            raise _make_error(f"pass a NumPy array to torch ({func.__name__})")
        return func(*args, **kwargs)


class _OperatorCheck(DispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if not _DATA_DEPENDENT_TAGS.isdisjoint(func.tags):
            raise _make_error(f"read a tensor's values ({func})")
        if func.namespace == "profiler":  # The first operator of every torch.optim step.
            raise _make_error("use torch.optim or torch.profiler")
        # A Python constant is lifted too, but only memory that NumPy owns cannot be resized.
        if func is torch.ops.aten.lift_fresh.default and not args[0].untyped_storage().resizable():
            raise _make_error("pass a NumPy array to torch (from_numpy)")
        return func(*args, **(kwargs or {}))


def _make_error(action: str) -> UsageError:
    return UsageError(
        f"a captured function cannot {action}, since the result of its first call would be "
        "frozen: use call_on_host, or remove `capture = True` from the class to run eagerly"
    )


@contextmanager
def refuse_frozen_operations() -> Iterator[None]:
    """Raise a UsageError where the block moves values between tensors and Python or NumPy."""
    with _FunctionCheck(), _OperatorCheck():
        yield


def view_as_array(tensor: Tensor) -> np.ndarray:
    """An array that shares the memory of `tensor`, for a kernel that the graph calls again."""
    with torch._C.DisableTorchFunction():
        return tensor.numpy(force=True)
