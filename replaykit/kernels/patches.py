"""The patches of one run's contiguous images [batch, height, width, channels].

A patch is kernel · kernel · channels numbers. Patches are numbered by image, then row, then column.
"""

import numpy as np

from replaykit.kernels.cpu_features import LANES
from replaykit.kernels.gemm_microkernels import are_vectors_equal, copy_vector
from replaykit.kernels.intrinsics import copy
from replaykit.kernels.jit import njit


@njit(cache=True)
def locate_patches(images: np.ndarray, kernel_size: int, stride: int) -> np.ndarray:
    """The index in the flattened `images` of each patch's first number."""
    image_count, height, width, channels = images.shape
    ys, xs = range(0, height - kernel_size + 1, stride), range(0, width - kernel_size + 1, stride)
    corners, patch = np.empty(image_count * len(ys) * len(xs), np.intp), 0
    for image in range(image_count):
        for y in ys:
            for x in xs:
                corners[patch] = ((image * height + y) * width + x) * channels
                patch += 1
    return corners


@njit(cache=True)
def group_equal_patches(
    images: np.ndarray, corners: np.ndarray, kernel_size: int, groups: np.ndarray
) -> None:
    """Write each patch's group to `groups`, numbered in order of appearance.

    The patches of a group have equal bits. Each is compared with one reference at its position,
    the majority so far (Boyer and Moore, 1991), which in a game is the background.
    """
    image_count, _, width, channels = images.shape
    position_count, length = len(corners) // image_count, kernel_size * channels
    references, votes = np.zeros(position_count, np.intp), np.zeros(position_count, np.intp)
    address, group_count = np.intp(images.ctypes.data), 0
    for image in range(image_count):
        for position in range(position_count):
            patch, reference = image * position_count + position, references[position]
            is_equal, row = image > 0 and length >= LANES, 0
            while is_equal and row < kernel_size:
                start = address + 4 * row * width * channels
                for i in range(0, length, LANES):
                    base = start + 4 * min(i, length - LANES)  # The last overlaps its neighbor.
                    is_equal &= are_vectors_equal(
                        (base + 4 * corners[patch], base + 4 * corners[reference])
                    )
                row += 1
            if is_equal:
                groups[patch] = groups[reference]
                votes[position] += 1
                continue
            groups[patch] = group_count
            group_count += 1
            if votes[position]:
                votes[position] -= 1
            else:
                references[position] = patch


@njit(cache=True)
def select_group_corners(corners: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The corner of each group's first patch."""
    selected, group_count = np.empty_like(corners), 0
    for patch in range(len(corners)):
        if groups[patch] == group_count:
            selected[group_count] = corners[patch]
            group_count += 1
    return selected[:group_count]


@njit(cache=True)
def transfer_patches(
    images: np.ndarray, patches: np.ndarray, corners: np.ndarray, kernel_size: int, accumulate: bool
) -> None:
    """Copy the patches at `corners` out of `images` into the first rows of `patches` (im2col).

    With `accumulate`, add those rows to the images instead (col2im).
    """
    _, _, width, channels = images.shape
    pixels, values, length = images.reshape(-1), patches.reshape(-1), kernel_size * channels
    for patch in range(len(corners)):
        for row in range(kernel_size):
            # Unsigned, so that Numba emits no negative-index check and the loops vectorize.
            source = np.uintp(corners[patch] + row * width * channels)
            target = np.uintp((patch * kernel_size + row) * length)
            if accumulate:
                for i in range(np.uintp(length)):
                    pixels[source + i] += values[target + i]
            elif length >= LANES:  # A call of memcpy costs more than copying so few vectors.
                origin = np.intp(pixels.ctypes.data) + 4 * np.intp(source)
                destination = np.intp(values.ctypes.data) + 4 * np.intp(target)
                for i in range(0, length, LANES):
                    offset = 4 * min(i, length - LANES)
                    copy_vector((origin + offset, destination + offset))
            else:
                copy(pixels, np.intp(source), values, np.intp(target), length)
