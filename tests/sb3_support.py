"""Small Stable-Baselines3 models and environments."""

import gymnasium as gym
import numpy as np
import stable_baselines3
from stable_baselines3.common.env_util import make_vec_env

from replaykit.integrations import sb3
from replaykit.replay import LossWeight

ALGORITHMS = ("DQN", "SAC", "TD3")


class ConstantWeight(LossWeight):
    value: float = 1.0

    def weights(self, replay, batch):
        return np.full(len(batch.slots), self.value)


def create_env(algorithm, env_count=1):
    """Episodes last at most 15 steps. CartPole's also terminate earlier."""
    name = "CartPole-v1" if algorithm == "DQN" else "Pendulum-v1"
    return make_vec_env(lambda: gym.make(name, max_episode_steps=15), env_count)


def create_model(algorithm, method, env=None, env_count=1, policy="MlpPolicy", **options):
    """Stable-Baselines3's own class if `method` is None."""
    defaults = {"buffer_size": 1000, "learning_starts": 20, "batch_size": 16, "seed": 0}
    options["policy_kwargs"] = {"net_arch": [8]} | options.get("policy_kwargs", {})
    if method is not None:
        options["replay_method"] = method
    cls = getattr(stable_baselines3 if method is None else sb3, algorithm)
    return cls(policy, env or create_env(algorithm, env_count), device="cpu", **defaults | options)
