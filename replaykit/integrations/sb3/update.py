"""The part of the weighted update that DQN, SAC and TD3 have in common."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from replaykit.integrations.sb3.buffer import Samples
from replaykit.integrations.sb3.model import ReplayMethodModel
from replaykit.integrations.sb3.queries import compute_q
from replaykit.replay.components import ReplayMethod


class WeightedUpdate(ReplayMethodModel):
    """Replaces `train`, which has no hook for weights or TD errors, unless replay is uniform."""

    @abstractmethod
    def _list_optimizers(self) -> list[torch.optim.Optimizer]:
        """The optimizers that follow the learning rate schedule."""

    @abstractmethod
    def _compute_item_losses(self, errors: Tensor) -> Tensor:
        """The unweighted loss of each of `errors` [batch, critics]."""

    @abstractmethod
    def _train_step(self, samples: Samples, batch_size: int, step_index: int) -> dict[str, Tensor]:
        """Apply update `step_index` of this `train` call. Returns the scalars to log."""

    def _run_updates(self, gradient_steps: int, batch_size: int) -> None:
        buffer = self.replay_buffer
        if buffer.method == ReplayMethod():
            super()._run_updates(gradient_steps, batch_size)
            return
        self.policy.set_training_mode(True)
        self._update_learning_rate(self._list_optimizers())
        metrics = defaultdict(list)
        for step_index in range(gradient_steps):
            self._n_updates += 1
            samples = buffer.sample(batch_size, self._vec_normalize_env)
            for name, value in self._train_step(samples, batch_size, step_index).items():
                metrics[name].append(value.item())
            buffer.replay.update(buffer.latest_batch, **buffer.reports)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in metrics.items():
            self.logger.record(f"train/{name}", sum(values) / len(values))

    def _compute_critic_loss(
        self, samples: Samples, next_value: Tensor, next_action: Tensor | None
    ) -> Tensor:
        """Σ_k mean(w_k loss(δ_k)), where δ_k = r + discount · `next_value` − Q_k(s, a).

        `next_value` is [batch, 1]. The fields that the method needs are added to the batch.
        """
        buffer = self.replay_buffer
        td_target = samples.rewards + samples.discounts * next_value
        errors = td_target - compute_q(self.policy, samples.observations, samples.actions)
        losses = self._compute_item_losses(errors)
        with torch.no_grad():
            reporters: dict[str, Callable[[], Any]] = {
                "critic_errors": lambda: errors,
                "td_error": lambda: errors.abs().amax(dim=1),
                "loss": lambda: losses.sum(dim=1),
                "next_action": lambda: next_action,
                "target_errors": lambda: (
                    td_target
                    - compute_q(self.policy, samples.observations, samples.actions, target=True)
                ),
            }
            buffer.reports = {
                name: reporters[name]().numpy(force=True)
                for name in reporters.keys() & buffer.replay.pack.needs
            }
        if buffer.method.weights:
            weights = buffer.replay.loss_weights(buffer.latest_batch, **buffer.reports)
            losses = losses * torch.as_tensor(weights.reshape(len(losses), -1), device=self.device)
        return losses.sum() / len(losses)


def minimize_loss(
    optimizer: torch.optim.Optimizer, loss: Tensor, max_grad_norm: float | None = None
) -> None:
    """Take one step of `optimizer`, computing gradients for its parameters only."""
    parameters = [
        parameter
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter.requires_grad
    ]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)
    if max_grad_norm is not None:
        torch.nn.utils.clip_grad_norm_(parameters, max_grad_norm)
    optimizer.step()
