"""Actors for discrete and continuous actions, and the random policy."""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.agents.dreamer.distributions import apply_unimix, sample_one_hot
from replaykit.agents.dreamer.layers import create_head
from replaykit.agents.dreamer.sizes import Size
from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG
from replaykit.envs.make import Spaces


class Actor(nn.Module, ABC):
    """A policy on state features [runs, batch, features], which receive no gradient from it."""

    uses_dynamics_gradients: bool
    """Whether it is trained by backpropagating through the imagined returns."""

    def __init__(self, rng: BatchedRNG, size: Size, action_size: int, output_size: int) -> None:
        super().__init__()
        self.action_size, self.network = action_size, create_head(rng, size, output_size)

    @abstractmethod
    def sample_noise(
        self, rng: BatchedRNG, sample_count: int, active: np.ndarray | None = None
    ) -> np.ndarray:
        """The noise [runs, sample_count, ...] that `sample_action` takes."""

    @abstractmethod
    def sample_action(self, features: Tensor, noise: Tensor) -> Tensor:
        """Action vectors [runs, batch, action_size]."""

    @abstractmethod
    def compute_objective(
        self, features: Tensor, action: Tensor, advantage: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The objective to maximize, and the policy's entropy; both [runs, batch]."""

    @abstractmethod
    def to_env_action(self, action: Tensor) -> Tensor:
        """Action vectors in the form that the environment takes."""


class DiscreteActor(Actor):
    """A categorical policy, trained with REINFORCE."""

    uses_dynamics_gradients = False

    def sample_noise(
        self, rng: BatchedRNG, sample_count: int, active: np.ndarray | None = None
    ) -> np.ndarray:
        return rng.uniform(sample_count, 1, active=active).astype(np.float32)

    def sample_action(self, features: Tensor, noise: Tensor) -> Tensor:
        return sample_one_hot(apply_unimix(self.network(features.detach())), noise)

    def compute_objective(
        self, features: Tensor, action: Tensor, advantage: Tensor
    ) -> tuple[Tensor, Tensor]:
        """REINFORCE: log π(a) · sg(A)."""
        policy = apply_unimix(self.network(features.detach()))
        log_policy = policy.log()
        return (log_policy * action).sum(2) * advantage.detach(), -(policy * log_policy).sum(2)

    def to_env_action(self, action: Tensor) -> Tensor:
        return action.argmax(2)


class ContinuousActor(Actor):
    """A normal distribution, with its mean in [−1, 1] and its standard deviation in [0.1, 1]."""

    uses_dynamics_gradients = True

    def compute_mean_and_std(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """μ in (−1, 1) and σ in (0.1, 1), [runs, batch, actions], from detached `features`."""
        raw_mean, raw_std = self.network(features.detach()).chunk(2, dim=2)
        return raw_mean.tanh(), 0.1 + 0.9 * (raw_std + 2).sigmoid()

    def sample_noise(
        self, rng: BatchedRNG, sample_count: int, active: np.ndarray | None = None
    ) -> np.ndarray:
        return rng.normal(sample_count, self.action_size, active=active)

    def sample_action(self, features: Tensor, noise: Tensor) -> Tensor:
        mean, std = self.compute_mean_and_std(features)
        action = torch.addcmul(mean, std, noise)
        # Clipped by rescaling, so that an action beyond the bound still has a gradient.
        return action / action.detach().abs().clamp(min=1)

    def compute_objective(
        self, features: Tensor, action: Tensor, advantage: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The advantage itself, which is differentiable through the world model."""
        _, std = self.compute_mean_and_std(features)
        return advantage, (std.log() + 0.5 * math.log(2 * math.pi * math.e)).sum(2)

    def to_env_action(self, action: Tensor) -> Tensor:
        return action


def create_actor(rng: BatchedRNG, spaces: Spaces, size: Size) -> Actor:
    """The type of actor that the action space in `spaces` requires."""
    if spaces.action_count:
        return DiscreteActor(rng, size, spaces.action_count, spaces.action_count)
    (action_size,) = spaces.action.shape
    return ContinuousActor(rng, size, action_size, 2 * action_size)


class RandomPolicy(Stateful):
    """Uniform actions or, with a `correlation` ρ, x ← ρx + √(1 − ρ²) N(0, 1) clipped to ±1."""

    def __init__(self, spaces: Spaces, correlation: float | None, rng: BatchedRNG) -> None:
        self.action_count, self.action_shape = spaces.action_count, spaces.action.shape
        self.correlation, self.rng = correlation, rng
        self.state = np.zeros((), np.float32)

    def __call__(self, env_count: int, active: np.ndarray) -> np.ndarray:
        """Actions [runs, env_count, ...]. Only the `active` runs consume random numbers."""
        shape = env_count, *self.action_shape
        if self.action_count:
            return (self.rng.uniform(env_count, active=active) * self.action_count).astype(np.int64)
        if self.correlation is None:
            return 2 * self.rng.uniform(*shape, active=active).astype(np.float32) - 1
        noise = self.rng.normal(*shape, active=active)
        next_state = self.correlation * self.state + (1 - self.correlation**2) ** 0.5 * noise
        self.state = np.where(active[:, None, None], next_state, self.state)
        return self.state.clip(-1, 1)
