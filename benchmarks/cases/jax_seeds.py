"""Many seeds at once, beside rejax, which compiles agent and environment together under vmap."""

import importlib
from typing import Any

from benchmarks.agents import measure_agent
from benchmarks.harness import Case, Side, Timing, measure_rate

WARMUP = 20


def measure_replaykit(agent: str, runs: int, capacity: int) -> Timing:
    from replaykit.agents import get_agent

    settings = get_agent(agent).replace(capacity=capacity, warmup_steps=WARMUP, eval_episodes=0)
    return measure_agent(settings, runs)


def measure_rejax(agent: str, runs: int, capacity: int, steps: int, **config: Any) -> Timing:
    jax = importlib.import_module("jax")
    algorithm = (
        importlib.import_module("rejax")
        .get_algo(agent)
        .create(
            agent_kwargs={"activation": "relu"},
            total_timesteps=steps,
            buffer_size=capacity,
            fill_buffer=WARMUP,
            eval_freq=steps,
            skip_initial_evaluation=True,
            **config,
        )
    )
    train = jax.jit(jax.vmap(algorithm.replace(eval_callback=lambda *_: ()).train))
    keys = jax.random.split(jax.random.PRNGKey(0), runs)

    def run_workload() -> float:
        jax.block_until_ready(train(keys))
        return runs * (steps - WARMUP)

    return measure_rate(run_workload)


def make_case(name: str, work: str, runs: int, capacity: int, config: dict[str, Any]) -> Case:
    common = {"agent": name.partition("-")[0], "runs": runs, "capacity": capacity}
    peer = Side(f"rejax, {runs} seeds", measure_rejax, common | config, peer="rejax")
    work = f"{work}, capacity {capacity:,}"
    return Case(name, work, "steps", Side(f"pack of {runs}", measure_replaykit, common), [peer])


DQN = {
    "env": "CartPole-v1",
    "steps": 300,
    "batch_size": 32,
    "ddqn": False,
    "target_update_freq": 250,
}
SAC = {"env": "Pendulum-v1", "steps": 150, "hidden_layer_sizes": [256, 256]}
CASES = [
    make_case("dqn-seeds", "DQN on CartPole, 64×64, batch 32", 32, 10_000, DQN),
    # Each of rejax's samples reads its whole buffer, so a tiny one shows its networks' own speed.
    make_case("dqn-seeds-tiny", "DQN on CartPole, 64×64, batch 32", 32, 400, DQN),
    make_case(
        "sac-seeds", "SAC on Pendulum, 256×256, batch 256, default precision", 4, 10_000, SAC
    ),
]
