"""The shapes and dtypes of a stored step."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numba
import numpy as np
from numpy.typing import DTypeLike

from replaykit.errors import UsageError, make_unknown_name_error

_RESERVED_NAMES = {
    *("observation", "action", "reward", "next_observation", "terminated", "truncated"),
    *("stop_bootstrap", "terminal", "last", "active", "flags", "episode", "slots", "ids"),
}
"""Arguments of `add`, storage columns and batch fields that an extra would collide with."""


class Field(NamedTuple):
    """The shape and dtype of one step's value."""

    shape: tuple[int, ...] = ()
    dtype: DTypeLike = np.float32

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_dict(self) -> bool:
        """Whether the dtype is structured, which is how a Dict space's fields are kept apart."""
        return np.dtype(self.dtype).names is not None


@dataclass(frozen=True)
class Layout:
    """The fields of a step, other than its reward and flags."""

    observation: Field
    action: Field = field(default=Field((), np.int64))
    extras: Mapping[str, Field] = field(default_factory=dict)
    frame_stack: int = 1
    """Above 1, an observation's first axis is a stack of frames, and only the newest is stored."""
    padding: Literal["zero", "repeat"] = "zero"
    """What the environment puts in a stack before an episode's first frame."""

    def __post_init__(self) -> None:
        if reserved_names := _RESERVED_NAMES & self.extras.keys():
            raise UsageError(f"the extra {min(reserved_names)!r} has a reserved name: rename it")
        fields = {"observation": self.observation, "action": self.action, **self.extras}
        for name, step_field in fields.items():
            _validate_field(name, step_field, name == "observation")
        if self.padding not in ("zero", "repeat"):
            raise make_unknown_name_error("padding", str(self.padding), ("zero", "repeat"))
        _validate_stack_axis("observation", self.observation.shape, self.frame_stack)

    @property
    def bytes_per_step(self) -> int:
        extra_bytes = sum(extra.nbytes for extra in self.extras.values())
        frame_bytes = self.observation.nbytes // self.frame_stack
        return frame_bytes + self.action.nbytes + extra_bytes + 4 + 1 + 4  # reward, flags, episode


def to_field(spec: Any, frame_stack: int = 1, name: str = "observation") -> Field:
    """The Field for `spec`: a Field, a Gymnasium space, or a mapping of names to these.

    A mapping or Dict space gives a structured dtype. If `frame_stack` > 1, the first axis of each
    of its fields becomes the Field's own. `name` labels errors.
    """
    if isinstance(spec, Field):
        return spec
    if isinstance(spec, Mapping) and spec and all(isinstance(key, str) for key in spec):
        stack_shape = (frame_stack,) if frame_stack != 1 else ()
        fields = {}
        for key, item in spec.items():
            shape, dtype = to_field(item, frame_stack, f"{name}[{key!r}]")
            _validate_stack_axis(f"{name}[{key!r}]", shape, frame_stack)
            fields[key] = np.dtype((dtype, shape[len(stack_shape) :]))
        # Aligned, so that torch can view each field without a copy.
        return Field(stack_shape, np.dtype(list(fields.items()), align=True))
    if hasattr(spec, "sample") and getattr(spec, "shape", None) is not None:
        return Field(spec.shape, spec.dtype.type)
    raise UsageError(
        f"{name} must be a Field(shape, dtype), a Box, Discrete, MultiDiscrete or MultiBinary "
        f"space, or a Dict of these with string keys, not {spec!r}"
    )


def to_dict(array: np.ndarray) -> dict[str, Any]:
    """The fields of the structured `array`, as views."""
    views = {name: array[name] for name in array.dtype.names or ()}
    return {name: to_dict(view) if view.dtype.names else view for name, view in views.items()}


def to_structured(values: Mapping[str, Any], dtype: Any) -> np.ndarray:
    """`values`, whose arrays have common leading axes, as one array of the structured `dtype`."""
    arrays = {
        name: to_structured(value, dtype[name]) if dtype[name].names else np.asarray(value)
        for name, value in values.items()
    }
    name, first = next(iter(arrays.items()))
    structured = np.zeros(first.shape[: first.ndim - dtype[name].ndim], dtype)
    for name, array in arrays.items():
        structured[name] = array
    return structured


def get_storage_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype that the kernels see. Numba has no float16, so its bits are stored as uint16."""
    return np.dtype(np.uint16 if np.dtype(dtype) == np.float16 else dtype)


def validate_integer(name: str, value: Any, minimum: int) -> int:
    """`value` as an int. Raises a UsageError naming `name` unless it is an integer >= `minimum`."""
    if not isinstance(value, int | np.integer) or value < minimum:
        raise UsageError(f"{name}={value!r}: must be an integer >= {minimum}")
    return int(value)


def _validate_stack_axis(name: str, shape: tuple[int, ...], frame_stack: int) -> None:
    if frame_stack != 1 and shape[:1] != (frame_stack,):
        raise UsageError(
            f"frame_stack={frame_stack} needs observations whose first axis has that length, but "
            f"{name} has shape {shape}"
        )


def _validate_field(name: str, step_field: Field, is_observation: bool) -> None:
    if not isinstance(step_field, Field):
        raise UsageError(f"{name} must be a Field(shape, dtype), not {step_field!r}")
    try:
        dtype = get_storage_dtype(step_field.dtype)
    except TypeError:
        raise UsageError(f"{name} has dtype {step_field.dtype!r}, not a NumPy dtype") from None
    if dtype.names and is_observation:
        for key in dtype.names:
            _validate_field(f"{name}[{key!r}]", Field((), dtype[key].base), is_observation)
        return
    try:
        numba.from_dtype(dtype)
        # Observations are also compared, so they must be numeric.
        is_supported = dtype.kind in "biufc" or not (is_observation or dtype.hasobject)
    except numba.NumbaError, NotImplementedError:
        is_supported = False
    if not (is_supported and dtype.isnative):
        raise UsageError(
            f"{name} has dtype {dtype}, which the buffer cannot store: use bool, an integer type, "
            "float16, float32 or float64, in native byte order"
        )
