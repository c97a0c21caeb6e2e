"""Guards for a user's captured function, which may read any mutable Python value."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import nn

from replaykit.backend.guards import Guards
from replaykit.backend.tensors import ACTIVE_CAPTURE
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG


class ValueGuards(Guards):
    """Also compares the contents of each attribute read from `owner`, a module or a `Stateful`.

    This detects a counter in a dict, an array that changed in place, or a new dropout rate.
    """

    def __init__(self, owner: object) -> None:
        super().__init__(owner)
        self._snapshots: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}

    @contextmanager
    def record_reads(self) -> Iterator[None]:
        with ExitStack() as patches:
            for cls in (Stateful, nn.Module, type(self._owner)):
                patches.enter_context(patch.object(cls, "__getattribute__", self._make_hook(cls)))
            with super().record_reads():
                yield

    def find_change(self) -> str | None:
        for (_, name), (namespace, snapshot) in self._snapshots.items():
            if _take_snapshot(namespace.get(name)) != snapshot:
                return name
        return super().find_change()

    def _make_hook(self, cls: type) -> Callable[[Any, str], Any]:
        get_original: Any = cls.__getattribute__
        # torch reads a dozen private attributes of a module at each call.
        ignored_prefix = "_" if cls is nn.Module else "__"

        def get_attribute(instance: Any, name: str) -> Any:
            if ACTIVE_CAPTURE.get() and not name.startswith(ignored_prefix):
                namespace = get_original(instance, "__dict__")
                # A BatchedRNG's kernel advances its generators through their addresses.
                is_rng_kernel = name == "_compiled" and isinstance(instance, BatchedRNG)
                self._record_value(namespace, "generators" if is_rng_kernel else name)
            return get_original(instance, name)

        return get_attribute

    def _record_value(self, namespace: dict[str, Any], name: str) -> None:
        # An absent name is recorded too, since it may later shadow a class attribute.
        if (key := (id(namespace), name)) not in self._snapshots:
            self._snapshots[key] = namespace, _take_snapshot(namespace.get(name))


def create_guards(owner: object) -> Guards:
    """Guards for a method of `owner`. Built-in classes mutate no value that they capture."""
    is_built_in = type(owner).__module__.startswith("replaykit.")
    return Guards(owner) if is_built_in else ValueGuards(owner)


def _take_snapshot(value: Any) -> Any:
    """Data that compares equal to a later snapshot only if `value` is unchanged."""
    match value:
        case None | int() | float() | str() | np.generic():
            return type(value), value
        case list() | tuple() | set() | deque():
            return [_take_snapshot(item) for item in value]
        case dict():
            return [_take_snapshot(item) for item in value.items()]
        case np.ndarray():
            return value.tobytes()
        case np.random.Generator():
            return value.bit_generator.state
    return id(value), value  # The reference keeps the id from being reused.
