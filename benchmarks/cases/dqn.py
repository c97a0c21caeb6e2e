"""DQN on CartPole: two layers of 64, batch 32, one update a step."""

from benchmarks.agents import measure_agent, measure_sb3_model
from benchmarks.harness import Case, Side, Timing


def measure_replaykit(runs: int) -> Timing:
    from replaykit.agents.dqn import DQN

    return measure_agent(DQN(steps=100_000, warmup_steps=100, eval_episodes=0), runs)


def measure_sb3() -> Timing:
    from stable_baselines3 import DQN

    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=1e-3,
        buffer_size=100_000,
        learning_starts=100,
        batch_size=32,
        train_freq=1,
        target_update_interval=250,
        policy_kwargs={"net_arch": [64, 64]},
        device="cpu",
    )
    return measure_sb3_model(model, 500)


WORK = "DQN on CartPole, 64×64, batch 32, float32"
SB3 = Side("Stable-Baselines3", measure_sb3, peer="sb3")
CASES = [
    Case("dqn-pack", WORK, "steps", Side("pack of 48", measure_replaykit, {"runs": 48}), [SB3]),
    Case("dqn-alone", WORK, "steps", Side("one run", measure_replaykit, {"runs": 1}), [SB3]),
]
