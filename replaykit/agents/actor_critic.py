"""What SAC and TD3 have in common: their networks, warm-up and the update of their critics."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from replaykit.agents.q_learning import TD_REPORTS
from replaykit.backend.matmul import Precision, resolve_matmul_dtype
from replaykit.backend.tensors import TensorBatch
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import BatchSize, Count, Fraction, Positive, Widths
from replaykit.errors import UsageError
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.optimizer import Adam, TargetNetwork, minimize_loss, reset_training
from replaykit.networks.torso import NATURE_CONVOLUTIONS, Conv, TorsoNetwork
from replaykit.replay.batch import Batch, Need
from replaykit.training.agent import Agent, Policy
from replaykit.training.architecture import Architecture
from replaykit.training.custom_module import ModuleFactory
from replaykit.training.interval_statistics import IntervalMean
from replaykit.training.learner_settings import LearnerSettings
from replaykit.training.queries import SelectRun
from replaykit.training.resources import FLOAT32_BYTES, ResourceEstimator

MAX_CRITIC_COUNT = 1_000


class ActorCriticSettings(LearnerSettings):
    """Actions are uniformly random during the warm-up, and free of noise in evaluation."""

    env: str = "Pendulum-v1"
    batch_size: BatchSize = 256
    hidden: Widths = (256, 256)
    convolutions: tuple[Conv, ...] | None = None
    """(channels, kernel, stride) of each layer, for images. By default, an image in a Dict passes
    those of DQN, and one that is the whole observation is flattened."""
    learning_rate: Positive = 3e-4
    target_rate: Fraction = 0.005
    """τ, the Polyak averaging coefficient of the target networks."""
    critic_count: Annotated[Count, Field(le=MAX_CRITIC_COUNT)] = 2
    critic_subset_size: Count = 2
    """The TD target is the minimum over this many critics. If there are more, each update samples
    a subset and the actor maximizes the mean of all, as in REDQ (Chen et al., 2021)."""
    critic_network: ModuleFactory = None
    """Like `network`, which it overrides, for the critics only."""
    precision: Precision = "auto"
    """For the hidden layers' matrix products. `auto` is bfloat16 where the device supports it."""

    actions = "continuous"
    supplies: ClassVar[Set[Need]] = TD_REPORTS

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return ActorCriticResourceEstimator(self)

    def check(self, device: str) -> None:
        super().check(device)
        is_default = self.critic_subset_size == ActorCriticSettings.critic_subset_size
        if self.critic_subset_size > self.critic_count and not is_default:
            raise UsageError(
                f"critic_subset_size={self.critic_subset_size} exceeds "
                f"critic_count={self.critic_count}: increase critic_count"
            )

    def get_architectures(self) -> tuple[Architecture, Architecture]:
        """The actor's, with one output for each action dimension, and the critics'."""
        spaces = self.get_spaces()
        (action_size,) = spaces.action.shape
        convolutions = self.convolutions
        if convolutions is None:
            convolutions = NATURE_CONVOLUTIONS if spaces.observation.is_dict else ()
        actor = Architecture(
            observation=spaces.observation,
            convolutions=convolutions,
            hidden=self.hidden,
            output_size=action_size,
            activation=self.activation,
            torso_factory=self.torso,
            head_factory=self.network,
        )
        return actor, replace(
            actor,
            output_size=1,
            action_size=action_size,
            head_count=self.critic_count,
            layer_norm=self.layer_norm,
            head_factory=self.critic_network or self.network,
        )

    def get_layer_sizes(self) -> list[list[int]]:
        """The sizes of the dense layers of the actor and of one critic."""
        return [architecture.get_layer_sizes() for architecture in self.get_architectures()]

    def get_precision(self, device: str) -> str:
        dtype = resolve_matmul_dtype(self.precision, torch.device(device))
        return str(dtype).removeprefix("torch.")


class ActorCriticResourceEstimator(ResourceEstimator[ActorCriticSettings]):
    size_settings = "hidden or critic_count"

    def count_parameters(self) -> int:
        return sum(network.count_parameters() for network in self.settings.get_architectures())

    def get_max_pack_size(self) -> int:
        """A pack amortizes call overhead, which matters less for larger networks."""
        settings = self.settings
        unit_count = settings.critic_count * sum(settings.hidden)
        activation_bytes = 4 * FLOAT32_BYTES * settings.batch_size * unit_count
        return int(np.clip(80_000_000 // (self.estimate_network_bytes() + activation_bytes), 1, 32))


def apply_torso(network: nn.Module, observation: Tensor) -> tuple[Tensor, nn.Module]:
    """The features [runs, batch, features] of `observation`, and the head of `network`."""
    observation = normalize_observation(observation)
    if isinstance(network, TorsoNetwork):
        return network.torso(observation), network.head
    return observation.flatten(2), network


def apply_actor(actor: nn.Module, observation: Tensor) -> Tensor:
    """The output [runs, batch, outputs] of `actor` for `observation` [runs, batch, ...]."""
    features, head = apply_torso(actor, observation)
    return head(features)


class ActorCriticAgent[S: ActorCriticSettings](Agent[S]):
    """The leading axis of `critics` is runs × critics, with each run's critics adjacent."""

    metric_names: ClassVar[tuple[str, ...]] = ("q", "abs_td_error")
    actor_optimizer: Adam

    def __init__(self, runs: Sequence[S], seeds: Sequence[Seed], device: torch.device) -> None:
        self.critic_count = runs[0].critic_count
        super().__init__(runs, seeds, device)
        settings = self.settings
        self.has_custom_modules = settings.has_custom_modules()
        self.policy_network, self.critics = self.build_networks()
        self.target = TargetNetwork(self.critics)
        self.critic_optimizer = Adam(self.critics.parameters(), settings.learning_rate)
        (self.action_size,) = self.spaces.action.shape
        self.warmup_steps = self.stack_setting("warmup_steps")
        self.exploration_rng = self.make_rng("exploration")
        self.update_rng = self.make_rng("policy noise")
        has_subsets = settings.critic_subset_size < settings.critic_count
        self.subset_rng = self.make_rng("critic subset") if has_subsets else None
        self.metric_means = {name: IntervalMean(len(runs)) for name in self.metric_names}

    def build_networks(self) -> tuple[nn.Module, nn.Module]:
        """A new actor and new critics. A run's critics share a torso, and its actor has another."""
        dtype = resolve_matmul_dtype(self.settings.precision, self.device)
        actor, critics = self.settings.get_architectures()

        def build_network(architecture: Architecture, name: str, count: int | None) -> nn.Module:
            network = architecture.build_head(self.make_rng(name, count), dtype)
            if architecture.has_torso():
                torso = architecture.build_torso(self.make_rng(f"{name} torso"))
                network = TorsoNetwork(torso, network)
            return network.to(self.device)

        return build_network(actor, "actor", None), build_network(
            critics, "critics", self.critic_count
        )

    def reset_networks(self) -> None:
        actor, critics = self.build_networks()
        reset_training(self.policy_network, actor, self.actor_optimizer)
        reset_training(self.critics, critics, self.critic_optimizer)
        self.target.hard_update(online=self.critics)

    @abstractmethod
    def select_action(self, observation: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """Actions [runs, batch, A], explored with standard normal `noise` of that shape, if any."""

    def act(self, observation: np.ndarray, first: np.ndarray, active: np.ndarray) -> np.ndarray:
        shape = (first.shape[1], self.action_size)
        in_warmup = self.steps < self.warmup_steps
        action = np.zeros((len(active), *shape), np.float32)
        if not in_warmup.all():
            noise = self.exploration_rng.normal(*shape, active=active & ~in_warmup)
            action = self.select_action(observation, noise)
            self.detect_divergence(action)
        if in_warmup.any():
            uniform_samples = self.exploration_rng.uniform(*shape, active=active & in_warmup)
            action[in_warmup] = 2 * uniform_samples[in_warmup] - 1
        return action

    def make_evaluation_policy(self, rng: BatchedRNG) -> Policy:
        # A diverged run is about to end, and its environments must not receive NaN.
        return lambda observation, first: np.nan_to_num(self.select_action(observation))

    def compute_q(
        self,
        critics: nn.Module,
        observation: Tensor,
        action: Tensor,
        *,
        members: Tensor | None = None,
        frozen: bool = False,
    ) -> Tensor:
        """Q [runs, critics, batch] of all `critics`, or of the indices `members` [runs, critics].

        If `frozen`, gradients reach `action` but not the parameters.
        """
        with torch.set_grad_enabled(torch.is_grad_enabled() and not frozen):
            features, heads = apply_torso(critics, observation)
        count = self.critic_count if members is None else members.shape[1]
        inputs = torch.cat([features, action], 2)[:, None].expand(-1, count, -1, -1)
        return heads(inputs.flatten(0, 1), members=members, frozen=frozen).view(inputs.shape[:3])

    def compute_critic_values(
        self, select_run: SelectRun, observation: Tensor, action: Tensor
    ) -> Tensor:
        return self.compute_q(select_run(self.critics), observation, action).mT

    def compute_policy_actions(self, select_run: SelectRun, observation: Tensor) -> Tensor:
        output = apply_actor(select_run(self.policy_network), observation)
        return output[..., : self.action_size].tanh()

    def sample_critic_subset(self) -> np.ndarray | None:
        """Indices [runs, critic_subset_size] into `critics`, or None if the target uses all."""
        if self.subset_rng is None:
            return None
        permutations = self.subset_rng.uniform(self.critic_count).argsort(axis=1)
        offsets = self.critic_count * np.arange(len(self.runs))[:, None]
        return offsets + permutations[:, : self.settings.critic_subset_size]

    def update_critics(
        self,
        batch: TensorBatch,
        next_action: Tensor,
        subset: Tensor | None,
        next_penalty: Tensor | None = None,
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Update every critic. Returns the metrics [runs] and the reports to the replay.

        y   = r + discount · (min_k Q′_k(s′, a′) − next_penalty),  k in `subset`
        L_Q = Σ_k mean(w_k (y − Q_k(s, a))²)
        """
        targets = self.target.network
        with torch.no_grad():
            next_q = self.compute_q(targets, batch.next_observation, next_action, members=subset)
            next_value = next_q.amin(dim=1)
            if next_penalty is not None:
                next_value -= next_penalty
            td_target = batch.reward.addcmul(batch.discount, next_value)[:, None]
        q = self.compute_q(self.critics, batch.observation, batch.action)
        td_error = td_target - q
        loss = td_error.square()

        with torch.no_grad():
            reports = {
                "loss": loss.sum(dim=1),
                "td_error": td_error.abs().amax(dim=1),
                "critic_errors": td_error.mT,
                "next_action": next_action,
            }
            if "target_errors" in self.replay.needs:
                target_q = self.compute_q(targets, batch.observation, batch.action)
                reports["target_errors"] = (td_target - target_q).mT
        if (weights := self.compute_loss_weights(batch, **reports)) is not None:
            loss = loss * weights.mT
        minimize_loss(self.critic_optimizer, loss.sum() / loss.shape[2])
        return {"q": q.mean(dim=(1, 2)), "abs_td_error": reports["td_error"].mean(dim=1)}, reports

    def record_update(
        self, batch: Batch, metrics: Mapping[str, np.ndarray], reports: Mapping[str, np.ndarray]
    ) -> None:
        """Accumulate `metrics`, and pass `reports` on `batch` to the replay."""
        self.detect_divergence(metrics["abs_td_error"])
        for name, values in metrics.items():
            self.metric_means[name].add(values)
        self.replay.update(batch, **reports)

    def pop_metrics(self, run: int) -> dict[str, float]:
        return {name: mean.pop_mean(run) for name, mean in self.metric_means.items()}
