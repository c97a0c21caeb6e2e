"""Encoders and decoders: MLPs for vectors, and convolutions for images."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from replaykit.agents.dreamer.distributions import symlog
from replaykit.agents.dreamer.layers import (
    NORM_EPSILON,
    Linear,
    create_head,
    create_hidden_blocks,
    init_constant,
    init_truncated_normal,
)
from replaykit.agents.dreamer.sizes import Size
from replaykit.core.rng import BatchedRNG
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.normalization import LayerNorm
from replaykit.networks.torso import is_image

IMAGE_SIZE, MIN_IMAGE_SIZE, KERNEL_SIZE = 64, 4, 4


def preprocess_observation(observation: Tensor) -> Tensor:
    """The encoder's input and the decoder's target, for `observation` [runs, batch, ...].

    Vectors become their symlog. Images become [64, 64, channels], in [−0.5, 0.5].
    """
    observation = normalize_observation(observation)
    if not is_image(observation.shape[2:]):
        return symlog(observation.flatten(2))
    if observation.shape[3:] != (image_shape := (IMAGE_SIZE, IMAGE_SIZE)):
        resized = functional.interpolate(observation.flatten(0, 1), image_shape, mode="area")
        observation = resized.unflatten(0, observation.shape[:2])
    return observation.permute(0, 1, 3, 4, 2).contiguous() - 0.5


class Bias(nn.Module):
    """Adds a learned bias to inputs [runs, batch, `size`]."""

    def __init__(self, rng: BatchedRNG, size: int) -> None:
        super().__init__()
        self.bias = init_constant(rng, 0, 1, size)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias


class ConvBlock(nn.Module):
    """Halves the resolution of images [runs, batch, height, width, channels].

    If `transposed`, it doubles the resolution. LayerNorm over channels and SiLU follow, or only a
    bias if `is_output`.
    """

    def __init__(
        self,
        rng: BatchedRNG,
        in_channels: int,
        out_channels: int,
        *,
        transposed: bool = False,
        is_output: bool = False,
    ) -> None:
        super().__init__()
        first, last = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        fan_sum = KERNEL_SIZE**2 * (in_channels + out_channels)
        self.weight = init_truncated_normal(rng, fan_sum, first, KERNEL_SIZE, KERNEL_SIZE, last)
        self.convolve = torch.conv_transpose2d if transposed else torch.conv2d
        self.finish = (  # The name is a key in saved policies.
            Bias(rng, out_channels)
            if is_output
            else nn.Sequential(LayerNorm(len(rng), out_channels, NORM_EPSILON), nn.SiLU())
        )

    def forward(self, x: Tensor) -> Tensor:
        run_outputs = [
            self.convolve(images.movedim(3, 1), weight.movedim(3, 1), None, 2, 1).movedim(1, 3)
            for images, weight in zip(x, self.weight, strict=True)
        ]
        x = torch.stack(run_outputs)
        return self.finish(x.flatten(1, 3)).view_as(x)


def _list_channels(shape: Sequence[int], size: Size) -> list[int]:
    return [shape[0], *(size.depth << layer for layer in range(4))]


def get_embedding_size(shape: Sequence[int], size: Size) -> int:
    """The encoder's output size for observations of `shape`."""
    return MIN_IMAGE_SIZE**2 * _list_channels(shape, size)[-1] if is_image(shape) else size.width


def create_encoder(rng: BatchedRNG, shape: Sequence[int], size: Size) -> nn.Module:
    """A network from preprocessed observations of `shape` to embeddings."""
    if not is_image(shape):
        return nn.Sequential(*create_hidden_blocks(rng, math.prod(shape), size))
    blocks = [ConvBlock(rng, *channels) for channels in pairwise(_list_channels(shape, size))]
    return nn.Sequential(*blocks, nn.Flatten(2))


def create_decoder(rng: BatchedRNG, shape: Sequence[int], size: Size) -> nn.Module:
    """A network from model states to preprocessed observations of `shape`."""
    if not is_image(shape):
        return create_head(rng, size, math.prod(shape))
    channels = _list_channels(shape, size)[::-1]
    return nn.Sequential(
        Linear(rng, size.state_size, get_embedding_size(shape, size)),
        nn.Unflatten(2, (MIN_IMAGE_SIZE, MIN_IMAGE_SIZE, channels[0])),
        *[ConvBlock(rng, *pair, transposed=True) for pair in pairwise(channels[:-1])],
        ConvBlock(rng, *channels[-2:], transposed=True, is_output=True),
    )
