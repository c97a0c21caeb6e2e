"""DreamerV3's dense layers, stacked for a pack. Inputs are [runs, batch, features]."""

import numpy as np
from scipy.special import ndtr, ndtri
from torch import Tensor, nn
from torch.nn import functional

from replaykit.agents.dreamer.sizes import Size
from replaykit.backend.matmul import linear
from replaykit.core.rng import BatchedRNG
from replaykit.networks.mlp import make_parameter, sample_symmetric_uniform
from replaykit.networks.normalization import LayerNorm

NORM_EPSILON = 1e-3
_TRUNCATED_STD = 0.8796256610342398
"""The standard deviation of a standard normal truncated at ±2."""


def init_truncated_normal(rng: BatchedRNG, fan_sum: int, *shape: int) -> nn.Parameter:
    """Weights [runs, *shape] of variance 2 / `fan_sum`, where fan_sum = fan-in + fan-out."""
    samples = ndtri(0.5 + sample_symmetric_uniform(rng, ndtr(2) - 0.5, *shape))
    return make_parameter(samples * (2 / fan_sum) ** 0.5 / _TRUNCATED_STD)


def init_constant(rng: BatchedRNG, value: float, *shape: int) -> nn.Parameter:
    """A parameter [runs, *shape] filled with `value`. `rng` only gives the number of runs."""
    return make_parameter(np.full((len(rng), *shape), value))


class Linear(nn.Module):
    """[runs, batch, `input_size`] to [runs, batch, `output_size`], with a bias."""

    def __init__(
        self, rng: BatchedRNG, input_size: int, output_size: int, *, zero_init: bool = False
    ) -> None:
        super().__init__()
        shape = input_size, output_size
        self.weight = (
            init_constant(rng, 0, *shape)
            if zero_init
            else init_truncated_normal(rng, sum(shape), *shape)
        )
        self.bias = init_constant(rng, 0, 1, output_size)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class DenseBlock(nn.Module):
    """A linear map without bias, then LayerNorm, then SiLU if `activation`."""

    def __init__(
        self, rng: BatchedRNG, input_size: int, output_size: int, *, activation: bool = True
    ) -> None:
        super().__init__()
        self.weight = init_truncated_normal(rng, input_size + output_size, input_size, output_size)
        self.norm, self.activation = LayerNorm(len(rng), output_size, NORM_EPSILON), activation

    def forward(self, x: Tensor) -> Tensor:
        return self.normalize_and_activate(linear(x, self.weight))

    def normalize_and_activate(self, x: Tensor) -> Tensor:
        """LayerNorm of the pre-activations `x` [runs, batch, size], then SiLU if it is enabled."""
        x = self.norm(x)
        return functional.silu(x) if self.activation else x


def create_hidden_blocks(rng: BatchedRNG, input_size: int, size: Size) -> list[nn.Module]:
    """`size.layers` blocks of `size.width` units."""
    return [
        DenseBlock(rng, size.width if layer else input_size, size.width)
        for layer in range(size.layers)
    ]


def create_head(
    rng: BatchedRNG, size: Size, output_size: int, *, zero_init: bool = False
) -> nn.Module:
    """An MLP from the model state [h, z] to `output_size`. `zero_init` zeroes its last layer."""
    blocks = create_hidden_blocks(rng, size.state_size, size)
    return nn.Sequential(*blocks, Linear(rng, size.width, output_size, zero_init=zero_init))
