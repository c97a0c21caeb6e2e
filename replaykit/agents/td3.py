"""Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018)."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from replaykit.agents.actor_critic import ActorCriticAgent, ActorCriticSettings, apply_actor
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import Seed
from replaykit.core.settings import Count, Natural, NonNegative
from replaykit.networks.optimizer import Adam, TargetNetwork, minimize_loss
from replaykit.training.agent import Agent


class TD3(ActorCriticSettings):
    """The defaults are those of the authors' current code. Noise is relative to actions in ±1."""

    warmup_steps: Natural = 25_000
    exploration_noise: NonNegative = 0.1
    """The standard deviation of the noise on training actions."""
    target_noise: NonNegative = 0.2
    """The standard deviation of the noise on the TD target's action."""
    target_noise_clip: NonNegative = 0.5
    policy_delay: Count = 2
    """Critic updates for each update of the actor and the target networks."""

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return TD3Agent(runs, seeds, device)


class TD3Agent(ActorCriticAgent[TD3]):
    """Each update trains the critics. Every `policy_delay`-th then trains the actor."""

    capture = True

    def __init__(self, runs: Sequence[TD3], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        self.actor_target = TargetNetwork(self.policy_network)
        self.actor_optimizer = Adam(self.policy_network.parameters(), self.settings.learning_rate)
        self.first_critics = self.critic_count * torch.arange(len(runs), device=device)[:, None]
        self.compute_action = self.wrap_tensor_function(self._compute_action)
        self.train_step = self.wrap_tensor_function(self._train_step)
        self.update_actor = self.wrap_tensor_function(self._update_actor)

    def reset_networks(self) -> None:
        super().reset_networks()
        self.actor_target.hard_update(online=self.policy_network)

    @torch.no_grad()
    def _compute_action(self, observation: Tensor) -> Tensor:
        return apply_actor(self.policy_network, observation).tanh()

    def select_action(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        action = self.compute_action(observation)
        if noise is None:
            return action
        return (action + self.settings.exploration_noise * noise).clip(-1, 1)

    def update(self) -> None:
        settings = self.settings
        batch = self.replay.sample(settings.batch_size)
        noise = self.update_rng.normal(batch.slots.shape[1], self.action_size)
        metrics, reports = self.train_step(batch, noise, self.sample_critic_subset())
        if self.updates % settings.policy_delay == 0:
            # A sampler may return more than batch_size rows. Only the critics train on the rest.
            self.update_actor(batch.observation[:, : settings.batch_size])
        self.record_update(batch, metrics, reports)

    def _train_step(
        self, batch: TensorBatch, noise: Tensor, subset: Tensor | None
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Update the critics, with a′ = clip(μ′(s′) + clip(σ · noise, ±c), ±1)."""
        sigma, limit = self.settings.target_noise, self.settings.target_noise_clip
        with torch.no_grad():
            next_action = apply_actor(self.actor_target.network, batch.next_observation).tanh()
            next_action = (next_action + (sigma * noise).clamp(-limit, limit)).clamp(-1, 1)
        return self.update_critics(batch, next_action, subset)

    def _update_actor(self, observation: Tensor) -> None:
        """Minimize −mean Q₁(s, μ(s)), without loss weights, and move every target network."""
        action = apply_actor(self.policy_network, observation).tanh()
        members = self.first_critics if self.subset_rng is None else None
        q = self.compute_q(self.critics, observation, action, members=members, frozen=True)
        minimize_loss(self.actor_optimizer, -q.mean(dim=(1, 2)).sum())
        self.target.soft_update(self.settings.target_rate, online=self.critics)
        self.actor_target.soft_update(self.settings.target_rate, online=self.policy_network)


AGENTS = {"td3": TD3()}
