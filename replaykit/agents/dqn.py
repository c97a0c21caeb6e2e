"""DQN (Mnih et al., 2015), with the bootstrap targets of van Hasselt et al. (2018)."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.agents.q_learning import (
    TD_REPORTS,
    Bootstrap,
    TargetRule,
    decay_epsilon,
    select_epsilon_greedy,
)
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import Count, Fraction, Natural, Positive
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.optimizer import TargetNetwork, minimize_loss, reset_training
from replaykit.networks.torso import NATURE_CONVOLUTIONS, Conv, TorsoNetwork
from replaykit.replay.batch import Batch, Need
from replaykit.training.agent import Agent, Policy
from replaykit.training.architecture import Architecture
from replaykit.training.interval_statistics import IntervalMean, IntervalPeak
from replaykit.training.learner_settings import LearnerSettings
from replaykit.training.optimization import create_optimizer
from replaykit.training.queries import SelectRun
from replaykit.training.resources import ResourceEstimator


class DQN(LearnerSettings):
    """n-step Q-learning on the loss ½ w δ², without Huber loss, which could hide divergence."""

    convolutions: tuple[Conv, ...] = NATURE_CONVOLUTIONS
    """(channels, kernel, stride) of each layer. They apply only to images."""
    target: TargetRule = "target_q"
    target_period: Count = 250
    """Updates between copies of the online network to the target network."""
    learning_rate: Positive = 1e-3
    adam_epsilon: Positive = 1e-8
    max_grad_norm: Positive | None = None
    epsilon: Fraction = 0.05
    epsilon_steps: Natural = 10_000
    """Steps over which the exploration rate decays linearly from 1 to `epsilon`."""
    eval_epsilon: Fraction = 0.0

    actions = "discrete"
    supplies: ClassVar[Set[Need]] = TD_REPORTS
    per_run_fields = LearnerSettings.per_run_fields | {"target", "epsilon", "epsilon_steps"}

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return DQNAgent(runs, seeds, device)

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return DQNResourceEstimator(self)

    def get_architecture(self) -> Architecture:
        spaces = self.get_spaces()
        assert spaces.action_count is not None
        return Architecture(
            observation=spaces.observation,
            convolutions=self.convolutions,
            hidden=self.hidden,
            output_size=spaces.action_count,
            activation=self.activation,
            layer_norm=self.layer_norm,
            torso_factory=self.torso,
            head_factory=self.network,
        )

    def get_architectures(self) -> Sequence[Architecture]:
        return [self.get_architecture()]

    def get_layer_sizes(self) -> list[int]:
        """The dense layers' sizes, from the torso's features to the actions."""
        return self.get_architecture().get_layer_sizes()


class DQNResourceEstimator[S: DQN](ResourceEstimator[S]):
    size_settings = "hidden or convolutions"

    def count_parameters(self) -> int:
        return self.settings.get_architecture().count_parameters()

    def get_max_pack_size(self) -> int:
        """As many runs as fit in a processor's cache."""
        return int(np.clip(16_000_000 // self.estimate_network_bytes(), 1, 64))


class DQNAgent(Agent[DQN]):
    """ε-greedy acting. A subclass overrides `build_network` or `compute_losses`."""

    capture = True

    def __init__(self, runs: Sequence[DQN], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        self.has_custom_modules = self.settings.has_custom_modules()
        self.policy_network = self.build_network().to(device)
        self.target = TargetNetwork(self.policy_network)
        self.optimizer = create_optimizer(self.policy_network, self.settings)
        self.bootstrap = Bootstrap([run.target for run in runs], device)
        self.exploration_rng = self.make_rng("exploration")
        self.final_epsilon = self.stack_setting("epsilon")
        self.epsilon_steps = self.stack_setting("epsilon_steps")
        self.max_abs_q, self.abs_td_error = IntervalPeak(len(runs)), IntervalMean(len(runs))
        self.compute_q = self.wrap_tensor_function(self._compute_q)
        self.train_step = self.wrap_tensor_function(self._train_step)

    def build_network(self) -> nn.Module:
        """A module from observations [runs, batch, ...] to Q [runs, batch, actions]."""
        architecture, rng = self.settings.get_architecture(), self.make_rng("weights")
        return TorsoNetwork(architecture.build_torso(rng), architecture.build_head(rng))

    def reset_networks(self) -> None:
        reset_training(self.policy_network, self.build_network(), self.optimizer)
        self.target.hard_update(online=self.policy_network)

    @torch.no_grad()
    def _compute_q(self, observation: Tensor) -> Tensor:
        return self.policy_network(observation)

    def compute_critic_values(
        self, select_run: SelectRun, observation: Tensor, action: Tensor
    ) -> Tensor:
        return select_run(self.policy_network)(observation).gather(2, action[..., None])

    def compute_policy_actions(self, select_run: SelectRun, observation: Tensor) -> Tensor:
        return select_run(self.policy_network)(observation).argmax(dim=2)

    def compute_acting_q(self, observation: np.ndarray, active: np.ndarray) -> np.ndarray:
        """The Q [runs, envs, actions] that training actions are selected from."""
        return self.compute_q(observation)

    def act(self, observation: np.ndarray, first: np.ndarray, active: np.ndarray) -> np.ndarray:
        q = self.compute_acting_q(observation, active)
        self.max_abs_q.add(q, active)
        self.detect_divergence(self.max_abs_q.peak)
        uniform_samples = self.exploration_rng.uniform(q.shape[1], active=active)
        return select_epsilon_greedy(q, self.compute_epsilon()[:, None], uniform_samples)

    def compute_epsilon(self) -> np.ndarray:
        """The current exploration rates [runs]."""
        return decay_epsilon(self.steps, self.epsilon_steps, self.final_epsilon)

    def make_evaluation_policy(self, rng: BatchedRNG) -> Policy:
        def select_action(observation: np.ndarray, first: np.ndarray) -> np.ndarray:
            q = self.compute_q(observation)
            return select_epsilon_greedy(q, self.settings.eval_epsilon, rng.uniform(q.shape[1]))

        return select_action

    def update(self) -> None:
        self.train_on_batch(self.replay.sample(self.settings.batch_size))

    def train_on_batch(self, batch: Batch) -> None:
        """Take a gradient step on `batch`, then update the priorities and the target network."""
        reports = self.train_step(batch)
        mean_abs_error = np.abs(reports["td_error"]).sum(axis=1) / batch.slots.shape[1]
        self.detect_divergence(mean_abs_error)
        self.abs_td_error.add(mean_abs_error)
        self.replay.update(batch, **reports)
        if self.updates % self.settings.target_period == 0:
            self.target.hard_update(online=self.policy_network)

    def _train_step(self, batch: TensorBatch) -> dict[str, Tensor]:
        loss, td_error = self.compute_losses(batch)
        reports = self.compute_reports(batch, td_error) | {"loss": loss}
        if (weights := self.compute_loss_weights(batch, **reports)) is not None:
            loss = loss * weights.view_as(loss)
        minimize_loss(self.optimizer, loss.sum() / loss.shape[1])
        return reports

    @torch.no_grad()
    def compute_reports(self, batch: TensorBatch, td_error: Tensor) -> dict[str, Tensor]:
        """The fields that the pack's replay methods need, given `td_error` [runs, batch]."""
        needs, fields = self.replay.needs, {"td_error": td_error}
        if "critic_errors" in needs:
            fields["critic_errors"] = td_error[..., None]
        if "next_action" in needs:
            fields["next_action"] = self.policy_network(batch.next_observation).argmax(dim=2)
        if "target_errors" in needs:
            q_gap = self.policy_network(batch.observation) - self.target.network(batch.observation)
            fields["target_errors"] = td_error[..., None] + q_gap.gather(2, batch.action[..., None])
        return fields

    def compute_losses(self, batch: TensorBatch) -> tuple[Tensor, Tensor]:
        """Each transition's loss, and the error that sets its priority; both [runs, batch].

        δ = r + discount · v(s′) − q(s, a), with no gradient through v
        L = δ² / 2
        """
        with torch.no_grad():
            next_observation = normalize_observation(batch.next_observation)
            next_value = self.bootstrap(
                lambda: self.policy_network(next_observation),
                lambda: self.target.network(next_observation),
            )
            td_target = batch.reward.addcmul(batch.discount, next_value)
        q = self.policy_network(batch.observation)
        td_error = td_target - q.gather(2, batch.action[..., None]).squeeze(2)
        return 0.5 * td_error.square(), td_error

    def pop_metrics(self, run: int) -> dict[str, float]:
        """`max_abs_q` is over all actions, at the states in which the agent acted."""
        max_abs_q = self.max_abs_q.pop_peak(run)
        return {
            "max_abs_q": np.inf if self.diverged[run] else max_abs_q,
            "abs_td_error": self.abs_td_error.pop_mean(run),
        }

    def compute_scores(self, run: int, curves: Mapping[str, np.ndarray]) -> dict[str, float]:
        max_abs_q = curves["max_abs_q"]
        return {
            "max_abs_q": float(max_abs_q.max()),
            "last_max_abs_q": float(max_abs_q[-1]),
            "target_copies": self.updates // self.settings.target_period,
        }


AGENTS = {"dqn": DQN()}
