"""Conversion between the replay's arrays and torch's tensors."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from replaykit.core.checkpoint import ARRAY_TYPES, ArrayType
from replaykit.replay.batch import Batch

ACTIVE_CAPTURE: ContextVar[Any] = ContextVar("active_capture", default=None)
"""The graph that is being captured, if any: see graph_capture.py."""


class TensorFields(dict[str, Tensor]):
    """A structured array, such as Dict observations, as one tensor for each field."""

    def __getitem__(self, index: Any) -> Any:
        """The field named `index`, or else all fields with `index` applied to each."""
        if isinstance(index, str):
            return super().__getitem__(index)
        return TensorFields({name: tensor[index] for name, tensor in self.items()})


class TensorBatch:
    """The arrays of the batch `source` as tensors on `device`, under the same names."""

    __slots__ = ("__dict__", "source")

    def __init__(self, source: Batch, device: torch.device) -> None:
        self.source = source
        self.__dict__ = {name: to_tensors(array, device) for name, array in vars(source).items()}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


def to_tensors(value: Any, device: torch.device) -> Any:
    """Contiguous copies on `device` of `value`: an array, a batch, or a tuple of either."""
    if isinstance(value, Batch):
        return TensorBatch(value, device)
    if isinstance(value, tuple):
        return tuple(to_tensors(item, device) for item in value)
    if value is None:
        return None
    if names := (array := np.asarray(value, order="C")).dtype.names:
        return TensorFields({name: to_tensors(array[name].copy(), device) for name in names})
    return torch.tensor(array, device=device)


def flatten_arrays(value: Any) -> list[Any]:
    """The arrays or tensors in `value`, which may nest batches, fields, tuples and lists."""
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else [value]
    if isinstance(value, tuple | list):
        return [array for item in value for array in flatten_arrays(item)]
    if isinstance(value, Batch):
        arrays = list(vars(value).values())
        observation = vars(value).get("observation")  # The only field that may be structured.
        return (
            flatten_arrays(arrays)
            if observation is not None and observation.dtype.names
            else arrays
        )
    if isinstance(value, Tensor):
        return [value]
    if value is None:
        return []
    return flatten_arrays([*(value if isinstance(value, dict) else vars(value)).values()])


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """`array` on `device`. On the CPU the two share memory."""
    return torch.from_numpy(array).to(device)


def to_array(tensor: Tensor) -> np.ndarray:
    """The values of `tensor`, detached. On the CPU the two share memory."""
    return tensor.numpy(force=True)


def one_hot(indices: Tensor, classes: int) -> Tensor:
    """float32 [..., classes]. torch's own reads `indices` to check them, which capture forbids."""
    zeros = torch.zeros(*indices.shape, classes, device=indices.device)
    return zeros.scatter_(-1, indices[..., None], 1.0)


def _restore_tensor(saved: np.ndarray, current: Any) -> Tensor:
    tensor = torch.from_numpy(saved)
    if not isinstance(current, Tensor):
        return tensor
    if current.shape != tensor.shape:
        return tensor.to(current.device)
    current.detach().copy_(tensor)
    return current


ARRAY_TYPES["tensor"] = ArrayType(Tensor, to_array, _restore_tensor)
