"""DreamerV3 (Hafner et al., 2023): a world model, and an actor-critic trained in imagination."""

from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.agents.dreamer.actor_critic import METRIC_NAMES, ActorCritic
from replaykit.agents.dreamer.actors import Actor, create_actor
from replaykit.agents.dreamer.encoder_decoder import preprocess_observation
from replaykit.agents.dreamer.layers import create_head
from replaykit.agents.dreamer.model_learner import (
    ModelAgent,
    ModelLearner,
    ModelResourceEstimator,
    UpdateOutput,
)
from replaykit.agents.dreamer.rssm import LatentState
from replaykit.agents.dreamer.world_model import TimeMajorBatch, get_action_size
from replaykit.backend.tensors import TensorBatch
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import BatchSize, Count, Fraction, NonNegative, Positive
from replaykit.errors import UsageError
from replaykit.replay.batch import Need
from replaykit.training.agent import Agent, Policy
from replaykit.training.resources import ResourceEstimator


class Dreamer(ModelLearner):
    """It acts randomly during `warmup_steps`. Defaults are those published for control tasks."""

    gamma: Fraction = 1 - 1 / 333
    return_lambda: Fraction = 0.95
    horizon: BatchSize = 15
    imagine_every: Count = 1
    """The stride, in steps of a window, between the start states of imagined trajectories."""
    actor_critic_rate: Positive = 3e-5
    entropy_scale: NonNegative = 3e-4

    supplies: ClassVar[Set[Need]] = {"loss", "td_error", "step_td_error"}

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return DreamerAgent(runs, seeds, device)

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return DreamerResourceEstimator(self)

    def has_task_actor(self) -> bool:
        """Whether an actor is trained on the environment's reward."""
        return True

    def check(self, device: str) -> None:
        super().check(device)
        if self.has_task_actor() and not self.predict_rewards:
            raise UsageError("predict_rewards=False leaves the task actor without a reward")


class DreamerResourceEstimator[S: Dreamer](ModelResourceEstimator[S]):
    def create_actor_critic_networks(self, rng: BatchedRNG) -> list[nn.Module]:
        size = self.settings.size
        return [
            create_actor(rng, self.settings.get_spaces(), size),
            create_head(rng, size, size.bins),
        ]

    def create_networks(self, rng: BatchedRNG) -> list[nn.Module]:
        return super().create_networks(rng) + self.create_actor_critic_networks(rng)

    def count_states_per_update(self) -> int:
        settings, posterior_count = self.settings, super().count_states_per_update()
        return posterior_count + posterior_count * settings.horizon // settings.imagine_every


class RecurrentPolicy(Stateful):
    """Tracks each environment's posterior state under the model of `agent`, and samples actions.

    `get_actor` is called at each step, so that a replaced actor takes effect.
    """

    checkpoint_exclude = ("agent", "get_actor")

    def __init__(
        self, agent: ModelAgent[Any], get_actor: Callable[[], Actor], rng: BatchedRNG
    ) -> None:
        self.agent, self.get_actor, self.rng = agent, get_actor, rng
        size = agent.settings.size
        sizes = size.recurrent, size.stochastic_size, get_action_size(agent.spaces)
        self.state = [np.zeros((len(rng), 1, units), np.float32) for units in sizes]
        """h, z and the last action. The first step broadcasts them to all environments."""
        self.has_started = np.zeros(len(rng), bool)
        self.step = agent.wrap_tensor_function(partial(_step_policy, agent, get_actor))

    def __call__(
        self, observation: np.ndarray, first: np.ndarray, active: np.ndarray
    ) -> np.ndarray:
        """Actions [runs, envs, ...]. The state is reset where `first`; `active` runs advance."""
        reset, env_count = first | ~self.has_started[:, None], first.shape[1]
        self.has_started |= active
        z_noise = self.agent.model.sample_noise(self.rng, env_count, active)
        action_noise = self.get_actor().sample_noise(self.rng, env_count, active)
        action, *next_state = self.step(observation, reset, z_noise, action_noise, *self.state)
        self.state = [
            np.where(active[:, None, None], new, old)
            for new, old in zip(next_state, self.state, strict=True)
        ]
        return action


@torch.no_grad()
def _step_policy(
    agent: ModelAgent[Any], get_actor: Callable[[], Actor], *inputs: Tensor
) -> tuple[Tensor, ...]:
    """The environment's action, followed by the next h, z and action vector."""
    observation, reset, z_noise, action_noise, h, z, previous_action = inputs
    model, actor = agent.model, get_actor()
    embedding = model.encoder(preprocess_observation(observation))
    state, _ = model.rssm.observe_sequence(
        LatentState(h, z), embedding, previous_action, reset[:, None], z_noise
    )
    action = actor.sample_action(state.features, action_noise)
    return actor.to_env_action(action), *state, action


class DreamerAgent[S: Dreamer](ModelAgent[S]):
    """Trains the world model on replayed windows, and its actor-critics on imagined rollouts."""

    capture = True

    def __init__(self, runs: Sequence[S], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        self.actor_critics = self.build_actor_critics()
        """Keyed by metric prefix. The first collects the data, and the last is evaluated."""
        self.policy = RecurrentPolicy(self, self.get_training_actor, self.make_rng("acting"))
        self.warmup_steps = self.stack_setting("warmup_steps")

    @property
    def policy_network(self) -> nn.ModuleDict:  # type: ignore[override]
        modules = super().policy_network
        modules["actor"] = self.get_evaluation_actor()
        return modules

    def get_training_actor(self) -> Actor:
        """The actor that collects data."""
        return next(iter(self.actor_critics.values())).actor

    def get_evaluation_actor(self) -> Actor:
        """The actor that is evaluated."""
        return next(reversed(self.actor_critics.values())).actor

    def list_metric_names(self) -> list[str]:
        task_names = METRIC_NAMES if self.settings.has_task_actor() else ()
        return [*super().list_metric_names(), *task_names]

    def build_actor_critics(self) -> dict[str, ActorCritic]:
        """Actor-critics by metric prefix. The first collects data, and the last is evaluated."""
        return {"": ActorCritic(self, self.predict_reward)}

    def predict_reward(self, features: Tensor, action: Tensor, next_features: Tensor) -> Tensor:
        """The task's reward [runs, batch] on reaching `next_features` [runs, batch, size]."""
        return self.model.predict_reward(next_features)

    def act(self, observation: np.ndarray, first: np.ndarray, active: np.ndarray) -> np.ndarray:
        in_warmup = self.steps < self.warmup_steps
        action = super().act(observation, first, active & in_warmup)
        if (uses_actor := active & ~in_warmup).any():
            action[uses_actor] = self.policy(observation, first, uses_actor)[uses_actor]
            self.detect_divergence(action)
        return action

    def make_evaluation_policy(self, rng: BatchedRNG) -> Policy:
        policy = RecurrentPolicy(self, self.get_evaluation_actor, rng)
        return lambda observation, first: policy(observation, first, np.ones(len(first), bool))

    def train_behavior(
        self, replay_batch: TensorBatch, batch: TimeMajorBatch, states: LatentState
    ) -> UpdateOutput:
        output = UpdateOutput({}, self.compute_td_reports(replay_batch, batch, states))
        length, stride = self.settings.batch_length, self.settings.imagine_every

        def select_starts(values: Tensor) -> Tensor:
            by_step = values.unflatten(1, (length, -1))
            return by_step[:, (length - 1) % stride :: stride].flatten(1, 2)

        start, continues = LatentState(*map(select_starts, states)), select_starts(batch.continues)
        for prefix, actor_critic in self.actor_critics.items():
            losses = actor_critic.train_step(self.model, start, continues)
            output.metrics.update({prefix + name: loss for name, loss in losses.items()})
        return output

    def compute_td_reports(
        self, replay_batch: TensorBatch, batch: TimeMajorBatch, states: LatentState
    ) -> dict[str, Tensor]:
        """The first actor-critic's TD errors at every step and at each anchor, if needed."""
        if not self.replay.needs & {"td_error", "step_td_error"}:
            return {}
        actor_critic, *_ = self.actor_critics.values()
        td_errors = batch.to_batch_major(actor_critic.compute_td_errors(self.model, batch, states))
        is_anchor = replay_batch.step_ids == replay_batch.ids[..., None]
        return {"step_td_error": td_errors, "td_error": (td_errors * is_anchor).sum(dim=2)}
