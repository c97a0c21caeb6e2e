"""Layer normalization (Ba et al., 2016), with separate parameters for each run."""

import torch
from torch import Tensor, nn

from replaykit.backend.fused_ops import apply_layer_norm


class LayerNorm(nn.Module):
    """`torch.nn.LayerNorm` for [runs, batch, features]."""

    def __init__(self, run_count: int, feature_count: int, epsilon: float = 1e-5) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.gain = nn.Parameter(torch.ones(run_count, 1, feature_count))
        self.bias = nn.Parameter(torch.zeros(run_count, 1, feature_count))

    def forward(self, x: Tensor) -> Tensor:
        return apply_layer_norm(x, self.gain, self.bias, self.epsilon)
