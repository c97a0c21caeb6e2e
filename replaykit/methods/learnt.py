"""The base class of loss weights that train their own network."""

import math
from collections.abc import Set
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from replaykit.backend.graph_capture import Capturable
from replaykit.backend.matmul import resolve_matmul_dtype
from replaykit.backend.tensors import one_hot
from replaykit.core.rng import BatchedRNG
from replaykit.core.settings import Positive, Widths
from replaykit.errors import UsageError
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.mlp import MLP, Init
from replaykit.replay.components import LossWeight
from replaykit.replay.layout import Layout, to_dict
from replaykit.replay.view import ReplayView


class LearntWeight(Capturable, LossWeight):
    """A loss weight with a network from (observation, action) to a scalar, on the learner's device.

    A subclass calls `build_network` in `start`, and passes `owner=self` to `CapturedFunction`.
    """

    stacked = True
    checkpoint_exclude = (*LossWeight.checkpoint_exclude, "device")
    scalar_fields: ClassVar[Set[str]] = {"learning_rate"}

    hidden: Widths
    learning_rate: Positive = 3e-4

    def check(self, layout: Layout, envs: int) -> None:
        if len(shape := max(_list_observation_shapes(layout), key=len)) > 2:
            raise UsageError(
                f"{type(self).__name__} needs vector observations, not images of shape {shape}"
            )

    def build_network(self, replay: ReplayView, rng: BatchedRNG, init: Init) -> MLP:
        """Create `self.network`, with one member per generator of `rng`, initialized by `init`."""
        layout, learner = replay.layout, replay.learner
        if learner.action_count is None and np.dtype(layout.action.dtype).kind != "f":
            raise UsageError(
                f"{type(self).__name__} needs actions as floats in a ReplayBuffer, not "
                f"{np.dtype(layout.action.dtype)}: store discrete actions one-hot"
            )
        self.action_count = learner.action_count
        self.device = torch.device(learner.device)
        action_size = self.action_count or math.prod(layout.action.shape)
        state_size = sum(map(math.prod, _list_observation_shapes(layout)))
        sizes = [state_size + action_size, *self.hidden, 1]
        dtype = resolve_matmul_dtype(learner.precision, self.device)
        self.network = MLP(rng, sizes, init, dtype).to(self.device)
        return self.network

    def encode_inputs(self, observation: Tensor, action: Tensor) -> Tensor:
        """The network's float32 input [runs, batch, features], with discrete actions one-hot."""
        if self.action_count:
            action = one_hot(action, self.action_count)
        shape = (*action.shape[:2], -1)
        fields = [
            normalize_observation(x.reshape(shape)).float() for x in _list_fields(observation)
        ]
        return torch.cat([*fields, action.view(shape).float()], dim=2)


def _list_fields(value: Any) -> list[Any]:
    """The arrays or tensors of `value`, which is one of them or a nested dict of them."""
    if isinstance(value, dict):
        return [field for item in value.values() for field in _list_fields(item)]
    return [value]


def _list_observation_shapes(layout: Layout) -> list[tuple[int, ...]]:
    """The shape of an observation, or of each field of a Dict."""
    if not layout.observation.is_dict:
        return [layout.observation.shape]
    return [field.shape for field in _list_fields(to_dict(np.zeros(*layout.observation)))]


def compute_mean_one_softmax(logits: np.ndarray) -> np.ndarray:
    """exp(`logits`), scaled to mean 1 along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.mean(axis=-1, keepdims=True)
