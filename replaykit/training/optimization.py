"""The optimizer that an agent's settings describe."""

from typing import Protocol

from torch import nn

from replaykit.networks.optimizer import Adam, Optimizer


class AdamSettings(Protocol):
    """The settings that `create_optimizer` reads."""

    learning_rate: float
    adam_epsilon: float
    max_grad_norm: float | None


def create_optimizer(network: nn.Module, settings: AdamSettings) -> Optimizer:
    """Adam for the parameters of `network`, with gradients clipped per run."""
    return Adam(
        network.parameters(),
        settings.learning_rate,
        epsilon=settings.adam_epsilon,
        max_norm=settings.max_grad_norm,
    )
