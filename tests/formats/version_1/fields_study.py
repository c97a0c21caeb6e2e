"""An image in a Dict, which commit 5df52b0 flattened."""

import gymnasium as gym
import numpy as np

from replaykit import Experiment, Study
from replaykit.agents.dqn import DQN


class AddImage(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        image_space = gym.spaces.Box(0, 255, (4, 4, 1), np.uint8)
        self.observation_space = gym.spaces.Dict(image=image_space, state=env.observation_space)

    def observation(self, state):
        return {"image": np.full((4, 4, 1), state[2] > 0, np.uint8), "state": state}


def make_env():
    return AddImage(gym.make("CartPole-v1"))


if "ImageAndState-v0" not in gym.registry:
    gym.register("ImageAndState-v0", make_env)

BASE = DQN(
    env="ImageAndState-v0",
    hidden=(4,),
    convolutions=((2, 3, 1),),
    steps=60,
    warmup_steps=20,
    log_every=20,
    eval_episodes=1,
)
STUDY = Study("fields", Experiment(BASE, {"dqn": {}}, seeds=[0]))
