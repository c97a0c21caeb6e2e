"""The code and the values in an environment's registration, for the fingerprint of its runs."""

import dataclasses
import inspect
from collections.abc import Mapping, Set
from enum import Enum
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec


def list_env_dependencies(spec: EnvSpec) -> list[Any]:
    """The module names, classes and functions that `spec` refers to, and a (name, text) fact."""
    code: list[Any] = []

    def encode(value: Any) -> Any:
        """`value` as nested lists of scalars, whose repr is equal in every process."""
        match value:
            case None | bool() | int() | float() | str() | range():
                return value
            case list() | tuple():
                return list(map(encode, value))
            case Set():
                return sorted(map(encode, value), key=repr)
            case Mapping():
                return encode(list(value.items()))
            case partial():
                return encode([value.func, value.args, value.keywords])
            case Enum():
                return encode(value.value)
        if inspect.isclass(value) or inspect.isroutine(value):
            code.append(value)
            return value.__name__
        if hasattr(value, "tolist"):
            return encode(value.tolist())
        code.append(type(value))
        if dataclasses.is_dataclass(value):
            return encode([getattr(value, field.name) for field in dataclasses.fields(value)])
        # Other attributes may be cyclic, and private ones may be caches.
        return [
            [name, item]
            for name, item in getattr(value, "__dict__", {}).items()
            if isinstance(item, int | float | str) and not name.startswith("_")
        ]

    wrappers = list(map(vars, spec.additional_wrappers))
    text = repr(encode([spec.entry_point, spec.kwargs, spec.max_episode_steps, wrappers]))
    entry_points = [spec.entry_point, *(wrapper["entry_point"] for wrapper in wrappers)]
    modules = [name.partition(":")[0] for name in entry_points if isinstance(name, str)]
    return [*modules, *code, ("the environment's registration", text)]
