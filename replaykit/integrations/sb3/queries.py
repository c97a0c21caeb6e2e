"""A replay method's access to the networks and the environment of a Stable-Baselines3 model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor


class SB3Env(gym.Env[Any, Any]):
    """A model's spaces and its environment's goal functions. It cannot be stepped."""


class ModelQueries:
    """The `LearnerNetworks` of `model`. Observations are raw, as they are stored."""

    model: Any
    """Set by the model that uses the buffer, and not pickled with the buffer."""

    def __getstate__(self) -> None:
        return None

    def compute_critic_values(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        with enter_inference_mode(policy := self.model.policy):
            actions = self.model.replay_buffer.convert_actions(action)
            return compute_q(policy, self._convert(observation), actions).numpy(force=True)

    def compute_policy_actions(self, observation: np.ndarray) -> np.ndarray:
        with enter_inference_mode(policy := self.model.policy):
            return policy._predict(self._convert(observation), deterministic=True).numpy(force=True)

    def describe_env(self) -> SB3Env:
        env, model = SB3Env(), self.model
        env.observation_space, env.action_space = model.observation_space, model.action_space
        for name in ("compute_reward", "compute_terminated"):
            if model.env and model.env.has_attr(name):
                # From a subprocess, this is a method of a copy, so calls need no communication.
                setattr(env, name, model.env.get_attr(name, indices=0)[0])
        return env

    def _convert(self, observation: np.ndarray) -> PyTorchObs:
        normalizer = self.model.get_vec_normalize_env()
        return self.model.replay_buffer.convert_observations(observation, normalizer)


def compute_q(
    policy: Any, observation: PyTorchObs, action: Tensor, *, target: bool = False
) -> Tensor:
    """Q [batch, critics] of the online networks of `policy`, or of its `target` networks."""
    if isinstance(policy, DQNPolicy):
        return (policy.q_net_target if target else policy.q_net)(observation).gather(1, action)
    critic = policy.critic_target if target else policy.critic
    return torch.cat(critic(observation, action), dim=1)


@contextmanager
def enter_inference_mode(policy: BasePolicy) -> Iterator[None]:
    """For forward passes without gradients, dropout or updates to batch normalization."""
    was_training = policy.training
    policy.set_training_mode(False)
    try:
        with torch.no_grad():
            yield
    finally:
        policy.set_training_mode(was_training)
