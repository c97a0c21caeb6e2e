"""The study behind the fixtures: two short seeded float32 runs of every agent."""

from replaykit import Experiment, Study
from replaykit.agents.dqn import DQN
from replaykit.agents.dreamer import Dreamer, ModelLearner, Plan2Explore, Size
from replaykit.agents.dyna import Dyna
from replaykit.agents.r2d2 import R2D2
from replaykit.agents.rainbow import Rainbow
from replaykit.agents.sac import SAC

COMMON = {
    "steps": 80,
    "warmup_steps": 32,
    "batch_size": 4,
    "capacity": 48,
    "log_every": 16,
    "eval_episodes": 1,
    "max_eval_steps": 20,
}
SIZE = Size(recurrent=8, variables=2, classes=3, width=8, layers=1, depth=2, bins=11)
MODEL = {"size": SIZE, "batch_length": 4, "release_every": 4, **COMMON}
AGENTS = {
    "dqn": DQN(hidden=(8,), replay="per", n_step=2, target_period=10, **COMMON),
    "dqn-pixels": DQN(env="ALE/Pong-v5", convolutions=((2, 8, 8),), hidden=(4,), **COMMON),
    "dyna": Dyna(**COMMON),
    "rainbow": Rainbow(env="CartPole-v1", hidden=(8,), n_step=3, target_period=10, **COMMON),
    "sac": SAC(env="Pendulum-v1", hidden=(8,), precision="float32", **COMMON),
    "r2d2": R2D2(envs=2, width=8, sequence_length=4, burn_in=2, updates_per_step=0.5, **COMMON),
    "dreamer": Dreamer(env="Pendulum-v1", replay="curious", horizon=2, **MODEL),
    "plan2explore": Plan2Explore(env="CartPole-v1", horizon=2, member_hidden=(8,), **MODEL),
    "world-model": ModelLearner(**MODEL),
}
STUDY = Study("formats", Experiment(AGENTS["dqn"], AGENTS, seeds=range(2)))
