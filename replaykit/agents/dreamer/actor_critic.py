"""An actor and a critic that are trained on imagined trajectories."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from replaykit.agents.dreamer.actors import create_actor
from replaykit.agents.dreamer.distributions import compute_two_hot_loss, compute_two_hot_mean
from replaykit.agents.dreamer.layers import create_head
from replaykit.agents.dreamer.rssm import LatentState
from replaykit.agents.dreamer.sizes import Size
from replaykit.agents.dreamer.world_model import TimeMajorBatch, WorldModel
from replaykit.backend.graph_capture import call_on_host
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG
from replaykit.networks.optimizer import (
    Adam,
    Optimizer,
    TargetNetwork,
    apply_gradients,
    list_parameters,
    minimize_loss,
)
from replaykit.training.agent import Agent

type RewardFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(features, action, next features), each [runs, batch, ...] -> reward [runs, batch]."""

SLOW_CRITIC_RATE = 0.02
PERCENTILE_DECAY = 0.99
METRIC_NAMES = ("actor_loss", "critic_loss", "entropy")


class ActorCriticSettings(Protocol):
    """The settings that `ActorCritic` reads."""

    size: Size
    horizon: int
    return_lambda: float
    entropy_scale: float
    actor_critic_rate: float


def compute_lambda_returns(
    reward: Tensor, discount: Tensor, value: Tensor, return_lambda: float
) -> Tensor:
    """R_t = r_{t+1} + d_{t+1} ((1 − λ) V_{t+1} + λ R_{t+1}), from R_H = V_H.

    All are [runs, H, batch]: the inputs for t = 1 to H, and the result for t = 0 to H − 1.
    """
    offsets = torch.addcmul(reward, discount, value, value=1 - return_lambda)
    factors = return_lambda * discount
    returns = [value[:, -1]]
    for offset, factor in zip(offsets.unbind(1)[::-1], factors.unbind(1)[::-1], strict=True):
        returns.append(torch.addcmul(offset, factor, returns[-1]))
    return torch.stack(returns[:0:-1], dim=1)


class ReturnScale(Stateful):
    """S = max(1, Per(R, 95) − Per(R, 5)), with each percentile an exponential moving average."""

    def __init__(self, run_count: int, device: torch.device) -> None:
        self.percentiles = torch.zeros(2, run_count, device=device)

    def __call__(self, returns: Tensor) -> Tensor:
        """Update the averages with `returns` [runs, ...], and return S [runs, 1, 1]."""
        ordered = returns.detach().flatten(1).sort().values
        for average, quantile in zip(self.percentiles, (0.05, 0.95), strict=True):
            # torch.quantile reads its argument to validate it, which capture forbids.
            rank = quantile * (ordered.shape[1] - 1)
            percentile = ordered[:, math.floor(rank)].lerp(ordered[:, math.ceil(rank)], rank % 1)
            average.lerp_(percentile, 1 - PERCENTILE_DECAY)
        return (self.percentiles[1] - self.percentiles[0]).clamp(min=1).view(-1, 1, 1)


class ActorCritic(Stateful):
    """Maximizes `compute_reward` for `agent`. `rng_prefix` separates the RNGs of two instances."""

    checkpoint_exclude = ("compute_reward",)

    def __init__(
        self, agent: Agent[Any], compute_reward: RewardFunction, rng_prefix: str = ""
    ) -> None:
        self.settings: ActorCriticSettings = agent.settings
        self.compute_reward = compute_reward
        size, device = self.settings.size, agent.device
        actor_rng, critic_rng, self.imagination_rng, self.td_error_rng = (
            agent.make_rng(rng_prefix + purpose)
            for purpose in ("actor", "critic", "imagination", "TD errors")
        )
        self.actor = create_actor(actor_rng, agent.spaces, size).to(device)
        self.critic = create_head(critic_rng, size, size.bins, zero_init=True).to(device)
        self.slow_critic = TargetNetwork(self.critic)
        self.optimizers: list[Optimizer] = [
            Adam(network.parameters(), self.settings.actor_critic_rate, epsilon=1e-5, max_norm=100)
            for network in (self.actor, self.critic)
        ]
        self.gamma = torch.tensor([run.gamma for run in agent.runs], device=device).view(-1, 1, 1)
        self.return_scale = ReturnScale(len(agent.runs), device)

    def imagine_trajectory(
        self, model: WorldModel, state: LatentState, horizon: int, rng: BatchedRNG
    ) -> tuple[Tensor, Tensor]:
        """The time-major features of `horizon` + 1 states from `state`, and the actions between."""
        batch_size = state.h.shape[1]
        sample_count = horizon * batch_size
        action_noise = call_on_host(
            model.device, lambda: self.actor.sample_noise(rng, sample_count)
        )
        state_noise = model.sample_noise_tensor(rng, sample_count)
        features, actions = [state.features], []
        for action_noise_t, state_noise_t in zip(
            action_noise.split(batch_size, 1), state_noise.split(batch_size, 1), strict=True
        ):
            actions.append(self.actor.sample_action(features[-1], action_noise_t))
            state = model.rssm.imagine_step(state, actions[-1], state_noise_t)
            features.append(state.features)
        return torch.cat(features, dim=1), torch.cat(actions, dim=1)

    def compute_losses(
        self, model: WorldModel, start: LatentState, start_continues: Tensor
    ) -> dict[str, Tensor]:
        """The losses and mean entropy [runs] of trajectories imagined from the detached `start`.

        L_actor  = −mean(w_t (objective((R_t − V_t) / S) + η entropy_t))
        L_critic = −mean(w_t (ln p(R_t) + ln p(slow V_t)))

        w_t is the product of the discounts up to t, and 0 where `start_continues` is 0.
        """
        settings, batch_size = self.settings, start_continues.shape[1]

        def unflatten_time(values: Tensor) -> Tensor:
            return values.unflatten(1, (-1, batch_size))

        with torch.set_grad_enabled(self.actor.uses_dynamics_gradients):
            trajectory, action = self.imagine_trajectory(
                model, start, settings.horizon, self.imagination_rng
            )
            features, next_features = trajectory[:, :-batch_size], trajectory[:, batch_size:]
            reward = unflatten_time(self.compute_reward(features, action, next_features))
        next_continues = model.predict_continues(next_features)
        continues = unflatten_time(torch.cat([start_continues, next_continues], dim=1))
        discount = self.gamma * continues
        weight = torch.cat([continues[:, :1], discount[:, 1:-1]], dim=1).cumprod(1).flatten(1)

        logits = self.critic(trajectory)
        with torch.set_grad_enabled(self.actor.uses_dynamics_gradients):
            value = unflatten_time(compute_two_hot_mean(logits))
            returns = compute_lambda_returns(
                reward, discount[:, 1:], value[:, 1:], settings.return_lambda
            )
            advantage = ((returns - value[:, :-1]) / self.return_scale(returns)).flatten(1)
        with torch.no_grad():
            slow_value = compute_two_hot_mean(self.slow_critic.network(features))
        objective, entropy = self.actor.compute_objective(features, action, advantage)
        critic_loss = compute_two_hot_loss(logits[:, :-batch_size], returns.flatten(1), slow_value)
        return {
            "actor_loss": -(weight * (objective + settings.entropy_scale * entropy)).mean(1),
            "critic_loss": (weight * critic_loss).mean(1),
            "entropy": entropy.mean(1),
        }

    def train_step(
        self, model: WorldModel, start: LatentState, start_continues: Tensor
    ) -> dict[str, Tensor]:
        """Update the actor and the critic, each on its loss only, and return the losses."""
        losses = self.compute_losses(model, start, start_continues)
        actor_optimizer, critic_optimizer = self.optimizers
        # Both losses use the critic's forward pass, so both gradients precede either step.
        actor_gradients = torch.autograd.grad(
            losses["actor_loss"].sum(), list_parameters(actor_optimizer), retain_graph=True
        )
        minimize_loss(critic_optimizer, losses["critic_loss"].sum())
        apply_gradients(actor_optimizer, actor_gradients)
        self.slow_critic.soft_update(SLOW_CRITIC_RATE, online=self.critic)
        return losses

    @torch.no_grad()
    def compute_td_errors(
        self, model: WorldModel, batch: TimeMajorBatch, states: LatentState
    ) -> Tensor:
        """δ = r̂ + γ · continues · V(s′) − V(s) along the posterior `states`, assigned to s′.

        r̂ is the reward of one step imagined from s. The result is [runs, time × batch], with 0 at
        the first step of each window.
        """
        trajectory, action = self.imagine_trajectory(model, states, 1, self.td_error_rng)
        features, imagined_features = trajectory.chunk(2, dim=1)
        reward, value, continues = (
            tensor.view_as(batch.first)
            for tensor in (
                self.compute_reward(features, action, imagined_features),
                compute_two_hot_mean(self.critic(features)),
                batch.continues,
            )
        )
        td_error = reward[:, :-1] + self.gamma * continues[:, 1:] * value[:, 1:] - value[:, :-1]
        return torch.cat([torch.zeros_like(td_error[:, :1]), td_error], dim=1).flatten(1)
