"""Small environments and short packs of every agent, for the tests in agents/."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from replaykit.agents.dqn import DQN
from replaykit.agents.dreamer import TINY_DREAMER, TINY_MODEL, TINY_PLAN2EXPLORE, Size
from replaykit.agents.dyna import Dyna
from replaykit.agents.r2d2 import R2D2
from replaykit.agents.rainbow import Rainbow
from replaykit.agents.sac import SAC
from replaykit.agents.td3 import TD3
from replaykit.replay import Importance, Proportional, ReplayMethod


class Corridor(gym.Env):
    """Five cells. An action moves left or right. The last cell gives reward 1 and terminates."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 1, (5,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.get_observation(), {}

    def step(self, action):
        self.cell = max(self.cell + 2 * action - 1, 0)
        terminated = self.cell == 4
        return self.get_observation(), float(terminated), terminated, False, {}

    def get_observation(self):
        return np.eye(5, dtype=np.float32)[self.cell]


class PixelCorridor(Corridor):
    """The corridor as a 20×20 RGB image."""

    observation_space = gym.spaces.Box(0, 255, (20, 20, 3), np.uint8)

    def get_observation(self):
        columns = super().get_observation().repeat(4)[:, None]
        return np.broadcast_to(columns * [255, 170, 85], (20, 20, 3)).astype(np.uint8)


class Slider(gym.Env):
    """The action is a velocity, and the reward is 1 − |position|."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.choice([-1.5, 1.5], 1)
        return self.position, {}

    def step(self, action):
        self.position = (self.position + 0.5 * action).clip(-2, 2)
        return self.position, 1 - abs(self.position.item()), False, False, {}


class DictCorridor(PixelCorridor):
    """The image beside a vector."""

    observation_space = gym.spaces.Dict(
        image=PixelCorridor.observation_space, state=gym.spaces.Box(0, 4, (1,))
    )

    def get_observation(self):
        return {"image": super().get_observation(), "state": np.array([self.cell], np.float32)}


class ContinuousDictCorridor(DictCorridor):
    """The sign of the action selects the direction."""

    action_space = Slider.action_space

    def step(self, action):
        return super().step(int(action[0] > 0))


class ResidualNetwork(nn.Module):
    """A user's module, with a buffer that changes in training and one that is random."""

    def __init__(self, input_size, output_size, width=8):
        super().__init__()
        self.register_buffer("projection", torch.randn(input_size, width))
        self.block = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.BatchNorm1d(width))
        self.output = nn.Linear(width, output_size)

    def forward(self, x):
        x = x @ self.projection
        return self.output(x + self.block(x))


class PooledTorso(nn.Module):
    """A user's torso for `DictCorridor`."""

    def __init__(self, shapes):
        super().__init__()
        self.convolution = nn.Conv2d(shapes["image"][0], 4, 4, 4)

    def forward(self, fields):
        return torch.cat([self.convolution(fields["image"]).mean((2, 3)), fields["state"]], dim=1)


for env_class in (Corridor, PixelCorridor, Slider, DictCorridor, ContinuousDictCorridor):
    gym.register(f"test/{env_class.__name__}-v0", env_class, max_episode_steps=12)

# Every target_period is short enough for several target updates, and most replays wrap around.
_SHORT = {"steps": 100, "warmup_steps": 40, "capacity": 50, "log_every": 50, "eval_episodes": 2}
SHORT_DQN = DQN(**_SHORT, hidden=(16,), target_period=20, max_grad_norm=1.0)
SHORT_DYNA = Dyna(steps=80, target_period=20, eval_episodes=0, log_every=40)
SHORT_RAINBOW = Rainbow(
    **_SHORT, env="CartPole-v1", hidden=(16,), atoms=11, n_step=3, target_period=20
)
_SHORT_CONTROL = _SHORT | {
    "env_options": {"max_episode_steps": 15},
    "hidden": (16, 16),
    "batch_size": 32,
    "precision": "float32",
}
SHORT_SAC, SHORT_TD3 = SAC(**_SHORT_CONTROL), TD3(**_SHORT_CONTROL)
SHORT_R2D2 = R2D2(
    env="replaykit/RepeatPrevious-v0",
    envs=2,
    steps=160,
    warmup_steps=40,
    updates_per_step=1 / 4,
    capacity=100,
    width=8,
    batch_size=6,
    sequence_length=4,
    burn_in=3,
    target_period=10,
    log_every=80,
    eval_episodes=1,
    discrepancy_every=2,
)
SMALL_MODEL = {
    "size": Size(recurrent=24, variables=4, classes=6, width=32, layers=1, depth=2, bins=41),
    "batch_size": 16,
    "batch_length": 6,
    "release_every": 10,
    "model_rate": 1e-2,
}
_SHORT_MODEL = SMALL_MODEL | {
    "env": "test/Corridor-v0",
    "batch_size": 3,
    "model_rate": 1e-3,
    "warmup_steps": 20,
    "steps": 44,
    "log_every": 22,
    "eval_episodes": 2,
}
SHORT_MODEL = TINY_MODEL.replace(**_SHORT_MODEL)
SHORT_DREAMER = TINY_DREAMER.replace(**_SHORT_MODEL, horizon=3)
SHORT_PLAN2EXPLORE = TINY_PLAN2EXPLORE.replace(**_SHORT_MODEL, horizon=3)


def _vary_dreamer(base):
    return [
        base.replace(replay="curious", report_kl=False),
        base.replace(replay="curious-td", warmup_steps=24, gamma=0.9),
        base.replace(replay="per", updates_per_step=0.2),
    ]


MIXED_PACKS = {
    "dqn": [
        SHORT_DQN.replace(target="q", n_step=3),
        SHORT_DQN.replace(target="double", replay="per", gamma=0.9),
        SHORT_DQN.replace(
            target="inverse_double", n_step=10, replay=ReplayMethod(sampler=Proportional(alpha=2))
        ),
        SHORT_DQN.replace(
            replay=ReplayMethod(sampler=Proportional(alpha=1), weights=(Importance(),))
        ),
    ],
    "dyna": [
        SHORT_DYNA,
        SHORT_DYNA.replace(warmup_steps=50, gamma=0.5),
        SHORT_DYNA.replace(replay="per"),
    ],
    "rainbow": [
        SHORT_RAINBOW,
        SHORT_RAINBOW.replace(target="target_q", n_step=10, updates_per_step=0.5),
        SHORT_RAINBOW.replace(replay="uniform", gamma=0.9, epsilon=0.2),
    ],
    "sac": [
        SHORT_SAC.replace(replay="per", gamma=0.9),
        SHORT_SAC.replace(n_step=3, warmup_steps=50),
    ],
    "td3": [
        SHORT_TD3.replace(replay="lap", gamma=0.9),
        SHORT_TD3.replace(n_step=3, warmup_steps=50, updates_per_step=0.5),
    ],
    "r2d2": [
        SHORT_R2D2,
        SHORT_R2D2.replace(stored_state=False, replay="per", gamma=0.5, actor_period=7),
        SHORT_R2D2.replace(updates_per_step=1 / 3, epsilon=0.3, actor_period=3, reward_clip=0.01),
    ],
    "world-model": [SHORT_MODEL, SHORT_MODEL.replace(replay="curious", warmup_steps=24)],
    "dreamer": _vary_dreamer(SHORT_DREAMER.replace(capacity=15)),
    "plan2explore": _vary_dreamer(
        SHORT_PLAN2EXPLORE.replace(env="test/Slider-v0", envs=2, action_correlation=0.9)
    ),
}
"""For each agent, a pack whose runs differ in replay method and per-run settings."""

_PIXELS = {"env": "test/PixelCorridor-v0", "steps": 52, "batch_size": 4, "eval_episodes": 1}
_CONVOLUTIONS = {"convolutions": ((4, 4, 2), (4, 3, 2)), "target_period": 3}
PIXEL_PACKS = {
    "dqn-pixels": [SHORT_DQN.replace(**_PIXELS, **_CONVOLUTIONS)] * 2,
    "rainbow-pixels": [SHORT_RAINBOW.replace(**_PIXELS, **_CONVOLUTIONS)] * 2,
    "r2d2-pixels": [SHORT_R2D2.replace(**_PIXELS, **_CONVOLUTIONS, updates_per_step=1)] * 2,
    "dreamer-pixels": [SHORT_DREAMER.replace(**_PIXELS, warmup_steps=44)] * 2,
}
"""Packs with convolutions on uint8 images."""

_DICT = {"env": "test/DictCorridor-v0", "warmup_steps": 20}
_CONTINUOUS_DICT = {
    "env": "test/ContinuousDictCorridor-v0",
    "convolutions": ((4, 4, 4),),
    "warmup_steps": 20,
}
_VARIED = {"layer_norm": True, "reset_interval": 28}
_VARIANTS = {
    "dqn-varied": SHORT_DQN.replace(**_VARIED, activation="tanh"),
    "dyna-varied": SHORT_DYNA.replace(**_VARIED, activation="elu"),
    "rainbow-varied": SHORT_RAINBOW.replace(**_VARIED, activation="silu"),
    "sac-varied": SHORT_SAC.replace(**_VARIED, critic_count=5),
    "td3-varied": SHORT_TD3.replace(**_VARIED, critic_count=3, activation="gelu"),
    "dqn-dict": SHORT_DQN.replace(**_PIXELS | _DICT, **_CONVOLUTIONS),
    "rainbow-dict": SHORT_RAINBOW.replace(**_PIXELS | _DICT, **_CONVOLUTIONS),
    "sac-dict": SHORT_SAC.replace(**_PIXELS | _CONTINUOUS_DICT),
    "td3-dict": SHORT_TD3.replace(**_PIXELS | _CONTINUOUS_DICT, critic_count=1),
    "dqn-custom": SHORT_DQN.replace(network=ResidualNetwork, reset_interval=70),
    "sac-custom": SHORT_SAC.replace(network=ResidualNetwork, critic_count=3, steps=70),
    "td3-custom": SHORT_TD3.replace(
        **_PIXELS | _CONTINUOUS_DICT, torso=PooledTorso, critic_network=ResidualNetwork
    ),
}
VARIANT_PACKS = {
    # ERE updates in bursts, so the two runs are at different steps when they are reset.
    name: [run.replace(replay="ere"), run.replace(replay="per", gamma=0.9)]
    for name, run in _VARIANTS.items()
}
"""Packs with the settings that vary the networks, with Dict observations and a user's modules."""
