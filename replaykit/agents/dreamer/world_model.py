"""The world model: an encoder, the RSSM, and heads for the observation, reward and continuation."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from replaykit.agents.dreamer.distributions import compute_two_hot_loss, compute_two_hot_mean
from replaykit.agents.dreamer.encoder_decoder import (
    create_decoder,
    create_encoder,
    get_embedding_size,
    preprocess_observation,
)
from replaykit.agents.dreamer.layers import create_head
from replaykit.agents.dreamer.rssm import RSSM, LatentState
from replaykit.agents.dreamer.sizes import Size
from replaykit.backend.graph_capture import call_on_host
from replaykit.backend.tensors import TensorBatch, one_hot
from replaykit.core.rng import BatchedRNG
from replaykit.envs.make import Spaces

DYNAMICS_SCALE, REPRESENTATION_SCALE, FREE_NATS = 0.5, 0.1, 1.0


class TimeMajorBatch(NamedTuple):
    """A batch of windows as tensors [runs, time × batch, ...]."""

    observation: Tensor
    action: Tensor
    """The action that led to `observation`."""
    reward: Tensor
    continues: Tensor
    first: Tensor
    """[runs, time, batch], so that it also gives the batch's shape."""

    def to_batch_major(self, values: Tensor) -> Tensor:
        """`values` [runs, time × batch] in the replay's layout, [runs, batch, time]."""
        return values.view_as(self.first).mT


class ModelLosses(NamedTuple):
    """The two loss terms [runs, time × batch], and the posterior states."""

    prediction: Tensor
    kl: Tensor
    states: LatentState


def get_action_size(spaces: Spaces) -> int:
    """The length of an action vector; discrete actions are one-hot."""
    return spaces.action_count or spaces.action.shape[0]


def compute_balanced_kl(posterior: Tensor, prior: Tensor) -> Tensor:
    """0.5 max(1, KL(sg q ‖ p)) + 0.1 max(1, KL(q ‖ sg p)), where sg stops the gradient.

    q is `posterior` and p is `prior`, both probabilities [..., classes, variables].
    """
    log_q, log_p = posterior.log(), prior.log()
    dynamics = (posterior.detach() * (log_q.detach() - log_p)).sum((-2, -1))
    representation = (posterior * (log_q - log_p.detach())).sum((-2, -1))
    dynamics, representation = dynamics.clamp(min=FREE_NATS), representation.clamp(min=FREE_NATS)
    return DYNAMICS_SCALE * dynamics + REPRESENTATION_SCALE * representation


class WorldModel(nn.Module):
    """The encoder, RSSM and decoder, and optionally the reward and continue heads."""

    def __init__(
        self,
        rng: BatchedRNG,
        spaces: Spaces,
        size: Size,
        predict_rewards: bool,
        observation_scale: float,
    ) -> None:
        super().__init__()
        self.size, self.action_count = size, spaces.action_count
        self.observation_scale = observation_scale
        shape = spaces.observation.shape
        self.encoder = create_encoder(rng, shape, size)
        self.rssm = RSSM(rng, size, get_action_size(spaces), get_embedding_size(shape, size))
        self.decoder = create_decoder(rng, shape, size)
        self.reward_head = self.continue_head = None
        if predict_rewards:
            self.reward_head = create_head(rng, size, size.bins, zero_init=True)
            self.continue_head = create_head(rng, size, 1)

    @property
    def device(self) -> torch.device:
        return self.rssm.start.device

    def sample_noise(
        self, rng: BatchedRNG, state_count: int, active: np.ndarray | None = None
    ) -> np.ndarray:
        """Uniform noise [runs, state_count, 1, variables] for sampling z."""
        return rng.uniform(state_count, 1, self.size.variables, active=active).astype(np.float32)

    def sample_noise_tensor(self, rng: BatchedRNG, state_count: int) -> Tensor:
        """`sample_noise` as a tensor, resampled at each call of a captured function."""
        return call_on_host(self.device, lambda: self.sample_noise(rng, state_count))

    def prepare_batch(self, batch: TensorBatch) -> TimeMajorBatch:
        """Preprocess and transpose a replay `batch` [runs, batch, time, ...]."""
        observation, action, reward, terminal = (
            values.transpose(1, 2).flatten(1, 2)
            for values in (batch.observation, batch.action, batch.reward, batch.terminal)
        )
        return TimeMajorBatch(
            preprocess_observation(observation),
            one_hot(action, self.action_count) if self.action_count else action,
            reward,
            (~terminal).float(),
            batch.first.mT.contiguous(),
        )

    def compute_losses(self, batch: TimeMajorBatch, rng: BatchedRNG) -> ModelLosses:
        """L_pred = observation_scale · ‖x̂ − x‖² − ln p(r) − ln p(c), and the balanced KL."""
        embedding = self.encoder(batch.observation)
        noise = self.sample_noise_tensor(rng, embedding.shape[1])
        states, posterior = self.rssm.observe_sequence(
            None, embedding, batch.action, batch.first, noise
        )
        features = states.features
        loss = self.observation_scale * self.compute_decoder_error(features, batch.observation)
        if self.reward_head is not None and self.continue_head is not None:
            continue_loss = functional.binary_cross_entropy_with_logits(
                self.continue_head(features).squeeze(2), batch.continues, reduction="none"
            )
            reward_loss = compute_two_hot_loss(self.reward_head(features), batch.reward)
            loss = loss + reward_loss + continue_loss
        kl_loss = compute_balanced_kl(posterior, self.rssm.compute_prior(states.h))
        return ModelLosses(loss, kl_loss, states)

    def compute_decoder_error(self, features: Tensor, observation: Tensor) -> Tensor:
        """‖decoder(features) − observation‖², of shape [runs, batch]."""
        return (self.decoder(features) - observation).square().flatten(2).sum(2)

    def predict_reward(self, features: Tensor) -> Tensor:
        """The expected reward [runs, batch] at `features` [runs, batch, size]."""
        assert self.reward_head is not None
        return compute_two_hot_mean(self.reward_head(features))

    @torch.no_grad()
    def predict_continues(self, features: Tensor) -> Tensor:
        """[runs, batch]: 1 where the probability that the episode continues exceeds ½, else 0."""
        if self.continue_head is None:
            return torch.ones_like(features[..., 0])
        return (self.continue_head(features).squeeze(2) > 0).float()

    @torch.no_grad()
    def compute_open_loop_error(
        self, batch: TimeMajorBatch, states: LatentState, context: int, steps: int, rng: BatchedRNG
    ) -> Tensor:
        """The mean squared error [runs] over `steps` imagined steps after `context` observed ones.

        `states` are the posterior states of `batch`. Steps after an episode start are excluded.
        """
        batch_size = batch.first.shape[2]
        state = LatentState(*(tensor.split(batch_size, dim=1)[context - 1] for tensor in states))
        actions = batch.action.split(batch_size, 1)
        observations = batch.observation.split(batch_size, 1)
        errors = []
        for t in range(context, context + steps):
            noise = self.sample_noise_tensor(rng, batch_size)
            state = self.rssm.imagine_step(state, actions[t], noise)
            errors.append(self.compute_decoder_error(state.features, observations[t]))
        same_episode = batch.first[:, context : context + steps].cumsum(1) == 0
        return (torch.stack(errors, dim=1) * same_episode).sum((1, 2)) / same_episode.sum((1, 2))
