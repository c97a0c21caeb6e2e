"""Weights that favor items with accurate bootstrap targets: DisCor, ReMERN, ReMERT and RAER†."""

from collections.abc import Set
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from replaykit.backend.graph_capture import CapturedFunction
from replaykit.core.rng import BatchedRNG
from replaykit.core.settings import Fraction, Positive, Width, Widths
from replaykit.errors import UsageError
from replaykit.methods.learnt import LearntWeight, compute_mean_one_softmax
from replaykit.methods.on_policiness import LFIW, RAER
from replaykit.networks.mlp import init_xavier_uniform
from replaykit.networks.optimizer import Adam, TargetNetwork, minimize_loss
from replaykit.replay.batch import Batch, Need
from replaykit.replay.components import LossWeight, ReplayMethod
from replaykit.replay.scaling import PerMillionSteps, ScalableCount
from replaykit.replay.view import ReplayView


class DisCor(LearntWeight):
    """Distribution correction (Kumar et al., 2020). Δ(s, a) estimates a critic's cumulative error.

        w = B · softmax(−discount · Δ′(s′, a′) / t)
        Δ(s, a) regresses on |δ| + discount · Δ′(s′, a′)

    The target network Δ′ and the temperature t are moving averages, at `rate`, of Δ and its mean.
    """

    needs: ClassVar[Set[Need]] = {"critic_errors", "next_action"}
    scalar_fields = LearntWeight.scalar_fields | {"rate", "initial_temperature"}
    capture = True

    hidden: Widths = (256, 256, 256)
    rate: Fraction = 0.005
    initial_temperature: Positive = 10.0
    critics: Width | None = None
    """The number of critics, for a `ReplayBuffer`. By default, the learner's."""

    def start(self, replay: ReplayView) -> None:
        critic_count = self.critics or replay.learner.critic_count
        seeds = [
            seed
            for generator in replay.random.generators
            for seed in generator.integers(2**62, size=critic_count)
        ]
        rng = BatchedRNG(seeds, "error networks")
        network = self.build_network(replay, rng, init_xavier_uniform)
        self.target = TargetNetwork(network)
        self.optimizer = Adam(network.parameters(), self.learning_rate)
        self.temperature = np.full((len(replay.runs), critic_count, 1), self.initial_temperature)
        self.train_step = CapturedFunction(self._train_step, self.device, owner=self)

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        errors = np.abs(batch.critic_errors.mT, dtype=np.float32)  # [runs, critics, batch]
        if (critic_count := errors.shape[1]) != self.temperature.shape[1]:
            raise UsageError(
                f"critic_errors has {critic_count} critics, but DisCor expects "
                f"{self.temperature.shape[1]}: use DisCor(critics={critic_count})"
            )
        inputs = batch.observation, batch.action, batch.next_observation, batch.next_action
        target_error, estimate = self.train_step(errors, batch.discount, *inputs)
        weights = compute_mean_one_softmax(-target_error / self.temperature)
        self.temperature += self.rate * (estimate.mean(axis=2, keepdims=True) - self.temperature)
        return weights.mT

    def metrics(self, replay: ReplayView) -> dict[str, Any]:
        return {"discor_temperature": self.temperature.mean(axis=(1, 2))}

    def _train_step(
        self,
        errors: Tensor,
        discount: Tensor,
        observation: Tensor,
        action: Tensor,
        next_observation: Tensor,
        next_action: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """One gradient step. Returns discount · Δ′(s′, a′) and Δ(s, a) from before the step."""
        _, critic_count, batch_size = errors.shape
        inputs, next_inputs = (
            self.encode_inputs(*pair)[:, None].expand(-1, critic_count, -1, -1).flatten(0, 1)
            for pair in ((observation, action), (next_observation, next_action))
        )
        with torch.no_grad():
            target_error = discount[:, None] * self.target.network(next_inputs).view(errors.shape)
        estimate = self.network(inputs).view(errors.shape)
        loss = (estimate - (errors + target_error)).square().sum() / batch_size
        minimize_loss(self.optimizer, loss)
        self.target.soft_update(self.rate, online=self.network)
        return target_error, estimate


class Temporal(LossWeight):
    """ReMERT's weight (Liu et al., 2021): targets are most accurate near an episode's end.

    With h the number of later stored steps in the episode, and x = 1 − h / max h:

        exponential   exp(decay^h)
        linear        3x − 0.3, clipped to [0.6, 1.5]
        adaptive      the same, with bounds that narrow from [0.4, 1.6] to [0.8, 1.2]

    Each is scaled to mean 1.
    """

    needs: ClassVar[Set[Need]] = {"transitions"}
    reads_episodes = True
    stacked = True

    form: Literal["exponential", "linear", "adaptive"] = "exponential"
    decay: Fraction = 0.996
    narrowing_updates: ScalableCount = PerMillionSteps(1_000_000)

    def scale_to_run(self, total_steps: int, item_count: int) -> Self:
        # The other forms ignore `narrowing_updates`, so their run ids must not depend on it.
        return super().scale_to_run(total_steps if self.form == "adaptive" else 0, item_count)

    def start(self, replay: ReplayView) -> None:
        self.update_count = 0

    def weights(self, replay: ReplayView, batch: Batch) -> np.ndarray:
        remaining_steps = (replay.episode_bounds(batch.ids)[1] - batch.ids) // replay.envs
        if self.form == "exponential":
            weights = np.exp(self.decay**remaining_steps)
        else:
            x = 1 - remaining_steps / np.maximum(remaining_steps.max(axis=1, keepdims=True), 1)
            margin = 0.4 * min(self.update_count / self.narrowing_updates, 1)
            bounds = (0.6, 1.5) if self.form == "linear" else (0.4 + margin, 1.6 - margin)
            weights = (3 * x - 0.3).clip(*bounds)
        self.update_count += 1
        return weights / weights.mean(axis=1, keepdims=True)


METHODS = {
    "discor": ReplayMethod(weights=(DisCor(),)),
    "remern": ReplayMethod(weights=(LFIW(), DisCor())),
    "remert": ReplayMethod(weights=(LFIW(), Temporal())),
    "remert-linear": ReplayMethod(weights=(LFIW(), Temporal(form="linear"))),
    "remert-adaptive": ReplayMethod(weights=(LFIW(), Temporal(form="adaptive"))),
    "raer-dagger": ReplayMethod(weights=(RAER(), Temporal())),
}
