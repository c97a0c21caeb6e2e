"""Fused elementwise kernels: torch's private ones, and Numba's for the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaykit.backend import matmul
from replaykit.backend.tape import run_kernel
from replaykit.kernels import layer_norm
from replaykit.kernels.adam import update_with_adam
from replaykit.kernels.outer_product import scale_by_outer_product
from replaykit.kernels.polyak import move_toward

sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
tanh_backward = torch.ops.aten.tanh_backward.grad_input
copy_tensors = torch._foreach_copy_


def lerp_tensors(targets: Sequence[Tensor], sources: Sequence[Tensor], rate: float) -> None:
    """target += `rate` · (source − target) in place, for each pair."""
    tensors = (*targets, *sources)
    is_flat = all(x.is_cpu and x.dtype is torch.float32 and x.is_contiguous() for x in tensors)
    if not (is_flat and matmul.USE_CPU_KERNELS):
        torch._foreach_lerp_(list(targets), list(sources), rate)
        return
    for target, source in zip(targets, sources, strict=True):
        run_kernel(move_toward, target.view(-1), source.view(-1), np.float32(rate))


def apply_adam(
    parameters: Sequence[Tensor],
    gradients: Sequence[Tensor],
    exp_avg: Sequence[Tensor],
    exp_avg_sq: Sequence[Tensor],
    step: Tensor,
    learning_rate: float,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """One Adam step in place. All tensors are contiguous, and the scalar `step` counts from 1."""
    if step.is_cpu and matmul.USE_CPU_KERNELS:
        hyperparameters = np.array([learning_rate, *betas, epsilon], np.float64)
        for tensors in zip(parameters, gradients, exp_avg, exp_avg_sq, strict=True):
            run_kernel(update_with_adam, *[x.view(-1) for x in (*tensors, step)], hyperparameters)
        return
    torch._fused_adam_(
        list(parameters),
        list(gradients),
        list(exp_avg),
        list(exp_avg_sq),
        [],
        [step] * len(parameters),
        lr=learning_rate,
        beta1=betas[0],
        beta2=betas[1],
        weight_decay=0.0,
        eps=epsilon,
        amsgrad=False,
        maximize=False,
    )


def add_factorized_noise(mean: Tensor, sigma: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`mean` + `sigma` ∘ `left`ᵀ `right`, as [runs, m, n], with no gradient for the two factors."""
    if mean.is_cpu and matmul.USE_CPU_KERNELS:
        return _FactorizedNoise.apply(mean, sigma, left.contiguous(), right.contiguous())
    return mean + sigma * (left.mT * right)


class _FactorizedNoise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, mean: Tensor, sigma: Tensor, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        run_kernel(scale_by_outer_product, mean, sigma, left, right, out := torch.empty_like(mean))
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad, sigma_grad = grads[0].contiguous(), grads[0].new_empty(grads[0].shape)
        run_kernel(scale_by_outer_product, None, grad, *ctx.saved_tensors, sigma_grad)
        return grad, sigma_grad, None, None


def apply_layer_norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    """Normalize `x` [runs, batch, features]. `gain` and `bias` are [runs, 1, features]."""
    if x.is_cpu and x.dtype is torch.float32 and matmul.USE_CPU_KERNELS:
        return _LayerNorm.apply(x.contiguous(), gain, bias, epsilon)
    return bias.addcmul(torch.layer_norm(x, x.shape[2:], eps=epsilon), gain)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        outputs = torch.empty_like(x), x.new_empty(*x.shape[:2], 1), torch.empty_like(x)
        run_kernel(layer_norm.normalize, x, gain, bias, np.float32(epsilon), *outputs)
        ctx.save_for_backward(gain, *outputs[:2])
        return outputs[2]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        """Autograd sums the third result to the bias's shape."""
        grad, (gain, normalized, _) = grads[0].contiguous(), ctx.saved_tensors
        x_grad, gain_grad = torch.empty_like(grad), torch.empty_like(gain)
        kernel = layer_norm.compute_input_gradient
        run_kernel(kernel, grad, *ctx.saved_tensors, x_grad, output=x_grad)
        run_kernel(layer_norm.compute_gain_gradient, grad, normalized, gain_grad, output=gain_grad)
        return x_grad, gain_grad, grad, None
