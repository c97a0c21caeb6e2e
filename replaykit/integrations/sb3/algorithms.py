"""Each algorithm's update, which equals Stable-Baselines3's if all loss weights are 1."""

from collections.abc import Iterable
from typing import Any

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import polyak_update
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from replaykit.integrations.sb3.buffer import Samples
from replaykit.integrations.sb3.queries import compute_q, enter_inference_mode
from replaykit.integrations.sb3.update import WeightedUpdate, minimize_loss


class DQN(WeightedUpdate, sb3.DQN):
    """`stable_baselines3.DQN` with a `replay_method`: a method's name, or a `ReplayMethod`.

    v(s′) = max_a Q′(s′, a)
    L     = mean(w Huber(δ)), or mean(w δ² / 2) if the weights define the loss, as LAP's do
    """

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        # The same update with fewer Python calls, which dominate for DQN's small networks.
        for group in self.policy.optimizer.param_groups:
            if group.get("foreach", False) is None and not group.get("fused"):
                group["foreach"] = True
        return super()._setup_learn(*args, **kwargs)

    def _list_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.policy.optimizer]

    def _compute_item_losses(self, errors: Tensor) -> Tensor:
        if any(weight.defines_loss for weight in self.replay_buffer.method.weights):
            return 0.5 * errors.square()
        return smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none")

    def _train_step(self, samples: Samples, batch_size: int, step_index: int) -> dict[str, Tensor]:
        next_action = None
        with torch.no_grad():
            next_value = self.q_net_target(samples.next_observations).amax(dim=1, keepdim=True)
        if "next_action" in self.replay_buffer.replay.pack.needs:
            with enter_inference_mode(self.policy):
                next_action = self.q_net(samples.next_observations).argmax(dim=1)
        loss = self._compute_critic_loss(samples, next_value, next_action)
        minimize_loss(self.policy.optimizer, loss, self.max_grad_norm)
        return {"loss": loss}


class SAC(WeightedUpdate, sb3.SAC):
    """`stable_baselines3.SAC` with a `replay_method`: a method's name, or a `ReplayMethod`.

    v(s′) = min_k Q′_k(s′, a′) − α log π(a′ | s′),  a′ ~ π
    L_Q   = Σ_k mean(w_k δ_k² / 2)
    L_π   = mean(α log π(a | s) − min_k Q_k(s, a)),  a ~ π
    L_α   = log α · (entropy − target entropy)
    """

    def _list_optimizers(self) -> list[torch.optim.Optimizer]:
        optimizers = self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer
        return [optimizer for optimizer in optimizers if optimizer]

    def _compute_item_losses(self, errors: Tensor) -> Tensor:
        return 0.5 * errors.square()

    def _train_step(self, samples: Samples, batch_size: int, step_index: int) -> dict[str, Tensor]:
        if self.use_sde:
            self.actor.reset_noise()
        state = _select_first_rows(samples.observations, batch_size)
        action, log_prob = self.actor.action_log_prob(state)
        metrics = self._update_temperature(log_prob.detach())
        temperature = metrics["ent_coef"]

        with torch.no_grad():
            next_action, next_log_prob = self.actor.action_log_prob(samples.next_observations)
            next_q = compute_q(self.policy, samples.next_observations, next_action, target=True)
            next_value = (next_q.amin(dim=1) - temperature * next_log_prob)[:, None]
        critic_loss = self._compute_critic_loss(samples, next_value, next_action)
        minimize_loss(self.critic.optimizer, critic_loss)

        q = compute_q(self.policy, state, action).min(dim=1).values
        actor_loss = (temperature * log_prob - q).mean()
        minimize_loss(self.actor.optimizer, actor_loss)
        if step_index % self.target_update_interval == 0:
            statistics = self.batch_norm_stats, self.batch_norm_stats_target
            _update_target(self.critic, self.critic_target, self.tau, *statistics)
        return metrics | {"actor_loss": actor_loss, "critic_loss": critic_loss}

    def _update_temperature(self, log_prob: Tensor) -> dict[str, Tensor]:
        """Returns α from before the update as `ent_coef`, and L_α if α is learned."""
        if self.log_ent_coef is None or self.ent_coef_optimizer is None:
            return {"ent_coef": self.ent_coef_tensor}
        temperature = self.log_ent_coef.detach().exp()
        loss = (self.log_ent_coef * (-log_prob - float(self.target_entropy))).mean()
        minimize_loss(self.ent_coef_optimizer, loss)
        return {"ent_coef": temperature, "ent_coef_loss": loss}


class TD3(WeightedUpdate, sb3.TD3):
    """`stable_baselines3.TD3` with a `replay_method`: a method's name, or a `ReplayMethod`.

    v(s′) = min_k Q′_k(s′, a′),  a′ = clip(π′(s′) + clip(ε, ±c), ±1),  ε ~ N(0, σ²)
    L_Q   = Σ_k mean(w_k δ_k²)
    L_π   = −mean(Q_1(s, π(s))), once in `policy_delay` updates, as are the target updates
    """

    def _list_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.actor.optimizer, self.critic.optimizer]

    def _compute_item_losses(self, errors: Tensor) -> Tensor:
        return errors.square()

    def _train_step(self, samples: Samples, batch_size: int, step_index: int) -> dict[str, Tensor]:
        with torch.no_grad():
            next_action = self.actor_target(samples.next_observations)
            noise = torch.empty_like(next_action).normal_(0, self.target_policy_noise)
            next_action += noise.clip(-self.target_noise_clip, self.target_noise_clip)
            next_action.clip_(-1, 1)
            next_q = compute_q(self.policy, samples.next_observations, next_action, target=True)
        critic_loss = self._compute_critic_loss(samples, next_q.amin(1, keepdim=True), next_action)
        minimize_loss(self.critic.optimizer, critic_loss)
        if self._n_updates % self.policy_delay:
            return {"critic_loss": critic_loss}

        state = _select_first_rows(samples.observations, batch_size)
        actor_loss = -self.critic.q1_forward(state, self.actor(state)).mean()  # type: ignore[arg-type]
        minimize_loss(self.actor.optimizer, actor_loss)
        statistics = self.critic_batch_norm_stats, self.critic_batch_norm_stats_target
        _update_target(self.critic, self.critic_target, self.tau, *statistics)
        statistics = self.actor_batch_norm_stats, self.actor_batch_norm_stats_target
        _update_target(self.actor, self.actor_target, self.tau, *statistics)
        return {"actor_loss": actor_loss, "critic_loss": critic_loss}


def _select_first_rows(observation: PyTorchObs, row_count: int) -> PyTorchObs:
    """The actor's part of a batch. Only the critics train on the rest of an enlarged batch."""
    if isinstance(observation, dict):
        return {key: tensor[:row_count] for key, tensor in observation.items()}
    return observation[:row_count]


def _update_target(
    online: nn.Module,
    target: nn.Module,
    tau: float,
    online_statistics: Iterable[Tensor],
    target_statistics: Iterable[Tensor],
) -> None:
    """Move `target`'s parameters by the fraction `tau`, and copy batch normalization statistics."""
    polyak_update(online.parameters(), target.parameters(), tau)
    polyak_update(online_statistics, target_statistics, 1.0)
