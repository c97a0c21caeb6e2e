"""Observations as a network's input."""

from functools import partial
from typing import Any

import torch

from replaykit.backend.tape import run_kernel
from replaykit.backend.tensors import TensorFields
from replaykit.kernels.images import interleave_channels


def normalize_observation(observation: Any) -> Any:
    """Observations [runs, batch, ...] as float32. Bytes are scaled to [0, 1].

    `observation` is a tensor, or the `TensorFields` of a Dict.
    """
    if isinstance(observation, TensorFields):
        return TensorFields({name: normalize_observation(x) for name, x in observation.items()})
    if observation.dtype != torch.uint8:
        return observation
    if observation.ndim < 5 or not observation.is_cpu:
        return observation / 255
    # Convolutions want channels last. Torch takes three passes to convert and reorder images,
    # which cost more than a small network's convolutions.
    *leading, channels, height, width = observation.shape
    pixels = torch.empty(*leading, height, width, channels)
    planes = observation.contiguous().view(-1, channels, height * width)
    run_kernel(partial(interleave_channels, (0,) * channels), planes, pixels.view(len(planes), -1))
    return pixels.movedim(-1, -3)
