"""Saving and restoring all mutable state of a run, without pickle.

A state file is an .npz archive of the arrays and a JSON tree that locates each of them.
Loading updates an object that the caller has already constructed, so a file can run no code.
"""

import errno
import json
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np

from replaykit.core.files import open_atomic
from replaykit.core.migrations import rename_version_1_attributes
from replaykit.core.npz import ArrayPrefix, read_array
from replaykit.core.settings import Settings
from replaykit.errors import UsageError

FORMAT = 2


class DamagedStateError(UsageError):
    """A state file is truncated, fails its checksums, or is not a state file."""


class Stateful:
    """An object whose attributes are all checkpointed, unless they are explicitly excluded."""

    checkpoint_exclude: ClassVar[tuple[str, ...]] = ()
    """Attributes that the constructor rebuilds, or that another object saves."""

    def state_dict(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in self.checkpoint_exclude
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class ArrayType(NamedTuple):
    """Conversions between NumPy arrays and another array type, such as torch's tensors."""

    cls: type
    to_numpy: Callable[[Any], np.ndarray]
    restore: Callable[[np.ndarray, Any], Any]  # (saved, current or None) -> value


ARRAY_TYPES = {
    "array": ArrayType(np.ndarray, np.asarray, lambda saved, _: saved),
    "scalar": ArrayType(np.generic, np.asarray, lambda saved, _: saved[()]),
}


def save_state(value: Any, path: Path, description: str = "") -> None:
    """Write the state of `value` to `path` atomically.

    `description` identifies how `value` was constructed; `load_state` requires the same text.
    """
    arrays: dict[str, Any] = {}
    index = {"format": FORMAT, "description": description, "tree": encode_state(value, arrays)}
    with open_atomic(path) as file:
        np.savez(file, index=np.frombuffer(json.dumps(index).encode(), np.uint8), **arrays)


def load_state(value: Any, path: Path, description: str = "") -> None:
    """Restore `value` in place from `path`, streaming each array into its existing memory.

    A damaged file raises DamagedStateError before `value` is modified.
    """
    with path.open("rb") as file:
        archive, index = _open_verified_archive(file, path)
        if index["format"] > FORMAT:
            raise UsageError(f"{path} was written by a newer replaykit")
        if index["description"] != description:
            raise UsageError(f"{path} was saved from {index['description']}, not {description}")
        _decode_state(index["tree"], archive, value, index["format"])


def read_saved_scalars(path: Path) -> dict[str, Any]:
    """The top-level numbers and strings of the dict saved at `path`, reading only its index.

    The result is empty if the file is missing or unreadable.
    """
    try:
        with ZipFile(path) as archive:
            return _get_scalars(_read_index(archive)["tree"])
    except OSError, BadZipFile, KeyError:
        return {}


def verify_state_file(path: Path) -> None:
    """Raise DamagedStateError unless `path` is a state file whose checksums match."""
    with path.open("rb") as file:
        _open_verified_archive(file, path)


def _get_scalars(dict_node: Any) -> dict[str, Any]:
    return {key: value for key, value in dict_node[1] if not isinstance(value, list)}


def _read_index(archive: ZipFile) -> dict[str, Any]:
    index = json.loads(read_array(archive, "index").tobytes())
    return {key: index[key] for key in ("format", "description", "tree")}


def _open_verified_archive(file: BinaryIO, path: Path) -> tuple[ZipFile, dict[str, Any]]:
    """The archive and its JSON index, after a pass over the file to verify every checksum."""
    try:
        archive = ZipFile(file)
        # Damaged comment lengths in the directory would hide the entries that follow.
        if archive.testzip() or any(member.comment for member in archive.infolist()):
            raise BadZipFile("a checksum does not match")
        return archive, _read_index(archive)
    except Exception as error:  # zipfile raises about ten types, depending on the damaged byte.
        is_io_error = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
        if is_io_error or isinstance(error, MemoryError):
            raise
        raise DamagedStateError(f"{path} is damaged or is not a state file: {error}") from None


def encode_state(value: Any, arrays: dict[str, np.ndarray], location: str = "state") -> Any:
    """`value` as a JSON tree of `[tag, content]` nodes, which refer to entries added to `arrays`.

    `location` names `value` in error messages.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, ArrayPrefix):
        value = value.get_view()
    for tag, array_type in ARRAY_TYPES.items():
        if isinstance(value, array_type.cls):
            array = array_type.to_numpy(value)
            if not array.dtype.hasobject:
                arrays[key := str(len(arrays))] = array
                return [tag, key]
    if hasattr(value, "state_dict"):
        return ["object", encode_state(value.state_dict(), arrays, type(value).__name__)]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if isinstance(value, Mapping):
        pairs = [
            [encode_state(key, arrays, location), encode_state(item, arrays, f"{location}.{key}")]
            for key, item in value.items()
        ]
        return ["dict", pairs]
    if type(value) in (list, tuple, set, deque):
        return [type(value).__name__, [encode_state(item, arrays, location) for item in value]]
    if isinstance(value, Settings | slice | np.dtype) or callable(value):
        return ["constant", None]
    raise UsageError(
        f"{location} is a {type(value).__name__}, which a checkpoint cannot hold: use arrays, "
        "numbers, lists and dicts, or name the attribute in the class's `checkpoint_exclude`"
    )


def _decode_state(node: Any, archive: ZipFile, current: Any, version: int) -> Any:
    """The value that `node` encodes, reusing `current` where it is mutable and compatible."""
    if not isinstance(node, list):
        return node
    tag, content = node
    if tag in ARRAY_TYPES:
        saved = read_array(archive, content, current if tag == "array" else None)
        return ARRAY_TYPES[tag].restore(saved, current)
    if tag == "constant":
        return current
    if tag == "object":
        if version == 1:
            content = rename_version_1_attributes(content, type(current))
        if hasattr(current, "prepare_to_load"):  # It allocates the arrays that are read in place.
            current.prepare_to_load(_get_scalars(content))
        current.load_state_dict(_decode_state(content, archive, current.state_dict(), version))
        return current
    if tag == "generator":
        generator = current or np.random.default_rng()
        generator.bit_generator.state = content
        return generator
    if tag == "dict":
        mapping = current if isinstance(current, dict) else {}
        keys = [_decode_state(key, archive, None, version) for key, _ in content]
        values = [
            _decode_state(item, archive, mapping.get(key), version)
            for key, (_, item) in zip(keys, content, strict=True)
        ]
        mapping.clear()
        mapping.update(zip(keys, values, strict=True))
        return mapping
    current_items = iter(current if isinstance(current, list | tuple) else ())
    items = [_decode_state(item, archive, next(current_items, None), version) for item in content]
    if tag == "deque":
        return deque(items, getattr(current, "maxlen", None))
    return {"list": list, "tuple": tuple, "set": set}[tag](items)
