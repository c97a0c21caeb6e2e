"""Training DreamerV3's world model on random actions. Dreamer and Plan2Explore extend this."""

import math
from collections.abc import Sequence, Set
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from replaykit.agents.dreamer.actors import RandomPolicy
from replaykit.agents.dreamer.encoder_decoder import IMAGE_SIZE
from replaykit.agents.dreamer.held_out import HeldOut, HeldOutEvaluator
from replaykit.agents.dreamer.rssm import LatentState
from replaykit.agents.dreamer.sizes import NamedSize, Size
from replaykit.agents.dreamer.world_model import TimeMajorBatch, WorldModel
from replaykit.backend.tensors import TensorBatch, to_tensor
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.core.settings import BatchSize, Count, Fraction, Natural, NonNegative, Positive
from replaykit.envs.wrappers import list_stateful_wrappers
from replaykit.errors import UsageError
from replaykit.networks.optimizer import Adam, minimize_loss
from replaykit.networks.torso import is_image
from replaykit.replay.batch import Need
from replaykit.replay.trajectories import Anchor, Trajectories
from replaykit.replay.windows import Windows
from replaykit.training.agent import Agent, Policy
from replaykit.training.interval_statistics import IntervalMean
from replaykit.training.resources import FLOAT32_BYTES, ResourceEstimator
from replaykit.training.settings import AgentSettings

TRIAL_BATCH_LENGTH = 8


class ModelLearner(AgentSettings):
    """With `updates_per_step=0`, this is only a random policy. Defaults are the published ones."""

    size: NamedSize = Size()
    batch_size: BatchSize = 16
    batch_length: Annotated[BatchSize, Field(ge=2)] = 64
    updates_per_step: NonNegative = 0.5
    """The train ratio is this × batch_size × batch_length."""
    warmup_steps: Natural = 1_100
    eval_episodes: Natural = 0
    log_episodes: bool = True
    model_rate: Positive = 1e-4
    observation_scale: Positive = 1.0
    """The weight of the reconstruction loss."""
    predict_rewards: bool = True
    """Whether the model has reward and continue heads."""
    action_correlation: Fraction | None = None
    """The correlation of consecutive random continuous actions. By default they are uniform."""
    anchor: Anchor = "last"
    release_every: Count = 100
    release_at_episode_end: bool = False
    """See `Trajectories` for these three."""
    report_kl: bool = True
    """Whether the loss that is reported to the replay method includes the KL terms."""
    held_out: HeldOut | None = None

    supplies: ClassVar[Set[Need]] = {"loss"}
    per_run_fields = AgentSettings.per_run_fields | {"report_kl"}

    @classmethod
    def build_agent(
        cls, runs: Sequence[Self], seeds: Sequence[Seed], device: torch.device
    ) -> Agent[Any]:
        return ModelAgent(runs, seeds, device)

    def create_resource_estimator(self) -> ResourceEstimator[Any]:
        return ModelResourceEstimator(self)

    @classmethod
    def create_windows(cls, runs: Sequence[Self]) -> Windows:
        run = runs[0]
        return Trajectories(
            run.batch_length, run.anchor, run.release_every, run.release_at_episode_end
        )

    def create_world_model(self, rng: BatchedRNG) -> WorldModel:
        """A world model with one member per generator of `rng`."""
        return WorldModel(
            rng, self.get_spaces(), self.size, self.predict_rewards, self.observation_scale
        )

    def check(self, device: str) -> None:
        super().check(device)
        release_count = -(-(self.batch_length - 1) // self.release_every)
        first_window_step = release_count * self.release_every * self.envs
        if self.updates_per_step and self.steps <= first_window_step:
            raise UsageError(
                f"steps={self.steps} ends before any window can be replayed, at step "
                f"{first_window_step}: increase steps or decrease release_every"
            )
        if self.held_out and self.wrappers:
            with self.make_env() as env:
                if stateful_wrappers := list_stateful_wrappers(env):
                    raise UsageError(
                        "held_out collects in new environments, so it cannot be used with "
                        f"{type(stateful_wrappers[0]).__name__}, which keeps state across episodes"
                    )
        if self.n_step != 1:
            raise UsageError(f"n_step={self.n_step} does not apply to a world model: use horizon")
        if self.action_correlation is not None and self.get_spaces().action_count:
            raise UsageError(
                f"action_correlation needs continuous actions, but {self.env}'s are discrete"
            )
        for weight in self.replay.weights:
            if weight.needs - {"probability"}:
                raise UsageError(f"{type(weight).__name__} cannot weight a world model's windows")
        if self.held_out and self.held_out.context + self.held_out.imagined > self.batch_length:
            raise UsageError(
                f"held_out.context + held_out.imagined exceeds batch_length={self.batch_length}"
            )


class ModelResourceEstimator[S: ModelLearner](ResourceEstimator[S]):
    size_settings = "size"

    def create_networks(self, rng: BatchedRNG) -> list[nn.Module]:
        """Every network that the agent trains."""
        return [self.settings.create_world_model(rng)]

    def count_parameters(self) -> int:
        networks = self.create_networks(BatchedRNG([], ""))  # A pack of 0 runs allocates nothing.
        parameters = nn.ModuleList(networks).parameters()
        return sum(math.prod(parameter.shape[1:]) for parameter in parameters)

    def count_states_per_update(self) -> int:
        """The latent states whose activations one update of one run stores."""
        return self.settings.batch_size * self.settings.batch_length

    def estimate_network_bytes(self) -> int:
        """Includes a rough estimate of the activations that the backward pass needs."""
        settings, size = self.settings, self.settings.size
        values_per_state = 10 * size.state_size + 12 * size.layers * size.width
        activation_count = self.count_states_per_update() * values_per_state
        if is_image(settings.get_spaces().observation.shape):
            image_count = settings.batch_size * settings.batch_length
            activation_count += image_count * IMAGE_SIZE**2 * (4 * size.depth + 12)
        return super().estimate_network_bytes() + FLOAT32_BYTES * activation_count

    def get_max_pack_size(self) -> int:
        """One run with convolutions or large layers already saturates a core."""
        if is_image(self.settings.get_spaces().observation.shape):
            return 1
        return int(np.clip(250_000_000 // self.estimate_network_bytes(), 1, 25))

    def get_trial_settings(self, device: str) -> S:
        """Uses shorter windows: one update of a published size can take minutes on a CPU."""
        settings = self.settings
        if settings.batch_length <= 2 * TRIAL_BATCH_LENGTH:
            return settings
        return settings.replace(
            batch_length=TRIAL_BATCH_LENGTH,
            release_every=TRIAL_BATCH_LENGTH,
            updates_per_step=settings.updates_per_step * settings.batch_length / TRIAL_BATCH_LENGTH,
            held_out=None,
        )


class UpdateOutput(NamedTuple):
    """An update's metrics [runs], and its reports to the replay method."""

    metrics: dict[str, Tensor]
    reports: dict[str, Tensor]


class ModelAgent[S: ModelLearner](Agent[S]):
    """Trains a world model on replayed windows, while acting at random."""

    capture = True

    def __init__(self, runs: Sequence[S], seeds: Sequence[Seed], device: torch.device) -> None:
        super().__init__(runs, seeds, device)
        settings = self.settings
        self.model = settings.create_world_model(self.make_rng("world model")).to(device)
        self.optimizer = Adam(self.model.parameters(), settings.model_rate, max_norm=1000)
        self.posterior_rng = self.make_rng("posterior")
        self.random_policy = self._create_random_policy(self.make_rng("random actions"))
        self.report_kl = to_tensor(self.stack_setting("report_kl"), device)[:, None]
        self.held_out_evaluator = settings.held_out and HeldOutEvaluator(
            settings.held_out, runs, seeds, settings.batch_length, settings.action_correlation
        )
        self.metric_means = {name: IntervalMean(len(runs)) for name in self.list_metric_names()}
        self.train_step = self.wrap_tensor_function(self._train_step)

    @property
    def policy_network(self) -> nn.ModuleDict:  # type: ignore[override]
        """A view of the modules that acting currently uses."""
        return nn.ModuleDict({"encoder": self.model.encoder, "rssm": self.model.rssm})

    def list_metric_names(self) -> list[str]:
        """The keys of `UpdateOutput.metrics`."""
        return ["model_loss", "kl_loss"]

    def _create_random_policy(self, rng: BatchedRNG) -> RandomPolicy:
        return RandomPolicy(self.spaces, self.settings.action_correlation, rng)

    def act(self, observation: np.ndarray, first: np.ndarray, active: np.ndarray) -> np.ndarray:
        return self.random_policy(first.shape[1], active)

    def make_evaluation_policy(self, rng: BatchedRNG) -> Policy:
        policy = self._create_random_policy(rng)
        return lambda _, first: policy(first.shape[1], np.ones(len(first), bool))

    def update(self) -> None:
        batch = self.replay.sample(self.settings.batch_size)
        metrics, reports = self.train_step(batch)
        for values in (metrics | reports).values():
            self.detect_divergence(values)
        for name, values in metrics.items():
            self.metric_means[name].add(values)
        self.replay.update(batch, **reports)
        if self.held_out_evaluator:
            self.held_out_evaluator.record_batch(batch)

    def _train_step(self, replay_batch: TensorBatch) -> UpdateOutput:
        batch = self.model.prepare_batch(replay_batch)
        prediction_loss, kl_loss, states = self.model.compute_losses(batch, self.posterior_rng)
        loss = batch.to_batch_major(prediction_loss + kl_loss).mean(2)
        metrics = {"model_loss": loss.mean(1), "kl_loss": kl_loss.mean(1)}
        if (weights := self.compute_loss_weights(replay_batch)) is not None:
            loss = loss * weights.view_as(loss)
        minimize_loss(self.optimizer, loss.mean(1).sum())

        states = LatentState(*(tensor.detach() for tensor in states))
        output = self.train_behavior(replay_batch, batch, states)
        step_loss = prediction_loss.detach() + kl_loss.detach() * self.report_kl
        reports = {"loss": batch.to_batch_major(step_loss)}
        return UpdateOutput(metrics | output.metrics, reports | output.reports)

    def train_behavior(
        self, replay_batch: TensorBatch, batch: TimeMajorBatch, states: LatentState
    ) -> UpdateOutput:
        """Train all but the world model, from the detached posterior `states` of `batch`."""
        return UpdateOutput({}, {})

    def pop_metrics(self, run: int) -> dict[str, float]:
        metrics = {name: mean.pop_mean(run) for name, mean in self.metric_means.items()}
        if evaluator := self.held_out_evaluator:
            metrics |= evaluator.pop_metrics(self.model, run, self.steps[run], self.updates)
        return metrics
