"""A convolution and its ReLU for a pack: the GEMM kernel on a CPU, and torch's elsewhere."""

from typing import Any

import torch
from torch import Tensor

from replaykit.backend import matmul
from replaykit.backend.tape import run_kernel
from replaykit.kernels.convolution import backpropagate_convolution, convolve_relu


def apply_convolution(images: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
    """ReLU of an unpadded convolution, with channels last in the input and the result.

    `images` is [runs, batch, height, width, channels], `weight` is
    [runs, filters, kernel, kernel, channels], and `bias` is [runs, filters].
    """
    if images.is_cpu and matmul.USE_CPU_KERNELS:
        return _Convolution.apply(images.contiguous(), weight, bias, stride)
    outputs = [
        torch.conv2d(x.movedim(3, 1), filters.movedim(3, 1), offsets, stride).relu_().movedim(1, 3)
        for x, filters, offsets in zip(images, weight, bias, strict=True)
    ]
    return torch.stack(outputs) if len(outputs) > 1 else outputs[0][None]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
        _, filter_count, kernel_size = weight.shape[:3]
        sides = [(side - kernel_size) // stride + 1 for side in images.shape[2:4]]
        output = images.new_empty(*images.shape[:2], *sides, filter_count)
        rows = output.flatten(1, 3)
        bias = bias[:, None].expand_as(rows)
        groups = torch.empty(rows.shape[:2], dtype=torch.int32)
        ctx.geometry = kernel_size, stride
        run_kernel(convolve_relu, images, weight.flatten(2), bias, *ctx.geometry, groups, rows)
        ctx.save_for_backward(images, weight, output, groups)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, output, groups = ctx.saved_tensors
        filters, needs_image_grad = weight.flatten(2), ctx.needs_input_grad[0]
        weight_grad = filters.new_empty(filters.mT.shape)
        bias_grad = filters.new_empty(filters.shape[:2])
        image_grad = images.new_empty(images.shape if needs_image_grad else (0,) * 5)
        inputs = images, filters, output.flatten(1, 3), grads[0].contiguous().flatten(1, 3)
        results = weight_grad, bias_grad, image_grad
        run_kernel(backpropagate_convolution, *inputs, *ctx.geometry, groups, *results)
        weight_grad = weight_grad.mT.reshape(weight.shape)
        return image_grad if needs_image_grad else None, weight_grad, bias_grad, None
