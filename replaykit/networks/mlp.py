"""Ensembles of dense layers, one for each run. Inputs are [runs, batch, features]."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched, pairwise
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.backend.fused_ops import apply_layer_norm
from replaykit.backend.matmul import batched_matmul
from replaykit.core.rng import BatchedRNG
from replaykit.networks.normalization import LayerNorm

type Init = Callable[[BatchedRNG, int, int], tuple[np.ndarray, np.ndarray]]
"""(rng, inputs, outputs) -> weights [runs, inputs, outputs] and biases [runs, 1, outputs]."""
type Activation = Literal["relu", "tanh", "elu", "gelu", "silu"]

ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}

_MAX_CHUNK_BYTES = 2**18
"""Of one layer's output. A few such activations and their weights fit in the L2 cache."""
_MIN_BFLOAT16_ROWS = 32
"""For fewer rows, as in acting, converting the weights costs more than bfloat16 saves."""


def sample_symmetric_uniform(rng: BatchedRNG, bound: float, *shape: int) -> np.ndarray:
    """Uniform within ±bound, of shape [runs, *shape]."""
    return bound * (2 * rng.uniform(*shape) - 1)


def init_fan_in_uniform(
    rng: BatchedRNG, inputs: int, outputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases within ±1/√inputs, as in torch.nn.Linear."""
    bound = inputs**-0.5
    weight = sample_symmetric_uniform(rng, bound, inputs, outputs)
    return weight, sample_symmetric_uniform(rng, bound, 1, outputs)


def init_xavier_uniform(
    rng: BatchedRNG, inputs: int, outputs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weights within ±√(6 / (inputs + outputs)), and zero biases."""
    bound = (6 / (inputs + outputs)) ** 0.5
    return sample_symmetric_uniform(rng, bound, inputs, outputs), np.zeros((len(rng), 1, outputs))


def make_parameter(values: np.ndarray) -> nn.Parameter:
    """A float32 parameter with a copy of `values` [runs, ...]."""
    return nn.Parameter(torch.tensor(values, dtype=torch.float32))


class MLP(nn.Module):
    """Dense layers of `sizes`, input first, with `activation` between them.

    Hidden layers round their factors to `dtype`. The parameters and the output layer stay in
    float32, since bfloat16 cannot tell a value of 1000 from 1002.
    """

    def __init__(
        self,
        rng: BatchedRNG,
        sizes: Sequence[int],
        init: Init = init_fan_in_uniform,
        dtype: torch.dtype = torch.float32,
        *,
        activation: Activation = "relu",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.dtype, self.activation = dtype, ACTIVATIONS[activation]()
        self.norms = nn.ModuleList(LayerNorm(len(rng), size) for size in sizes[1:-1] if layer_norm)
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            for name, values in zip(("weight", "bias"), init(rng, inputs, outputs), strict=True):
                self.register_parameter(f"{name}{layer}", make_parameter(values))

    @property
    def weights_and_biases(self) -> list[nn.Parameter]:
        """Each layer's weight [runs, inputs, outputs] and bias [runs, 1, outputs], in turn."""
        return list(self.parameters(recurse=False))

    def forward(self, x: Tensor, *, members: Tensor | None = None, frozen: bool = False) -> Tensor:
        """[runs, batch, outputs]. See `select_members` for `members` and `frozen`."""
        parameters = select_members(self.weights_and_biases, members, frozen=frozen)
        dtype = self.dtype if x.shape[1] >= _MIN_BFLOAT16_ROWS else torch.float32
        hidden_count = len(parameters) // 2 - 1
        if isinstance(self.activation, nn.ReLU) and not self.norms:
            return _apply_layers(x, parameters, [*[dtype] * hidden_count, torch.float32])
        norms = batched(
            select_members(self.norms.parameters(), members, frozen=frozen), 2, strict=True
        )
        for layer in batched(parameters[:-2], 2, strict=True):
            x = _apply_layers(x, layer, [dtype])
            x = self.activation(apply_layer_norm(x, *next(norms)) if self.norms else x)
        return _apply_layers(x, parameters[-2:], [torch.float32])


def select_members(
    parameters: Iterable[Tensor], members: Tensor | None, *, frozen: bool
) -> list[Tensor]:
    """The rows `members` of an ensemble's `parameters`, or all. If `frozen`, without gradients."""
    selected = [parameter.detach() if frozen else parameter for parameter in parameters]
    return selected if members is None else [x.index_select(0, members.flatten()) for x in selected]


def count_parameters(sizes: Sequence[int]) -> int:
    """The weights and biases of one run's MLP of layer `sizes`."""
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))


def _split_runs(x: Tensor, weights: Sequence[Tensor]) -> list[slice]:
    """Chunks of runs that pass through all layers together, so that activations stay in cache."""
    bytes_per_run = 4 * x.shape[1] * max(weight.shape[2] for weight in weights)
    count = max(_MAX_CHUNK_BYTES // bytes_per_run, 1) if x.is_cpu else len(x)
    return [slice(first, first + count) for first in range(0, len(x), count)]


def _apply_layers(x: Tensor, parameters: Sequence[Tensor], dtypes: Sequence[torch.dtype]) -> Tensor:
    """Dense layers with ReLU between them. Each rounds its factors to its item of `dtypes`."""
    if torch.is_grad_enabled():
        return _MLPFunction.apply(x, dtypes, *parameters)
    return _forward(x, parameters, dtypes)[-1]


def _forward(
    x: Tensor, parameters: Sequence[Tensor], dtypes: Sequence[torch.dtype]
) -> list[Tensor]:
    """The input of each layer, and then the output."""
    weights, biases = parameters[::2], parameters[1::2]
    activations = [x, *(x.new_empty(*x.shape[:2], weight.shape[2]) for weight in weights)]
    for chunk in _split_runs(x, weights):
        for weight, bias, dtype, (layer_input, layer_output) in zip(
            weights, biases, dtypes, pairwise(activations), strict=True
        ):
            is_hidden = layer_output is not activations[-1]
            factors = layer_input[chunk], weight[chunk], bias[chunk]
            batched_matmul(*factors, relu=is_hidden, dtype=dtype, out=layer_output[chunk])
    return activations


class _MLPFunction(torch.autograd.Function):
    """An MLP as one autograd node, so that each ReLU is fused into a product in both passes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dtypes: Sequence[torch.dtype], *parameters: Tensor) -> Tensor:
        *inputs, output = _forward(x, parameters, dtypes)
        ctx.save_for_backward(*inputs, *parameters[::2])
        ctx.dtypes = dtypes
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        saved, needs_grad = ctx.saved_tensors, ctx.needs_input_grad
        layers = len(saved) // 2
        inputs, weights = saved[:layers], saved[layers:]
        input_grad = inputs[0].new_empty(inputs[0].shape) if needs_grad[0] else None
        layer_grads = [(torch.empty_like(w), w.new_empty(len(w), 1, w.shape[2])) for w in weights]
        for chunk in _split_runs(inputs[0], weights):
            grad = grads[0][chunk]
            for layer in reversed(range(layers)):
                x, weight = inputs[layer][chunk], weights[layer][chunk]
                dtype = ctx.dtypes[layer]
                if any(needs_grad[2:]):
                    weight_grad, bias_grad = layer_grads[layer]
                    torch.sum(grad, 1, keepdim=True, out=bias_grad[chunk])
                    batched_matmul(x.mT, grad, dtype=dtype, out=weight_grad[chunk])
                if layer:
                    grad = batched_matmul(grad, weight.mT, gate=x, dtype=dtype)
                elif input_grad is not None:
                    batched_matmul(grad, weight.mT, dtype=dtype, out=input_grad[chunk])
        return (
            input_grad,
            None,
            *(grad if any(needs_grad[2:]) else None for pair in layer_grads for grad in pair),
        )
