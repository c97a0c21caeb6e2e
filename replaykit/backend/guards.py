"""Detecting that a captured graph is stale: a Python value that it froze has been replaced."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from replaykit.backend.tensors import ACTIVE_CAPTURE
from replaykit.core.checkpoint import Stateful
from replaykit.replay.pack import PackReplay

type Reference = tuple[dict[str, Any], str, Any]
"""A namespace, a name in it, and the value that the name had."""


class ReferenceGuard:
    """Detects that one of `references` was rebound, or that a tensor among them was reallocated."""

    def __init__(self, references: Iterable[Reference]) -> None:
        references = list(references)
        # Parallel lists, so that `find_change` loops in C.
        self._namespaces: list[Any] = [reference[0] for reference in references]
        self._names = [reference[1] for reference in references]
        self._values = [reference[2] for reference in references]
        self._tensors = [value for value in self._values if isinstance(value, Tensor)]
        self._addresses = list(map(Tensor.data_ptr, self._tensors))

    def find_change(self) -> str | None:
        """The name of a reference that has changed, if any has."""
        current = map(dict.get, self._namespaces, self._names, strict=True)
        if not all(map(is_, current, self._values, strict=True)):
            for namespace, name, old in zip(
                self._namespaces, self._names, self._values, strict=True
            ):
                new = namespace.get(name)
                is_scalar = isinstance(old, int | float | str) and type(new) is type(old)
                if new is not old and not (is_scalar and new == old):
                    return name
        return None if list(map(Tensor.data_ptr, self._tensors)) == self._addresses else "data"


class Guards(ReferenceGuard):
    """The attributes of `owner` that a function read, and the parameters reachable from them."""

    def __init__(self, owner: object) -> None:
        self._owner = owner
        self._used_global_rng = False

    @contextmanager
    def record_reads(self) -> Iterator[None]:
        """Record the attributes that the block reads, other than inside `call_on_host`."""
        owner, cls = self._owner, type(self._owner)
        namespace, get_original = vars(owner), cls.__getattribute__
        reads: dict[str, Any] = {}

        def get_attribute(instance: Any, name: str) -> Any:
            if instance is owner and name in namespace and ACTIVE_CAPTURE.get():
                reads.setdefault(name, namespace[name])
            return get_original(instance, name)

        with patch.object(cls, "__getattribute__", get_attribute):
            yield
        references, visited = [], {id(owner)}
        for name, value in reads.items():
            references += [(namespace, name, value), *find_references(value, visited)]
        if self._used_global_rng:  # A reference that never matches, so the graph is never replayed.
            references.append(({}, "random or numpy.random", object()))
        super().__init__(references)

    @contextmanager
    def record_global_rng_use(self) -> Iterator[None]:
        """Record whether the block samples from Python's or NumPy's global generator."""
        initial_state = _get_global_rng_state()
        yield
        self._used_global_rng |= _get_global_rng_state() != initial_state


def _get_global_rng_state() -> tuple[Any, ...]:
    _, key, *position = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), *position


def find_references(value: Any, visited: set[int]) -> Iterator[Reference]:
    """Every named reference on a path from `value` to a tensor or a guarded attribute.

    An object names its scalar attributes that kernels take as arguments, such as an optimizer's
    learning rate, in the class attribute `guarded_attributes`. Objects whose ids are in `visited`
    are skipped.
    """
    if id(value) in visited:
        return
    visited.add(id(value))
    if isinstance(value, list | tuple):
        for item in value:
            yield from find_references(item, visited)
        return
    guarded = getattr(type(value), "guarded_attributes", ())
    if isinstance(value, nn.Module):
        namespaces: list[Any] = [value._parameters, value._buffers, value._modules]
    elif isinstance(value, Optimizer):
        namespaces, guarded = value.param_groups, value.defaults
    elif isinstance(value, dict):
        namespaces = [value]
    elif isinstance(value, Stateful) and not isinstance(value, PackReplay):
        namespaces = [vars(value)]
    else:
        return
    for namespace in namespaces:
        for name, item in namespace.items():
            nested = list(find_references(item, visited))
            first_item = item[0] if isinstance(item, list) and item else item
            if nested or name in guarded or isinstance(first_item, Tensor | nn.Module):
                yield namespace, name, item
                yield from nested
