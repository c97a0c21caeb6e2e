"""`numba.njit` with an on-disk cache that concurrent processes on any processors can share.

Numba's cache numbers a function's entries in an index that it rewrites without a lock, so
concurrent compilations can map one signature to another's code. Here each (signature,
processor) pair is one file, renamed into place, which needs neither an index nor a lock.
"""

import hashlib
import inspect
import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def njit[F: Callable[..., Any]](
    signature: Any = None, *, cache: bool = False, **options: Any
) -> Callable[[F], F]:
    """Decorator with the arguments of `numba.njit`. Other users of Numba are not affected.

    If no cache directory is writable (NUMBA_CACHE_DIR, __pycache__, the user's cache
    directory), each process compiles the function in memory.
    """

    def decorate(function: F) -> F:
        dispatcher: Any = numba.njit(**options)(function)
        if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
            return function
        if cache:
            with suppress(RuntimeError):  # Numba found no writable directory.
                dispatcher._cache = _KernelCache(function)
        if signature is not None:
            dispatcher.compile(signature)
            dispatcher.disable_compile()
        return dispatcher

    return decorate


class _KernelCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(function, Path(self.cache_path, self._impl.filename_base))

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):  # A full disk or quota must not fail the kernel's caller.
            super().save_overload(signature, compile_result)


class _CacheFiles:
    """Replaces `IndexDataCacheFile`. A key holds the signature, CPU name and CPU features."""

    def __init__(self, function: FunctionType, path_prefix: Path) -> None:
        self._function, self._path_prefix = function, path_prefix
        _hash_file(function.__code__.co_filename)  # As imported, in case it is edited later.

    def load(self, key: Any) -> Any:
        path = self._get_path(key)
        with suppress(OSError, EOFError, pickle.UnpicklingError), path.open("rb") as file:
            # The stamp is read first: a stale entry may refer to classes that are gone.
            if pickle.load(file) == self._source_stamp and pickle.load(file) == key:
                return pickle.load(file)
        return None

    def save(self, key: Any, data: Any) -> None:
        path = self._get_path(key)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:16]}.tmp")
        try:
            temporary_path.write_bytes(b"".join(map(dumps, (self._source_stamp, key, data))))
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    def _get_path(self, key: Any) -> Path:
        return Path(f"{self._path_prefix}.{_hash_bytes(repr(key).encode())}.kernel")

    @cached_property
    def _source_stamp(self) -> str:
        """Computed on the first call, when the function's module has defined all its globals."""
        dependencies = sorted(set(_iter_dependencies(self._function, set())))
        return _hash_bytes(repr([numba.__version__, dependencies]).encode())


def _iter_dependencies(function: FunctionType, visited: set[FunctionType]) -> Iterator[str]:
    """Digests and values of all that Numba compiles into `function`, from any file.

    These are the source files of the kernels and intrinsics that it calls, transitively, and
    the global constants that they read.
    """
    if function in visited:
        return
    visited.add(function)
    yield _hash_file(function.__code__.co_filename)
    package = function.__module__.partition(".")[0]
    names = set(_iter_names(function.__code__))
    namespaces = [function.__globals__]
    for namespace in namespaces:  # Extended with modules, for calls such as `intrinsics.copy`.
        for name in names & namespace.keys():
            value = inspect.unwrap(namespace[name])  # A dispatcher or intrinsic wraps a function.
            if isinstance(value, int | float | str):
                yield f"{name}={value!r}"
            elif inspect.ismodule(value) and value.__name__.startswith(package):
                if all(vars(value) is not other for other in namespaces):
                    namespaces.append(vars(value))
            elif inspect.isfunction(value) and value.__module__.startswith(package):
                yield from _iter_dependencies(value, visited)


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


@cache
def _hash_file(path: str) -> str:
    return _hash_bytes(Path(path).read_bytes())


def _hash_bytes(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
