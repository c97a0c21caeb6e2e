"""Timing an agent through the training loop, as a worker runs it."""

from collections.abc import Callable
from typing import Any

from benchmarks.harness import Timing, measure_rate


def measure_agent(settings: Any, runs: int, *, per: str = "step") -> Timing:
    """Steps, or updates, per CPU-second over a whole pack: acting, replay, learning and logging."""
    return measure_rate(create_workload(start_pack(settings, runs), per))


def measure_sb3_model(model: Any, step_count: int) -> Timing:
    """Steps per CPU-second of a Stable-Baselines3 or SBX `model`, `step_count` per `learn` call."""

    def run_workload() -> float:
        model.learn(step_count, reset_num_timesteps=False)
        return step_count

    return measure_rate(run_workload)


def start_pack(settings: Any, runs: int) -> Any:
    """The training loop of `runs` seeds of `settings`."""
    settings.initialize_worker(settings.get_worker_context())
    return settings.start([settings] * runs, range(runs))


def create_workload(training: Any, per: str = "step") -> Callable[[], float]:
    """Advance `training` past its first updates. The workload counts steps or updates."""
    agent = training.agent
    while agent.updates < 10:
        training.advance()

    def count_units() -> int:
        return int(agent.steps.sum()) if per == "step" else agent.updates * len(agent.runs)

    def run_workload() -> float:
        initial_count = count_units()
        for _ in range(20):
            training.advance()
        return count_units() - initial_count

    return run_workload
