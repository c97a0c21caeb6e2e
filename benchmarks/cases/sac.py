"""SAC on MuJoCo, end to end: two hidden layers, and one update per step."""

import importlib
from typing import Any

from benchmarks.agents import measure_agent, measure_sb3_model
from benchmarks.harness import Case, Side, Timing

WARMUP = 1_000
ENVS = {256: "HalfCheetah-v4", 64: "Walker2d-v5"}
"""For each size, which is both the width of the layers and the batch size."""


def measure_replaykit(runs: int, size: int = 256, agent: str = "sac", **overrides: Any) -> Timing:
    from replaykit.agents import get_agent

    settings = get_agent(agent).replace(
        env=ENVS[size],
        hidden=(size, size),
        batch_size=size,
        steps=100_000,
        warmup_steps=WARMUP,
        eval_episodes=0,
    )
    return measure_agent(settings.replace(**overrides), runs)


def measure_peer(library: str, size: int = 256, agent: str = "sac") -> Timing:
    import mujoco

    mujoco.set_mju_user_warning(lambda message: None)  # Or it writes a log into the checkout.
    model = getattr(importlib.import_module(library), agent.upper())(
        "MlpPolicy",
        ENVS[size],
        learning_rate=3e-4,
        buffer_size=100_000,
        learning_starts=WARMUP,
        batch_size=size,
        policy_kwargs={"net_arch": [size, size]},
        device="cpu",
    )
    model.learn(WARMUP + 10)
    return measure_sb3_model(model, 50)


WORK = "SAC on HalfCheetah, 256×256, batch 256"
PEERS = [
    Side("SBX", measure_peer, {"library": "sbx"}, peer="sb3"),
    Side("Stable-Baselines3", measure_peer, {"library": "stable_baselines3"}, peer="sb3"),
]
PACK = Side("pack of 8, default precision", measure_replaykit, {"runs": 8})
FLOAT32 = Side("pack of 8, float32", measure_replaykit, {"runs": 8, "precision": "float32"})
CASES = [
    Case("sac-pack", WORK, "steps", PACK, PEERS),
    Case(
        "sac-alone",
        WORK,
        "steps",
        Side("one run, default precision", measure_replaykit, {"runs": 1}),
        PEERS,
    ),
    Case("sac-float32", WORK, "steps", FLOAT32, PEERS),
    Case(
        "sac-small",
        "SAC on Walker2d, 64×64, batch 64, float32",
        "steps",
        Side("pack of 8", measure_replaykit, {"runs": 8, "precision": "float32", "size": 64}),
        [Side("SBX", measure_peer, {"library": "sbx", "size": 64}, peer="sb3")],
    ),
    Case(
        "sac-weights",
        f"{WORK}: what learnt weights cost",
        "steps",
        Side("pack of 8, uniform replay", measure_replaykit, {"runs": 8}),
        [
            Side(name, measure_replaykit, {"runs": 8, "replay": name.lower()})
            for name in ("RAER", "LFIW")
        ],
    ),
]
