"""Ensembles of dense layers with factorized Gaussian noise (Fortunato et al., 2018)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.backend.fused_ops import add_factorized_noise
from replaykit.backend.matmul import linear
from replaykit.core.rng import BatchedRNG
from replaykit.networks.mlp import init_fan_in_uniform, make_parameter

_MIN_ROWS_TO_BUILD_WEIGHTS = 8
"""For fewer rows, a second product is cheaper than building the noisy weights."""


class NoisyLinear(nn.Module):
    """Weights μ + σ · f(e_in) f(e_out)ᵀ and biases μ + σ · f(e_out), with f(e) = sign(e) √|e|.

    Outside a `apply_noise` block the layer uses μ alone. σ starts at `sigma` / √inputs.
    """

    def __init__(self, rng: BatchedRNG, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__()
        self.sizes = inputs, outputs
        weight, bias = init_fan_in_uniform(rng, inputs, outputs)
        self.weight, self.bias = make_parameter(weight), make_parameter(bias)
        self.weight_sigma = make_parameter(np.full_like(weight, sigma * inputs**-0.5))
        self.bias_sigma = make_parameter(np.full_like(bias, sigma * inputs**-0.5))
        self.factors: list[Tensor] = []
        """f(e_in) [runs, 1, inputs] and f(e_out) [runs, 1, outputs], within a noise block."""
        self.noisy_parameters: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        """[runs, batch, inputs] to [runs, batch, outputs]."""
        if not self.factors:
            return linear(x, self.weight, self.bias)
        input_noise, output_noise = self.factors
        if x.shape[1] < _MIN_ROWS_TO_BUILD_WEIGHTS:
            deviation = linear(x * input_noise, self.weight_sigma, self.bias_sigma)
            return linear(x, self.weight, self.bias).addcmul(deviation, output_noise)
        if not self.noisy_parameters:
            with torch.enable_grad():  # A later call in the same block may need the gradient.
                self.noisy_parameters += (
                    add_factorized_noise(self.weight, self.weight_sigma, *self.factors),
                    self.bias + self.bias_sigma * output_noise,
                )
        return linear(x, *self.noisy_parameters)


def sample_noise_factors(
    layers: Sequence[NoisyLinear], rng: BatchedRNG, active: np.ndarray | None = None
) -> np.ndarray:
    """f(e_in) and f(e_out) of `layers` in turn, as [runs, 1, units]. Only `active` runs sample."""
    normal = rng.normal(1, sum(sum(layer.sizes) for layer in layers), active=active)
    return np.copysign(np.sqrt(np.abs(normal)), normal)


@contextmanager
def apply_noise(layers: Sequence[NoisyLinear], factors: Tensor) -> Iterator[None]:
    """Every call of `layers` within the block uses `factors`, from `sample_noise_factors`."""
    chunks = factors.split([size for layer in layers for size in layer.sizes], dim=2)
    try:
        for layer, input_noise, output_noise in zip(layers, chunks[::2], chunks[1::2], strict=True):
            layer.factors += input_noise, output_noise
        yield
    finally:
        for layer in layers:
            layer.factors.clear()
            layer.noisy_parameters.clear()
