"""The vector instructions of the processor that Numba compiles for."""

from numba.core.registry import cpu_target

_triple, _, _features = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _features.split(",")

HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""The float32 numbers in one vector register."""
REGISTER_COUNT = 16 if _triple.startswith("x86") and LANES < 16 else 32
