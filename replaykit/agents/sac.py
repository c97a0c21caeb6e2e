"""Soft actor-critic with twin critics and a learned temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import hardtanh

from replaykit.agents.actor_critic import ActorCriticAgent, ActorCriticSettings, apply_actor
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import Seed
from replaykit.core.settings import Natural, Positive
from replaykit.networks.mlp import init_xavier_uniform
from replaykit.networks.optimizer import Adam, minimize_loss
from replaykit.training.agent import Agent
from replaykit.training.architecture import Architecture

LOG_STD_RANGE = (-20.0, 2.0)


class SAC(ActorCriticSettings):
    """A tanh-squashed Gaussian policy. `learning_rate` also applies to log α."""

    warmup_steps: Natural = 10_000
    initial_temperature: Positive = 1.0
    target_entropy: float | None = None
    """Minus the number of action dimensions by default."""

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return SACAgent(runs, seeds, device)

    def get_architectures(self) -> tuple[Architecture, Architecture]:
        """The actor outputs μ and then log σ."""
        actor, critics = super().get_architectures()
        actor = replace(actor, output_size=2 * actor.output_size, init=init_xavier_uniform)
        return actor, replace(critics, init=init_xavier_uniform)


def sample_squashed_gaussian(actor_output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [..., A] and their log-probabilities [...].

    `actor_output` [..., 2A] is (μ, log σ), and `noise` [..., A] is ε ~ N(0, 1).

        a     = tanh(μ + σ ε)
        log π = Σ log N(ε) − log σ − log(1 − a² + 10⁻⁶)
    """
    # Elementwise kernels are slow on the short, strided rows of a view.
    mean, log_std = map(Tensor.contiguous, actor_output.chunk(2, dim=-1))
    log_std = hardtanh(log_std, *LOG_STD_RANGE)  # A clamp whose gradient is one kernel, not four.
    action = mean.addcmul(log_std.exp(), noise).tanh()
    log_normal = -0.5 * (noise.square() + math.log(2 * math.pi))
    return action, (log_normal - log_std - (1 - action * action + 1e-6).log()).sum(dim=-1)


class SACAgent(ActorCriticAgent[SAC]):
    """Each update trains the actor and temperature, then the critics, then moves their targets."""

    capture = True
    metric_names = ("q", "abs_td_error", "entropy")

    def __init__(self, runs: Sequence[SAC], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        settings = self.settings
        self.log_temperature = torch.full(
            (len(runs), 1), math.log(settings.initial_temperature), device=device
        ).requires_grad_()
        self.actor_optimizer = Adam(
            [*self.policy_network.parameters(), self.log_temperature], settings.learning_rate
        )
        self.target_entropy = (
            -self.action_size if settings.target_entropy is None else settings.target_entropy
        )
        self.compute_gaussian = self.wrap_tensor_function(self._compute_gaussian)
        self.train_step = self.wrap_tensor_function(self._train_step)

    def reset_networks(self) -> None:
        super().reset_networks()
        self.log_temperature.detach().fill_(math.log(self.settings.initial_temperature))

    @torch.no_grad()
    def _compute_gaussian(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation [runs, envs, A] of the action before tanh."""
        mean, log_std = apply_actor(self.policy_network, observation).chunk(2, dim=2)
        return mean, log_std.clamp(*LOG_STD_RANGE).exp()

    def select_action(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        mean, std = self.compute_gaussian(observation)
        return np.tanh(mean if noise is None else mean + std * noise)

    def update(self) -> None:
        batch_size = self.settings.batch_size
        batch = self.replay.sample(batch_size)
        # A sampler may return more than batch_size rows. Only the critics train on the rest.
        noise = self.update_rng.normal(batch_size, self.action_size)
        next_noise = self.update_rng.normal(batch.slots.shape[1], self.action_size)
        subset = self.sample_critic_subset()
        self.record_update(batch, *self.train_step(batch, noise, next_noise, subset))

    def _train_step(
        self, batch: TensorBatch, noise: Tensor, next_noise: Tensor, subset: Tensor | None
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Update every network. The critics' target has a′ ~ π and the penalty α log π(a′ | s′)."""
        entropy = self.update_actor(batch.observation[:, : noise.shape[1]], noise)
        with torch.no_grad():
            actor_output = apply_actor(self.policy_network, batch.next_observation)
            next_action, log_prob = sample_squashed_gaussian(actor_output, next_noise)
            penalty = self.log_temperature.exp() * log_prob
        metrics, reports = self.update_critics(batch, next_action, subset, penalty)
        self.target.soft_update(self.settings.target_rate, online=self.critics)
        return metrics | {"entropy": entropy}, reports

    def update_actor(self, observation: Tensor, noise: Tensor) -> Tensor:
        """Update the actor and the temperature, without loss weights. Returns the entropy [runs].

        L_π = mean(α log π(a | s) − min_k Q_k(s, a)),  a ~ π
        L_α = log α · (entropy − target entropy)
        """
        actor_output = apply_actor(self.policy_network, observation)
        action, log_prob = sample_squashed_gaussian(actor_output, noise)
        q = self.compute_q(self.critics, observation, action, frozen=True)
        q = q.min(dim=1).values if self.subset_rng is None else q.mean(dim=1)
        actor_loss = (self.log_temperature.detach().exp() * log_prob - q).mean(dim=1, keepdim=True)
        entropy = -log_prob.detach().mean(dim=1, keepdim=True)
        temperature_loss = self.log_temperature * (entropy - self.target_entropy)
        minimize_loss(self.actor_optimizer, (actor_loss + temperature_loss).sum())
        return entropy[:, 0]

    def pop_metrics(self, run: int) -> dict[str, float]:
        temperature = float(self.log_temperature.detach()[run].exp())
        return super().pop_metrics(run) | {"temperature": temperature}


AGENTS = {
    "sac": SAC(),
    # The code released with RAER doubles the batch whenever ReMERT's temporal weight is on.
    "sac-doubled-batch": SAC(batch_size=512),
}
