"""The first stage of a network: observations to flat features."""

import math
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor, nn

from replaykit.backend.convolution import apply_convolution
from replaykit.core.rng import BatchedRNG
from replaykit.core.settings import Count
from replaykit.errors import UsageError
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.mlp import make_parameter, sample_symmetric_uniform


class Conv(NamedTuple):
    """One unpadded convolution."""

    channels: Count
    kernel: Count
    stride: Count


NATURE_CONVOLUTIONS = (Conv(32, 8, 4), Conv(64, 4, 2), Conv(64, 3, 1))
"""The convolutions of Mnih et al. (2015)."""


def is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 3


def count_features(shape: Sequence[int], convolutions: Sequence[Conv]) -> int:
    """The output size of a `Torso` for observations of `shape`. Images are channels first."""
    if not is_image(shape):
        return math.prod(shape)
    channels, height, width = shape
    for channels, kernel, stride in convolutions:  # noqa: B007
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        if min(height, width) < 1:
            raise UsageError(
                f"images of {shape[1]}×{shape[2]} are too small for convolutions="
                f"{[tuple(conv) for conv in convolutions]}: use smaller kernels and strides, or []"
            )
    return channels * height * width


def count_convolution_weights(shape: Sequence[int], convolutions: Sequence[Conv]) -> int:
    """The weights of a `Torso` for observations of `shape`; 0 unless they are images."""
    if not is_image(shape):
        return 0
    input_channels = [shape[0], *(layer.channels for layer in convolutions)]
    return sum(
        channels * layer.channels * layer.kernel**2
        for channels, layer in zip(input_channels, convolutions, strict=False)
    )


class Torso(nn.Module):
    """[runs, batch, *shape] to [runs, batch, features]: images pass convolutions and ReLUs."""

    def __init__(self, rng: BatchedRNG, shape: Sequence[int], convolutions: Sequence[Conv]) -> None:
        super().__init__()
        self.features = count_features(shape, convolutions)
        self.convolutions = tuple(convolutions) if is_image(shape) else ()
        inputs = shape[0]
        for layer, (outputs, kernel, _) in enumerate(self.convolutions):
            bound = (inputs * kernel**2) ** -0.5
            # Stored with channels last, the layout in which convolutions are fastest.
            weight = make_parameter(
                sample_symmetric_uniform(rng, bound, outputs, kernel, kernel, inputs)
            )
            bias = make_parameter(sample_symmetric_uniform(rng, bound, outputs))
            self.register_parameter(f"weight{layer}", weight)
            self.register_parameter(f"bias{layer}", bias)
            inputs = outputs

    @property
    def layers(self) -> list[tuple[nn.Parameter, ...]]:
        """Each weight [runs, filters, kernel, kernel, channels] with its bias [runs, filters]."""
        return list(batched(self.parameters(), 2, strict=True))

    def forward(self, x: Tensor) -> Tensor:
        if not self.convolutions:
            return x.flatten(2)
        x = x.movedim(2, 4).contiguous()
        for (weight, bias), conv in zip(self.layers, self.convolutions, strict=True):
            x = apply_convolution(x, weight, bias, conv.stride)
        return x.flatten(2)


class DictTorso(nn.Module):
    """One `Torso` for each field of a Dict observation. Their features are concatenated."""

    def __init__(
        self, rng: BatchedRNG, shapes: Mapping[str, Sequence[int]], convolutions: Sequence[Conv]
    ) -> None:
        super().__init__()
        self.names = tuple(shapes)
        self.torsos = nn.ModuleList(Torso(rng, shape, convolutions) for shape in shapes.values())

    def forward(self, fields: Mapping[str, Tensor]) -> Tensor:
        pairs = zip(self.names, self.torsos, strict=True)
        return torch.cat([torso(fields[name]) for name, torso in pairs], dim=2)


class TorsoNetwork(nn.Module):
    """`torso` maps observations to features, and `head` maps those to outputs."""

    def __init__(self, torso: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.torso, self.head = torso, head

    def forward(self, observation: Tensor) -> Tensor:
        """[runs, batch, outputs] for `observation` [runs, batch, ...]."""
        return self.head(self.torso(normalize_observation(observation)))
