"""What each setting that varies the learner costs, against the default networks."""

from typing import Any

from benchmarks.agents import measure_agent
from benchmarks.cases.sac import measure_replaykit
from benchmarks.harness import Case, Side, Timing

SMALL_PACK = {"runs": 8, "size": 64, "precision": "float32"}
VARIANTS: dict[str, dict[str, Any]] = {
    "layer_norm": {"layer_norm": True},
    "activation=elu": {"activation": "elu"},
    "reset_interval=200": {"reset_interval": 200},
    "critic_count=10": {"critic_count": 10},
}


def measure_custom_network() -> Timing:
    from torch import nn

    def create_network(input_size: int, output_size: int) -> nn.Module:
        hidden_layers = nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
        return nn.Sequential(*hidden_layers, nn.Linear(64, output_size))

    return measure_replaykit(8, 64, precision="float32", network=create_network)


def measure_pixels(has_state: bool) -> Timing:
    import gymnasium as gym
    import numpy as np

    from replaykit.agents.dqn import DQN

    def add_state(env: Any) -> Any:
        space = gym.spaces.Dict(image=env.observation_space, state=gym.spaces.Box(0, 1, (8,)))
        return gym.wrappers.TransformObservation(
            env, lambda image: {"image": image, "state": np.zeros(8, np.float32)}, space
        )

    settings = DQN(
        env="replaykit/Pong-pixels-v0",
        wrappers=(add_state,) if has_state else (),
        capacity=10_000,
        warmup_steps=100,
        eval_episodes=0,
    )
    return measure_agent(settings, 1)


CASES = [
    Case(
        "learner-settings",
        "SAC on Walker2d, 64×64, batch 64, float32: what each setting costs",
        "steps",
        Side("pack of 8, defaults", measure_replaykit, SMALL_PACK),
        [
            *(Side(name, measure_replaykit, SMALL_PACK | item) for name, item in VARIANTS.items()),
            Side("the same layers as a torch.nn.Module", measure_custom_network),
        ],
    ),
    Case(
        "learner-dict",
        "DQN on pixel Pong, batch 32: what a Dict observation costs",
        "steps",
        Side("image alone", measure_pixels, {"has_state": False}),
        [Side("image and state", measure_pixels, {"has_state": True})],
    ),
]
