"""Validates the values passed to `add`, and converts them to the flat arrays that kernels take."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replaykit.errors import UsageError
from replaykit.replay.layout import Field, Layout, get_storage_dtype, to_dict

type Observation = ArrayLike | Mapping[str, Any]


class StepEncoder:
    """Kernels see float16 as its bits, and an observation of a structured dtype as its bytes."""

    def __init__(self, layout: Layout, run_count: int, envs: int) -> None:
        fields = {
            **layout.extras,
            **dict.fromkeys(("observation", "next_observation"), layout.observation),
            **dict.fromkeys(("terminated", "truncated"), Field((), np.bool_)),
            "action": layout.action,
            "reward": Field((), np.float64),
        }
        self._leading_shapes: list[tuple[int, ...]] = [(run_count, envs)]
        """The accepted leading axes, shortest first."""
        if run_count == 1:
            self._leading_shapes[:0] = [(), (1,)] if envs == 1 else [(envs,)]
        self._inputs = {
            name: ([(*axes, *shape) for axes in self._leading_shapes], np.dtype(dtype))
            for name, (shape, dtype) in fields.items()
        }
        self._storage_dtypes: dict[str, np.dtype] = {
            name: np.dtype(np.uint16)
            for name, (_, dtype) in self._inputs.items()
            if dtype == np.float16
        }
        """The fields that are not stored in their declared dtype."""
        shape, dtype = layout.observation
        self.stack_field = Field(shape, get_storage_dtype(dtype))
        """An observation as the kernels see it."""
        if layout.observation.is_dict:
            self.stack_field = Field((*shape, np.dtype(dtype).itemsize), np.uint8)
            self._storage_dtypes |= dict.fromkeys(
                ("observation", "next_observation"), np.dtype(np.uint8)
            )
        has_dicts = any(dtype.names for _, dtype in self._inputs.values())
        self.has_encoded_fields = has_dicts or bool(self._storage_dtypes)

    def encode_step(
        self,
        observation: Observation,
        action: ArrayLike,
        reward: ArrayLike,
        next_observation: Observation,
        terminal: ArrayLike,
        last: ArrayLike,
    ) -> tuple[np.ndarray, ...]:
        """Each argument as a flat array."""
        encode = self.encode if self.has_encoded_fields else self._flatten
        return (
            encode("observation", observation),
            encode("action", action),
            encode("reward", reward),
            encode("next_observation", next_observation),
            encode("terminated", terminal),
            encode("truncated", last),
        )

    def encode(self, name: str, value: Observation) -> np.ndarray:
        """`value` as a flat array in the storage dtype of the field `name`."""
        shapes, dtype = self._inputs[name]
        storage_dtype = self._storage_dtypes.get(name, dtype)
        if dtype.names and (storage_dtype is not dtype or isinstance(value, Mapping)):
            # Filled field by field, so that the padding bytes are 0 and equal values compare equal.
            array = np.zeros(shapes[0], dtype)
            self._fill_fields(name, value, array, shapes)
            array = array.ravel()
        else:
            array = self._flatten(name, value)
        return array if storage_dtype is dtype else array.view(storage_dtype)

    def decode(self, name: str, values: np.ndarray) -> np.ndarray:
        """A kernel's output for the field `name`, viewed in its declared dtype."""
        if name not in self._storage_dtypes:
            return values
        dtype = self._inputs[name][1]
        return values.view(dtype)[..., 0] if dtype.names else values.view(dtype)

    def _flatten(self, name: str, value: Any) -> np.ndarray:
        array, (shapes, dtype) = np.asarray(value), self._inputs[name]
        if array.shape not in shapes:
            raise self._make_shape_error(name, array.shape, shapes[0])
        return (array if array.dtype == dtype else _convert_dtype(name, array, dtype)).ravel()

    def _fill_fields(
        self, name: str, values: Any, structured: np.ndarray, shapes: list[tuple[int, ...]]
    ) -> None:
        keys = structured.dtype.names or ()
        if isinstance(values, np.ndarray | np.void) and values.dtype.names:
            values = to_dict(np.asarray(values))
        if not isinstance(values, Mapping) or values.keys() != set(keys):
            actual = (
                f"keys {list(values)}" if isinstance(values, Mapping) else type(values).__name__
            )
            raise UsageError(f"{name} must be a dict with keys {list(keys)}, got {actual}")
        for key in keys:
            target, label = structured[key], f"{name}[{key!r}]"
            if target.dtype.names:
                self._fill_fields(label, values[key], target, shapes)
                continue
            array, field_shape = np.asarray(values[key]), target.shape[structured.ndim :]
            if array.shape != target.shape and all(
                array.shape != axes + field_shape for axes in shapes
            ):
                raise self._make_shape_error(label, array.shape, target.shape)
            target[...] = (
                array if array.dtype == target.dtype else _convert_dtype(label, array, target.dtype)
            )

    def _make_shape_error(
        self, name: str, actual_shape: tuple[int, ...], expected_shape: tuple[int, ...]
    ) -> UsageError:
        message = f"{name} must have shape {expected_shape}, not {actual_shape}"
        if not self._leading_shapes[0] and actual_shape[1:] == expected_shape:
            message += ": to add steps of several environments at once, set num_envs"
        return UsageError(message)


def _convert_dtype(name: str, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` as `dtype`. Floats may round, but any other change of a value is an error."""
    if dtype.char in "fdFD":
        return array.astype(dtype, copy=False)
    if dtype.char == "e":  # float16 must not overflow.
        with np.errstate(over="ignore"):
            converted = array.astype(dtype)
        is_changed = np.isinf(converted) & np.isfinite(array)
    else:
        converted = array.astype(dtype)
        is_changed = converted != array
    if is_changed.any():
        raise UsageError(
            f"{name} is stored as {dtype}, which cannot represent {array[is_changed][0]}"
        )
    return converted
