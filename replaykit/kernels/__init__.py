"""Numba kernels and LLVM intrinsics. Nothing here imports torch."""
