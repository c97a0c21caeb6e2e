"""Rainbow (Hessel et al., 2018), and its data-efficient variant (van Hasselt et al., 2019)."""

from collections.abc import Sequence, Set
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from replaykit.agents.dqn import DQN, DQNAgent, DQNResourceEstimator
from replaykit.agents.q_learning import QUERIES, TargetRule
from replaykit.backend.graph_capture import call_on_host
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import (
    BatchSize,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Width,
    Widths,
)
from replaykit.envs.atari import Atari
from replaykit.envs.make import Env
from replaykit.errors import UsageError
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.mlp import ACTIVATIONS, count_parameters
from replaykit.networks.noisy import NoisyLinear, apply_noise, sample_noise_factors
from replaykit.networks.normalization import LayerNorm
from replaykit.networks.torso import NATURE_CONVOLUTIONS, Conv
from replaykit.replay.batch import Need
from replaykit.replay.components import ReplayMethod
from replaykit.replay.prioritised import Importance, Proportional
from replaykit.training.agent import Agent
from replaykit.training.hyperparameters import NamedMethod
from replaykit.training.resources import ResourceEstimator
from replaykit.training.settings import AgentSettings


class Rainbow(DQN):
    """Distributional, dueling, noisy, double, n-step and prioritized Q-learning.

    The defaults are those of data-efficient Rainbow. An item's `td_error` is its cross-entropy.
    """

    atoms: Annotated[Width, Field(ge=2)] = 51
    value_limit: Positive = 10.0
    """The atoms are evenly spaced within ±value_limit. Returns beyond it are clipped."""
    noise_scale: NonNegative = 0.1
    """σ₀ of the noisy layers."""
    life_loss_terminal: bool = True
    """In an Atari game, treat a lost life as terminal. Scores still cover complete games."""

    env: str = "replaykit/Pong-pixels-v0"
    warmup_steps: Natural = 1_600
    n_step: BatchSize = 20
    reward_clip: Positive | None = 1.0
    replay: NamedMethod = ReplayMethod(
        sampler=Proportional(alpha=0.5, stratified=True),
        weights=(Importance(beta=0.4, final_beta=1.0),),
    )
    convolutions: tuple[Conv, ...] = (Conv(32, 5, 5), Conv(64, 5, 5))
    hidden: Widths = (256,)
    """The hidden layers of both the value stream and the advantage stream."""
    target: TargetRule = "double"
    target_period: Count = 2_000
    learning_rate: Positive = 1e-4
    adam_epsilon: Positive = 1.5e-4
    max_grad_norm: Positive | None = 10.0
    epsilon: Fraction = 0.0
    epsilon_steps: Natural = 0
    eval_epsilon: Fraction = 0.001

    supplies: ClassVar[Set[Need]] = {"td_error", "transitions", *QUERIES}

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return RainbowAgent(runs, seeds, device)

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return RainbowResourceEstimator(self)

    def check(self, device: str) -> None:
        if self.network:
            raise UsageError(
                f"network={self.network!r} cannot replace Rainbow's noisy dueling layers: pass a "
                "module as torso, or use DQN"
            )
        super().check(device)

    def make_env(self, *, evaluation: bool = False) -> Env:
        env = super().make_env(evaluation=evaluation)
        if isinstance(env.unwrapped, Atari) and "life_loss_terminal" not in self.env_options:
            env.unwrapped.life_loss_terminal = self.life_loss_terminal
        return env

    def get_stream_sizes(self) -> list[list[int]]:
        """The layer sizes of the value stream and of the advantage stream."""
        *common_sizes, action_count = self.get_layer_sizes()
        return [[*common_sizes, self.atoms], [*common_sizes, action_count * self.atoms]]


class RainbowResourceEstimator(DQNResourceEstimator[Rainbow]):
    size_settings = "hidden, atoms or convolutions"

    def count_parameters(self) -> int:
        """Each stream has a μ and a σ for each weight, and may have a gain and bias per unit."""
        settings = self.settings
        noisy_count = 2 * sum(map(count_parameters, settings.get_stream_sizes()))
        norm_count = 4 * settings.layer_norm * sum(settings.hidden)
        return settings.get_architecture().count_torso_parameters() + noisy_count + norm_count


def project_distribution(
    reward: Tensor, discount: Tensor, probabilities: Tensor, support: Tensor
) -> Tensor:
    """The distribution of reward + discount · Z, projected on `support` (Bellemare et al., 2017).

    Each shifted atom is clipped to the support, and its mass is split linearly between the two
    nearest atoms. `reward` and `discount` are [...]; Z's `probabilities` and the result are
    [..., atoms].
    """
    max_index = len(support) - 1
    shifted = reward[..., None].addcmul(discount[..., None], support)
    position = (shifted - support[0]) * (max_index / (support[-1] - support[0]))
    position.clamp_(0, max_index)
    # The upper index is always lower + 1. With ceil, mass exactly on an atom would be lost.
    lower_index = position.long().clamp_(0, max_index - 1)
    upper_mass = probabilities * (position - lower_index)
    projected = torch.zeros_like(probabilities)
    projected.scatter_add_(-1, lower_index, probabilities - upper_mass)
    return projected.scatter_add_(-1, lower_index + 1, upper_mass)


class RainbowNetwork(nn.Module):
    """Dueling heads of noisy layers, over the atoms `support` of the return distribution."""

    support: Tensor

    def __init__(self, settings: Rainbow, rng: BatchedRNG) -> None:
        super().__init__()
        self.torso = settings.get_architecture().build_torso(rng)
        self.value, self.advantage = nn.Sequential(), nn.Sequential()
        for stream, sizes in zip(
            (self.value, self.advantage), settings.get_stream_sizes(), strict=True
        ):
            for input_size, output_size in pairwise(sizes):
                if len(stream):
                    if settings.layer_norm:
                        stream.append(LayerNorm(len(rng), input_size))
                    stream.append(ACTIVATIONS[settings.activation]())
                stream.append(NoisyLinear(rng, input_size, output_size, settings.noise_scale))
        support = torch.linspace(-settings.value_limit, settings.value_limit, settings.atoms)
        self.register_buffer("support", support, persistent=False)

    def list_noisy_layers(self) -> list[NoisyLinear]:
        return [layer for layer in (*self.value, *self.advantage) if isinstance(layer, NoisyLinear)]

    def compute_logits(self, observation: Tensor) -> Tensor:
        """V + A − mean_a A for each atom: [runs, batch, actions, atoms]."""
        features = self.torso(normalize_observation(observation))
        advantage = self.advantage(features).unflatten(2, (-1, len(self.support)))
        return advantage + (self.value(features)[:, :, None] - advantage.mean(2, keepdim=True))

    def forward(self, observation: Tensor) -> Tensor:
        """Q [runs, batch, actions]: the mean of each distribution."""
        return self.compute_logits(observation).softmax(3) @ self.support


def _gather_action(values: Tensor, action: Tensor) -> Tensor:
    """`values` [runs, batch, actions, atoms] at `action` [runs, batch]."""
    return values.take_along_dim(action[:, :, None, None], dim=2).squeeze(2)


class RainbowAgent(DQNAgent):
    """Noise is resampled for each action and each update, and is off in evaluation."""

    capture = True
    settings: Rainbow
    policy_network: RainbowNetwork

    def __init__(self, runs: Sequence[DQN], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        self.acting_rng = self.make_rng("acting noise")
        self.update_rng = self.make_rng("learning noise")
        self.compute_noisy_q = self.wrap_tensor_function(self._compute_noisy_q)

    def build_network(self) -> RainbowNetwork:
        return RainbowNetwork(self.settings, self.make_rng("weights"))

    def compute_acting_q(self, observation: np.ndarray, active: np.ndarray) -> np.ndarray:
        layers = self.policy_network.list_noisy_layers()
        noise = sample_noise_factors(layers, self.acting_rng, active)
        return self.compute_noisy_q(observation, noise)

    @torch.no_grad()
    def _compute_noisy_q(self, observation: Tensor, noise: Tensor) -> Tensor:
        with apply_noise(self.policy_network.list_noisy_layers(), noise):
            return self.policy_network(observation)

    def compute_losses(self, batch: TensorBatch) -> tuple[Tensor, Tensor]:
        """The cross-entropy [runs, batch] with the projected target, as both loss and priority."""
        network = self.policy_network
        layers = network.list_noisy_layers()
        online_noise, target_noise = call_on_host(
            self.device,
            lambda: tuple(sample_noise_factors(layers, self.update_rng) for _ in range(2)),
        )
        with apply_noise(layers, online_noise):
            next_distribution = self._select_next_distribution(batch.next_observation, target_noise)
            logits = network.compute_logits(batch.observation)
        target_distribution = project_distribution(
            batch.reward, batch.discount, next_distribution, network.support
        )
        log_probabilities = _gather_action(logits, batch.action).log_softmax(2)
        loss = -(target_distribution * log_probabilities).sum(2)
        return loss, loss

    @torch.no_grad()
    def _select_next_distribution(self, next_observation: Tensor, target_noise: Tensor) -> Tensor:
        """Z(s′, a*) [runs, batch, atoms], with both selected by each run's `Bootstrap` rule."""
        network, target_network, rule = self.policy_network, self.target.network, self.bootstrap
        assert isinstance(target_network, RainbowNetwork)
        next_observation = normalize_observation(next_observation)
        online = network.compute_logits(next_observation).softmax(3)
        with apply_noise(target_network.list_noisy_layers(), target_noise):
            target = target_network.compute_logits(next_observation).softmax(3)
        q = torch.where(rule.online_selects, online @ network.support, target @ network.support)
        action = q.argmax(2)
        return torch.where(
            rule.online_evaluates, _gather_action(online, action), _gather_action(target, action)
        )


AGENTS: dict[str, AgentSettings] = {
    "rainbow": Rainbow(),
    "rainbow-canonical": Rainbow(
        steps=50_000_000,  # 200M frames
        warmup_steps=20_000,
        updates_per_step=1 / 4,
        n_step=3,
        convolutions=NATURE_CONVOLUTIONS,
        hidden=(512,),
        learning_rate=6.25e-5,
    ),
}
