"""The description of an agent's network, from which it is both built and sized."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from replaykit.core.code import Code
from replaykit.core.rng import BatchedRNG
from replaykit.networks.mlp import MLP, Activation, Init, count_parameters, init_fan_in_uniform
from replaykit.networks.torso import (
    Conv,
    DictTorso,
    Torso,
    count_convolution_weights,
    count_features,
    is_image,
)
from replaykit.replay.layout import Field
from replaykit.training.custom_module import CustomModule


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """One torso per run, followed by `head_count` heads."""

    observation: Field
    convolutions: Sequence[Conv]
    hidden: Sequence[int]
    output_size: int
    activation: Activation
    layer_norm: bool = False
    action_size: int = 0
    """The length of the action that a critic's head takes after the features."""
    head_count: int = 1
    init: Init = init_fan_in_uniform
    torso_factory: Code | None = None
    head_factory: Code | None = None
    """A user's modules, which replace the convolutions and the dense layers."""

    def get_custom_torso(self) -> CustomModule | None:
        if self.torso_factory is None:
            return None
        shape = self.get_field_shapes() if self.observation.is_dict else self.observation.shape
        return CustomModule(self.torso_factory, (shape,), shape)

    def get_custom_head(self) -> CustomModule | None:
        if self.head_factory is None:
            return None
        input_size, *_, output_size = self.get_layer_sizes()
        return CustomModule(
            self.head_factory, (input_size, output_size), (input_size,), output_size
        )

    def can_be_packed(self) -> bool:
        """False if runs would share a global generator, or if a pack would be no faster."""
        modules = filter(None, (self.get_custom_torso(), self.get_custom_head()))
        if any(module.get_properties().uses_global_rng for module in modules):
            return False
        return not (self.has_torso() and any(map(is_image, self.get_field_shapes().values())))

    def get_field_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each field of a Dict observation. Any other has one field, named ""."""
        dtype: Any = np.dtype(self.observation.dtype)
        return {name: dtype[name].shape for name in dtype.names or ()} or {
            "": self.observation.shape
        }

    def has_torso(self) -> bool:
        """False if the features are just the flattened observation."""
        return (
            self.observation.is_dict
            or self.torso_factory is not None
            or self.count_torso_parameters() > 0
        )

    def count_features(self) -> int:
        if torso := self.get_custom_torso():
            return torso.get_properties().output_size
        shapes = self.get_field_shapes().values()
        return sum(count_features(shape, self.convolutions) for shape in shapes)

    def get_layer_sizes(self) -> list[int]:
        """The sizes of one head's layers, input first."""
        return [self.count_features() + self.action_size, *self.hidden, self.output_size]

    def count_torso_parameters(self) -> int:
        if torso := self.get_custom_torso():
            return torso.get_properties().parameter_count
        shapes = self.get_field_shapes().values()
        return sum(count_convolution_weights(shape, self.convolutions) for shape in shapes)

    def count_head_parameters(self) -> int:
        if head := self.get_custom_head():
            return head.get_properties().parameter_count
        return count_parameters(self.get_layer_sizes()) + 2 * self.layer_norm * sum(self.hidden)

    def count_parameters(self) -> int:
        """One run's parameters, approximately."""
        return self.count_torso_parameters() + self.head_count * self.count_head_parameters()

    def build_torso(self, rng: BatchedRNG) -> nn.Module:
        if torso := self.get_custom_torso():
            return torso.build(rng)
        if self.observation.is_dict:
            return DictTorso(rng, self.get_field_shapes(), self.convolutions)
        return Torso(rng, self.observation.shape, self.convolutions)

    def build_head(self, rng: BatchedRNG, dtype: torch.dtype = torch.float32) -> nn.Module:
        """One head for each generator of `rng`. Hidden layers round their factors to `dtype`."""
        if head := self.get_custom_head():
            return head.build(rng)
        sizes = self.get_layer_sizes()
        return MLP(
            rng, sizes, self.init, dtype, activation=self.activation, layer_norm=self.layer_norm
        )
