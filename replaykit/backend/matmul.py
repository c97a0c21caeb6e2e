"""Batched matrix products: the fused GEMM kernel on a CPU, and torch's elsewhere."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from replaykit.backend.tape import run_kernel
from replaykit.kernels import gemm
from replaykit.kernels.cpu_features import HAS_BFLOAT16
from replaykit.kernels.sparse_gemm import USE_SPARSE_KERNEL

type Precision = Literal["auto", "float32", "bfloat16"]

USE_CPU_KERNELS = True
"""Tests turn this off, to run a GPU's route on the CPU."""
_HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_bf16"))
_MIN_DOT_LENGTH = 32
_MAX_NARROW_COLUMNS = 3
_OMITTED = np.empty((0, 0, 0), np.float32)


def resolve_matmul_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 only where `device` has instructions for it: emulation is slower."""
    if precision != "auto":
        return getattr(torch, precision)
    is_native = HAS_BFLOAT16 if device.type == "cpu" else torch.cuda.is_bf16_supported(False)
    return torch.bfloat16 if is_native else torch.float32


def batched_matmul(
    a: Tensor,
    b: Tensor,
    start: Tensor | None = None,
    *,
    relu: bool = False,
    gate: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    out: Tensor | None = None,
) -> Tensor:
    """start + a [runs, m, k] times b [runs, k, n], then ReLU if `relu`, and 0 where `gate` ≤ 0.

    All are float32, and the factors are rounded to `dtype`. The rows of `out` must be contiguous.
    This has no derivative: see `linear`. The route does not depend on the number of runs.
    """
    out = a.new_empty(len(a), a.shape[1], b.shape[2]) if out is None else out
    if not _fits_gemm_kernel(a, b, dtype):
        result = torch.bmm(a, b) if dtype is torch.float32 else torch.bmm(a.to(dtype), b.to(dtype))
    elif _is_faster_transposed(a, b, dtype):
        result = batched_matmul(b.mT, a.mT).mT
    else:
        return _run_gemm_kernel(a, b, start, relu, gate, dtype, out)
    out = out.copy_(result) if start is None else torch.add(start, result, out=out)
    if relu:
        out.relu_()
    return out if gate is None else out.masked_fill_(gate <= 0, 0)


def _is_narrow(b: Tensor) -> bool:
    """Whether the GEMM kernel would leave most lanes of each vector unused."""
    return b.shape[2] <= _MAX_NARROW_COLUMNS and b.shape[1] >= _MIN_DOT_LENGTH


def _is_faster_transposed(a: Tensor, b: Tensor, dtype: torch.dtype) -> bool:
    if dtype is not torch.float32:
        return False
    if _is_narrow(b):  # A weight's gradient, whose contiguous columns of a fill the vectors.
        return a.stride(1) == 1 and a.shape[1] > _MAX_NARROW_COLUMNS
    return not USE_SPARSE_KERNEL and gemm.is_memory_bound(a.shape[1], b.shape[1], b.shape[2])


def _run_gemm_kernel(
    a: Tensor,
    b: Tensor,
    start: Tensor | None,
    relu: bool,
    gate: Tensor | None,
    dtype: torch.dtype,
    out: Tensor,
) -> Tensor:
    is_plain = dtype is torch.float32 and gate is None
    epilogue = [_OMITTED if x is None else _ensure_rows(x.expand_as(out)) for x in (start, gate)]
    floor = np.float32(0 if relu else -math.inf)
    if is_plain and a.shape[1] == 1 and b.is_contiguous() and out.is_contiguous():  # Acting.
        run_kernel(gemm.multiply_row, a.contiguous(), b, epilogue[0], floor, out)
    elif is_plain and _is_narrow(b) and not relu:
        run_kernel(gemm.multiply_by_columns, a.contiguous(), b, epilogue[0], out, output=out)
    else:
        factors = _ensure_rows_or_columns(a), _ensure_rows_or_columns(b)
        is_bfloat16 = dtype is torch.bfloat16
        run_kernel(gemm.multiply, *factors, *epilogue, out, floor, is_bfloat16, output=out)
    return out


def _fits_gemm_kernel(a: Tensor, b: Tensor, dtype: torch.dtype) -> bool:
    if not (USE_CPU_KERNELS and a.is_cpu and a.dtype is torch.float32 and a.numel()):
        return False
    return dtype is torch.float32 or (HAS_BFLOAT16 and not _HAS_AMX)  # torch has AMX's kernels.


def _ensure_rows(x: Tensor) -> Tensor:
    """`x`, or a copy if its rows are not contiguous."""
    return x if x.stride(2) == 1 or x.shape[2] == 1 else x.contiguous()


def _ensure_rows_or_columns(x: Tensor) -> Tensor:
    return x if x.stride(1) == 1 else _ensure_rows(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`batched_matmul` with a derivative. `bias` may be a row, a column or a full matrix."""
    return _Linear.apply(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return batched_matmul(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        """Autograd sums the last result to the bias's shape."""
        (grad,), (x, weight), needs_grad = grads, ctx.saved_tensors, ctx.needs_input_grad
        return (
            batched_matmul(grad, weight.mT) if needs_grad[0] else None,
            batched_matmul(x.mT, grad) if needs_grad[1] else None,
            grad if needs_grad[2] else None,
        )
