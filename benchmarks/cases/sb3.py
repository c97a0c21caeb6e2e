"""Stable-Baselines3's classes with a `replay_method`, against the unmodified classes."""

import importlib

from benchmarks.agents import measure_sb3_model
from benchmarks.harness import Case, Side, Timing

WARMUP = 1_000
ENVS = {"DQN": "CartPole-v1", "SAC": "Pendulum-v1", "TD3": "Pendulum-v1"}


def measure_algorithm(algorithm: str, replay_method: str | None = None) -> Timing:
    """Both sides run in this project's environment, so that they use the same torch."""
    module = "replaykit.integrations.sb3" if replay_method else "stable_baselines3"
    options = {"replay_method": replay_method} if replay_method else {}
    model = getattr(importlib.import_module(module), algorithm)(
        "MlpPolicy", ENVS[algorithm], learning_starts=WARMUP, seed=0, device="cpu", **options
    )
    model.learn(WARMUP + 20)
    step_count = 2_000 if algorithm == "DQN" else 50
    return measure_sb3_model(model, step_count)


CASES = [
    Case(
        f"sb3-{algorithm.lower()}-{method}",
        f"Stable-Baselines3's {algorithm} on {env}, default settings"
        + (" (ours sets foreach=True in Adam)" if algorithm == "DQN" else ""),
        "steps",
        Side(
            f"replay_method={method!r}",
            measure_algorithm,
            {"algorithm": algorithm, "replay_method": method},
        ),
        [Side("Stable-Baselines3, uniform replay", measure_algorithm, {"algorithm": algorithm})],
    )
    for algorithm, env in ENVS.items()
    for method in ("uniform", "per")
]
