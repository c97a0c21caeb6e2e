"""Plan2Explore (Sekar et al., 2020): exploration driven by the disagreement of an ensemble."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from replaykit.agents.dreamer.actor_critic import METRIC_NAMES, ActorCritic
from replaykit.agents.dreamer.agent import Dreamer, DreamerAgent, DreamerResourceEstimator
from replaykit.agents.dreamer.layers import init_constant, init_truncated_normal
from replaykit.agents.dreamer.model_learner import UpdateOutput
from replaykit.agents.dreamer.rssm import LatentState
from replaykit.agents.dreamer.world_model import TimeMajorBatch, get_action_size
from replaykit.backend.graph_capture import call_on_host
from replaykit.backend.matmul import linear
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import Positive, Width, Widths
from replaykit.networks.optimizer import Adam, minimize_loss
from replaykit.training.agent import Agent
from replaykit.training.resources import ResourceEstimator

DISAGREEMENT_DECAY = 0.99


class Plan2Explore(Dreamer):
    """A separate actor-critic, whose only reward is the disagreement, collects the data."""

    members: Annotated[Width, Field(ge=2)] = 10
    member_hidden: Widths = (400, 400, 400, 400)
    ensemble_rate: Positive = 3e-4
    normalise_disagreement: bool = False
    """Divide the reward by its running mean, since return scaling never enlarges small returns."""
    learn_task: bool = True
    """Also train a task actor in imagination. Evaluations then use that actor."""

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return Plan2ExploreAgent(runs, seeds, device)

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return Plan2ExploreResourceEstimator(self)

    def has_task_actor(self) -> bool:
        return self.learn_task


class Plan2ExploreResourceEstimator(DreamerResourceEstimator[Plan2Explore]):
    size_settings = "size, members or member_hidden"

    def create_networks(self, rng: BatchedRNG) -> list[nn.Module]:
        task_networks = self.create_actor_critic_networks(rng) if self.settings.learn_task else []
        return [*super().create_networks(rng), *task_networks, Ensemble(rng, self.settings)]

    def count_states_per_update(self) -> int:
        return 2 * super().count_states_per_update()  # The ensemble about doubles the activations.


class Ensemble(nn.Module):
    """MLPs with ELU that each predict the next z from a state and the action taken in it."""

    def __init__(self, rng: BatchedRNG, settings: Plan2Explore) -> None:
        super().__init__()
        size, member_count = settings.size, settings.members
        input_size = size.state_size + get_action_size(settings.get_spaces())
        shapes = list(pairwise([input_size, *settings.member_hidden, size.stochastic_size]))
        self.weights = nn.ParameterList(
            init_truncated_normal(rng, sum(shape), member_count, *shape) for shape in shapes
        )
        self.biases = nn.ParameterList(
            init_constant(rng, 0, member_count, 1, output_size) for _, output_size in shapes
        )

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Predictions [runs, members, batch, z] for `features` and `action` [runs, batch, ...]."""
        stack_shape = self.weights[0].shape[:2]
        x = torch.cat([features, action], dim=2)[:, None].expand(*stack_shape, -1, -1).flatten(0, 1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = linear(functional.elu(x) if layer else x, weight.flatten(0, 1), bias.flatten(0, 1))
        return x.unflatten(0, stack_shape)


def compute_disagreement(predictions: Tensor) -> Tensor:
    """mean_z std_members of `predictions` [runs, members, batch, z], of shape [runs, batch]."""
    variance = (predictions - predictions.mean(1, keepdim=True)).square().mean(1)
    return (variance + 1e-12).sqrt().mean(2)  # The gradient of sqrt is infinite at 0.


class Plan2ExploreAgent(DreamerAgent[Plan2Explore]):
    """Acts with an explorer that maximizes the ensemble's disagreement."""

    capture = True

    def __init__(
        self, runs: Sequence[Plan2Explore], seeds: Sequence[Seed], device: torch.device
    ) -> None:
        super().__init__(runs, seeds, device)
        self.ensemble = Ensemble(self.make_rng("ensemble"), self.settings).to(device)
        self.ensemble_optimizer = Adam(
            self.ensemble.parameters(), self.settings.ensemble_rate, epsilon=1e-5, max_norm=100
        )
        self.disagreement_scale = torch.ones(len(runs), 1, device=device)
        """The disagreement's running mean if `normalise_disagreement`, else 1."""

    def list_metric_names(self) -> list[str]:
        explorer_names = [f"explorer_{name}" for name in METRIC_NAMES]
        return [*super().list_metric_names(), *explorer_names, "ensemble_loss", "disagreement"]

    def build_actor_critics(self) -> dict[str, ActorCritic]:
        explorer = ActorCritic(self, self.compute_intrinsic_reward, rng_prefix="exploring ")
        task_actor_critics = super().build_actor_critics() if self.settings.learn_task else {}
        return {"explorer_": explorer} | task_actor_critics

    def compute_intrinsic_reward(
        self, features: Tensor, action: Tensor, next_features: Tensor
    ) -> Tensor:
        """Scaled disagreement [runs, batch], for `features` and `action` [runs, batch, ...]."""
        return compute_disagreement(self.ensemble(features, action)) / self.disagreement_scale

    def train_behavior(
        self, replay_batch: TensorBatch, batch: TimeMajorBatch, states: LatentState
    ) -> UpdateOutput:
        batch_size = batch.first.shape[2]
        predictions = self.ensemble(states.features[:, :-batch_size], batch.action[:, batch_size:])
        squared_error = (predictions - states.z[:, None, batch_size:]).square().sum((1, 3))
        loss = (squared_error * ~batch.first[:, 1:].flatten(1)).mean(1)
        minimize_loss(self.ensemble_optimizer, loss.sum())

        disagreement = compute_disagreement(predictions.detach()).mean(1)
        if self.settings.normalise_disagreement:
            rate = call_on_host(self.device, self._get_averaging_rate)
            self.disagreement_scale.lerp_(disagreement[:, None], rate)
        output = super().train_behavior(replay_batch, batch, states)
        output.metrics.update(ensemble_loss=loss, disagreement=disagreement)
        return output

    def _get_averaging_rate(self) -> np.ndarray:
        return np.array([max(1 - DISAGREEMENT_DECAY, 1 / self.updates)], np.float32)
