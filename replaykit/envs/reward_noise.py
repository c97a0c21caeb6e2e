"""Gaussian noise on the rewards that an agent trains on."""

import gymnasium as gym

from replaykit.core.settings import NonNegative
from replaykit.envs.make import Env, EnvWrapper


class RewardNoise(EnvWrapper):
    """r + scale · N(0, 1) at every training step. Evaluation sees the true rewards."""

    in_evaluation = False

    scale: NonNegative = 0.01

    def wrap(self, env: Env) -> Env:
        return gym.wrappers.TransformReward(
            env, lambda reward: float(reward) + self.scale * env.np_random.standard_normal()
        )
