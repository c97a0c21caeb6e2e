"""The planning loop of van Hasselt, Hessel and Aslanides (2019), with neural networks.

The training loop takes the real steps. Each update samples states and actions from the replay,
and trains on the outcomes that a model predicts. Replay is the model that returns stored outcomes.
"""

from collections.abc import Sequence, Set
from typing import Any, ClassVar, Literal, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from replaykit.agents.dqn import DQN, DQNAgent
from replaykit.agents.q_learning import TD_REPORTS, TargetRule
from replaykit.backend.tensors import TensorBatch, one_hot
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import Seed
from replaykit.core.settings import Count, Fraction, Natural, StepCount, Widths
from replaykit.envs.pack import Step
from replaykit.errors import UsageError
from replaykit.networks.mlp import MLP
from replaykit.networks.optimizer import minimize_loss, reset_training
from replaykit.replay.batch import Batch, Need
from replaykit.training.agent import Agent
from replaykit.training.interval_statistics import IntervalMean
from replaykit.training.optimization import create_optimizer
from replaykit.training.settings import AgentSettings


class Dyna(DQN):
    """Q-learning on a model's predictions. The defaults are those of the paper's maze."""

    model: Literal["replay", "forward"] = "forward"
    """`forward` is learned, with the Q-network's hidden layers and optimizer settings."""
    warmup_until_reward: bool = False
    """Act at random, and make no update, until the first nonzero reward."""

    env: str = "replaykit/Maze-v0"
    warmup_steps: Natural = 32
    capacity: StepCount = 10_000
    gamma: Fraction = 0.95
    hidden: Widths = (20, 20)
    target: TargetRule = "double"
    target_period: Count = 100
    epsilon: Fraction = 0.1
    epsilon_steps: Natural = 0

    supports_dict_observations = False
    supplies: ClassVar[Set[Need]] = TD_REPORTS - {"transitions"}  # Outcomes may be predicted.
    # With an episode limit, runs with few updates per step would end long before the others.
    per_run_fields = DQN.per_run_fields - {"updates_per_step"}

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return DynaAgent(runs, seeds, device)

    def has_binary_observations(self) -> bool:
        """Whether every element of an observation is 0 or 1, as in a one-hot state."""
        with self.make_env() as env:
            space = env.observation_space
        assert isinstance(space, gym.spaces.Box)
        return bool(space.low.dtype.kind in "ib" and space.low.min() == 0 and space.high.max() == 1)

    def check(self, device: str) -> None:
        super().check(device)
        shape, dtype = self.get_spaces().observation
        if self.model == "forward" and self.n_step != 1:
            raise UsageError(f"the forward model predicts one step, not n_step={self.n_step}")
        if self.model == "forward" and (len(shape) != 1 or dtype == np.uint8):
            raise UsageError(
                f"the forward model predicts vectors, not {self.env}'s bytes or images"
            )

    def get_pack_key(self) -> tuple[Any, ...]:
        return *super().get_pack_key(), self.has_binary_observations()


class ForwardModel(Stateful):
    """Three networks from (observation, action) to next observation, reward and termination.

    Termination and binary observations use cross-entropy loss, and the rest squared error.
    """

    def __init__(self, agent: Agent[Any]) -> None:
        settings, self.action_count = agent.settings, agent.settings.get_layer_sizes()[-1]
        self.networks = self.build_networks(agent)
        self.optimizer = create_optimizer(self.networks, settings)
        self.is_binary = settings.has_binary_observations()
        self.gamma = torch.tensor([[run.gamma] for run in agent.runs], device=agent.device)
        self.train_step = agent.wrap_tensor_function(self._train_step)
        self.predict_outcomes = agent.wrap_tensor_function(self._predict_outcomes)

    def build_networks(self, agent: Agent[Any]) -> nn.ModuleList:
        settings, rng = agent.settings, agent.make_rng("model weights")
        (observation_size,) = agent.spaces.observation.shape
        sizes = [observation_size + self.action_count, *settings.hidden]
        return nn.ModuleList(
            MLP(rng, [*sizes, output_size], activation=settings.activation)
            for output_size in (observation_size, 1, 1)
        ).to(agent.device)

    def _train_step(self, batch: TensorBatch) -> Tensor:
        """Take a gradient step on real transitions, and return the mean loss [runs]."""
        next_observation, reward, terminal_logit = self._forward(batch.observation, batch.action)
        true_observation, true_reward, true_terminal = (
            values.view(*next_observation.shape[:2], -1).float()
            for values in (batch.next_observation, batch.reward, batch.discount == 0)
        )
        if self.is_binary:
            observation_loss = binary_cross_entropy_with_logits(
                next_observation, true_observation, reduction="none"
            )
        else:
            observation_loss = (next_observation - true_observation).square()
        loss = (
            observation_loss.sum(2, keepdim=True)
            + (reward - true_reward).square()
            + binary_cross_entropy_with_logits(terminal_logit, true_terminal, reduction="none")
        ).mean((1, 2))
        minimize_loss(self.optimizer, loss.sum())
        return loss

    def predict_batch(self, batch: Batch) -> Batch:
        """`batch` with predicted `next_observation`, `reward` and `discount`."""
        return batch.with_fields(**self.predict_outcomes(batch.observation, batch.action))

    @torch.no_grad()
    def _predict_outcomes(self, observation: Tensor, action: Tensor) -> dict[str, Tensor]:
        """The discount is γ · (1 − P(terminal))."""
        output, reward, terminal_logit = self._forward(observation, action)
        return {
            "next_observation": (output > 0).float() if self.is_binary else output,
            "reward": reward[..., 0],
            "discount": self.gamma * torch.sigmoid(-terminal_logit[..., 0]),
        }

    def _forward(self, observation: Tensor, action: Tensor) -> list[Tensor]:
        inputs = torch.cat([observation, one_hot(action, self.action_count)], dim=2)
        return [network(inputs) for network in self.networks]


class DynaAgent(DQNAgent):
    capture = True

    def __init__(self, runs: Sequence[Dyna], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        self.model = ForwardModel(self) if runs[0].model == "forward" else None
        self.model_loss = IntervalMean(len(runs))
        if runs[0].warmup_until_reward:
            self.extends_warmup = np.ones(len(runs), bool)

    def compute_epsilon(self) -> np.ndarray:
        epsilon = super().compute_epsilon()
        return epsilon if self.extends_warmup is None else np.maximum(epsilon, self.extends_warmup)

    def observe(self, step: Step, active: np.ndarray) -> None:
        super().observe(step, active)
        if self.extends_warmup is not None:
            self.extends_warmup &= ~(active & step.reward.any(axis=1))

    def reset_networks(self) -> None:
        super().reset_networks()
        if model := self.model:
            reset_training(model.networks, model.build_networks(self), model.optimizer)

    def update(self) -> None:
        batch = self.replay.sample(self.settings.batch_size)
        if self.model:
            loss = self.model.train_step(self.replay.sample(self.settings.batch_size))
            self.detect_divergence(loss)
            self.model_loss.add(loss)
            batch = self.model.predict_batch(batch)
        self.train_on_batch(batch)

    def pop_metrics(self, run: int) -> dict[str, float]:
        model_metrics = {"model_loss": self.model_loss.pop_mean(run)} if self.model else {}
        return super().pop_metrics(run) | model_metrics


AGENTS: dict[str, AgentSettings] = {"dyna": Dyna()}
