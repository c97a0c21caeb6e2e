"""Unpadded convolutions as matrix products, over chunks of image patches that stay in cache.

Images are contiguous [runs, batch, height, width, channels], weights are
[runs, filters, patch length], and outputs are [runs, patches, filters]. Most of a game's screen is
the same throughout a batch, so each group of equal patches is multiplied once.
"""

import numpy as np

from replaykit.kernels.gemm import multiply
from replaykit.kernels.intrinsics import copy
from replaykit.kernels.jit import njit
from replaykit.kernels.patches import (
    group_equal_patches,
    locate_patches,
    select_group_corners,
    transfer_patches,
)

CHUNK_FLOATS = 2**16
"""Of patches at a time: 256 kB, half of the smallest usual L2 cache."""
MIN_CHUNK_ROWS = 144
"""Each chunk packs the weights again, which this many rows amortize."""


@njit(cache=True)
def convolve_relu(
    images: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    kernel_size: int,
    stride: int,
    groups: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = ReLU(patches · weightᵀ + bias), with `bias` expanded to the shape of `out`.

    `groups` [runs, patches] receives each patch's group, for the backward pass.
    """
    patches, omitted = _allocate_patches(weight)
    corners = locate_patches(images[0], kernel_size, stride)
    chunk_size, filter_count = patches.shape[1], out.shape[2]
    for run in range(len(images)):
        runs = slice(run, run + 1)
        group_equal_patches(images[run], corners, kernel_size, groups[run])
        group_corners = select_group_corners(corners, groups[run])
        transposed = weight[runs].transpose(0, 2, 1)
        for first in range(0, len(group_corners), chunk_size):
            count = min(chunk_size, len(group_corners) - first)
            rows = slice(first, first + count)
            transfer_patches(images[run], patches[0], group_corners[rows], kernel_size, False)
            chunk, start = patches[:, :count], bias[runs, rows]
            multiply(chunk, transposed, start, omitted, out[runs, rows], np.float32(0), False)
        # Row g holds group g. A patch's group is at most its number, so expand from the end.
        values = out[run].reshape(-1)
        for patch in range(len(corners) - 1, -1, -1):
            group = groups[run, patch]
            if group < patch:
                copy(values, group * filter_count, values, patch * filter_count, filter_count)


@njit(cache=True)
def backpropagate_convolution(
    images: np.ndarray,
    weight: np.ndarray,
    output: np.ndarray,
    output_grad: np.ndarray,
    kernel_size: int,
    stride: int,
    groups: np.ndarray,
    weight_grad: np.ndarray,
    bias_grad: np.ndarray,
    image_grad: np.ndarray,
) -> None:
    """The gradients of `convolve_relu`, given its `output` and `groups`.

    `weight_grad` is transposed, [runs, patch length, filters]. An empty `image_grad` is skipped.
    """
    patches, omitted = _allocate_patches(weight)
    corners = locate_patches(images[0], kernel_size, stride)
    chunk_size, no_floor = patches.shape[1], np.float32(-np.inf)
    patch_numbers = np.arange(chunk_size).astype(groups.dtype)
    weight_grad[:] = 0
    for run in range(len(images)):
        runs = slice(run, run + 1)
        group_corners = select_group_corners(corners, groups[run])
        grads = _sum_gated_rows(output_grad[run], output[run], groups[run], len(group_corners))
        bias_grad[run] = 0
        for group in range(len(group_corners)):
            for i in range(grads.shape[2]):
                bias_grad[run, i] += grads[0, group, i]
        for first in range(0, len(group_corners), chunk_size):
            count = min(chunk_size, len(group_corners) - first)
            rows = slice(first, first + count)
            transfer_patches(images[run], patches[0], group_corners[rows], kernel_size, False)
            chunk, total = patches[:, :count].transpose(0, 2, 1), weight_grad[runs]
            multiply(chunk, grads[:, rows], total, omitted, total, no_floor, False)
        if not image_grad.size:
            continue
        image_grad[run].reshape(-1)[:] = 0
        for first in range(0, len(corners), chunk_size):
            count = min(chunk_size, len(corners) - first)
            rows = slice(first, first + count)
            grads = _sum_gated_rows(output_grad[run, rows], output[run, rows], patch_numbers, count)
            multiply(grads, weight[runs], omitted, omitted, patches[:, :count], no_floor, False)
            transfer_patches(image_grad[run], patches[0], corners[rows], kernel_size, True)


@njit(cache=True)
def _sum_gated_rows(
    grad: np.ndarray, output: np.ndarray, groups: np.ndarray, group_count: int
) -> np.ndarray:
    """The gradient before the ReLU, summed over each group: [1, `group_count`, filters]."""
    totals = np.zeros((1, group_count, grad.shape[1]), np.float32)
    for row in range(len(grad)):
        group = np.uintp(groups[row])
        for i in range(grad.shape[1]):
            value = grad[row, i]
            totals[0, group, i] += np.float32(0) if output[row, i] <= 0 else value
    return totals


@njit(cache=True)
def _allocate_patches(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A chunk [1, rows, patch length], and the empty array that omits an operand of `multiply`."""
    row_count = max(CHUNK_FLOATS // weight.shape[2] // 16 * 16, MIN_CHUNK_ROWS)
    return np.empty((1, row_count, weight.shape[2]), np.float32), np.empty((0, 0, 0), np.float32)
