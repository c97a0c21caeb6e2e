"""Finding weights that a user's module takes from outside itself, such as from a global."""

from collections.abc import Callable
from typing import Any, override

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class _WeightRecorder(TorchFunctionMode):
    """Collects the trainable tensors and floating-point matrices that torch functions receive."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: set[Tensor] = set()

    @override
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.weights.update(filter(_is_weight, tree_leaves((args, kwargs))))
        return result


def _is_weight(value: Any) -> bool:
    """A constant vector, such as a mean for each channel, is not a weight."""
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return False
    return value.requires_grad or sum(size > 1 for size in value.size()) > 1


def find_shared_weights(create_and_call_module: Callable[[], Any]) -> set[Tensor]:
    """Return the weights that two calls of `create_and_call_module` both use."""
    first, second = _WeightRecorder(), _WeightRecorder()
    for recorder in (first, second):
        with recorder:
            create_and_call_module()
    return first.weights & second.weights
