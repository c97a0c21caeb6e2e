"""The kernel cache, exercised on modules that each test writes and imports repeatedly."""

import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from replaykit.kernels import jit

HELPERS = """
from numba import njit

OFFSET = {offset}

@njit(inline="always")
def scale(x):
    return {factor} * x
"""
KERNELS = """
from kernel_package import helpers
from kernel_package.helpers import OFFSET
from replaykit.kernels.jit import njit

@njit(cache=True)
def transform(x):
    return helpers.scale(x) + OFFSET
"""


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Imports `transform(x) = factor * x + offset` as a new process would."""
    package = tmp_path / "kernel_package"
    package.mkdir()
    (package / "kernels.py").write_text(KERNELS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def import_kernel(factor=2, offset=0):
        (package / "helpers.py").write_text(HELPERS.format(factor=factor, offset=offset))
        for name in [name for name in sys.modules if name.startswith("kernel_package")]:
            del sys.modules[name]
        jit._hash_file.cache_clear()
        return importlib.import_module("kernel_package.kernels").transform

    return import_kernel


def count_cache_hits(kernel):
    return sum(kernel.stats.cache_hits.values())


def test_each_signature_is_loaded_from_the_cache(import_kernel):
    for expected_hits in (0, 2):
        kernel = import_kernel()
        assert (kernel(3), kernel(0.25)) == (6, 0.5)
        assert count_cache_hits(kernel) == expected_hits


def test_editing_an_inlined_function_in_another_file_invalidates_the_cache(import_kernel):
    assert import_kernel(factor=2)(3) == 6
    assert import_kernel(factor=5)(3) == 15
    assert import_kernel(factor=5, offset=1)(3) == 16


def test_concurrent_saves_keep_each_signature_and_processor_apart(import_kernel):
    files = import_kernel()._cache._cache_file
    keys = [(dtype, cpu) for dtype in ("float32", "float64") for cpu in ("znver3", "znver5")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: files.save(key, f"code for {key}"), keys * 20))
    assert [files.load(key) for key in keys] == [f"code for {key}" for key in keys]
    assert files.load(("float32", "haswell")) is None


def test_truncated_entry_is_recompiled(import_kernel, tmp_path):
    import_kernel()(3)
    [entry] = tmp_path.rglob("*.kernel")
    entry.write_bytes(entry.read_bytes()[:1000])
    kernel = import_kernel()
    assert (kernel(3), count_cache_hits(kernel)) == (6, 0)


def test_kernel_runs_without_a_writable_cache_directory(import_kernel, tmp_path, monkeypatch):
    # A regular file blocks each directory, since permissions do not bind root.
    (tmp_path / "kernel_package" / "__pycache__").touch()
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    kernel = import_kernel()
    assert (kernel(3), kernel.stats.cache_path) == (6, None)


def test_failed_save_does_not_fail_the_call(import_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    kernel = import_kernel()
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert kernel(3) == 6


def test_explicit_signature_disables_further_compilation():
    kernel = jit.njit(numba.float64(numba.float64))(lambda x: x + 1)
    assert kernel(1) == 2.0
    with pytest.raises(TypeError, match="No matching definition"):
        kernel(np.zeros(2))


def test_user_kernels_keep_numbas_cache():
    user_kernel = numba.njit(cache=True)(count_cache_hits)
    assert type(user_kernel._cache._cache_file) is caching.IndexDataCacheFile
