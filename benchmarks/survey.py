"""Time every agent with every replay method that fits it, and on sizes that nothing was tuned to.

Prints one line for each, to find the worst gap: `python -m benchmarks.survey [methods|sizes]`.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from benchmarks.agents import create_workload, start_pack
from benchmarks.harness import measure_turn
from replaykit import UsageError
from replaykit.agents import get_agent
from replaykit.methods import list_methods
from replaykit.sweep.pool import WORKER_ENVIRONMENT

AGENTS: dict[str, dict[str, Any]] = {
    "dqn": {},
    "dyna": {},
    "rainbow": {"env": "CartPole-v1"},
    "sac": {"env": "Hopper-v5"},
    "td3": {"env": "Hopper-v5"},
    "r2d2": {},
    "dreamer": {"env": "Pendulum-v1"},
    "plan2explore": {"env": "Pendulum-v1"},
}
SIZES: list[tuple[str, dict[str, Any], list[int]]] = [
    ("dqn", {}, [1, 2, 8, 32, 64, 256]),
    ("dqn", {"hidden": (77, 33), "batch_size": 19}, [1, 32]),
    ("dqn", {"hidden": (1000, 1000), "batch_size": 500}, [1]),
    ("sac", {"env": "HalfCheetah-v5"}, [1, 8]),
    ("sac", {"env": "Ant-v5"}, [1, 8]),
    ("sac", {"env": "Humanoid-v5"}, [1, 8]),
    ("sac", {"env": "HalfCheetah-v5", "hidden": (400, 300), "batch_size": 100}, [1, 8]),
    ("sac", {"env": "HalfCheetah-v5", "hidden": (255, 257), "batch_size": 257}, [1, 8]),
    ("sac", {"env": "HalfCheetah-v5", "hidden": (64, 64), "batch_size": 64}, [1, 32]),
    ("r2d2", {"width": 50, "batch_size": 17}, [1, 8]),
    ("dreamer", {"env": "Pendulum-v1", "batch_size": 5, "batch_length": 23}, [1, 8]),
]


def measure_speed(agent: str, changes: dict[str, Any], runs: int, per: str = "step") -> float:
    settings = get_agent(agent).replace(**changes, warmup_steps=200, eval_episodes=0)
    settings.check("cpu")
    return measure_turn(create_workload(start_pack(settings, runs), per))


def survey_methods() -> Iterator[str]:
    for agent, changes in AGENTS.items():
        runs = min(get_agent(agent).replace(**changes).get_max_pack_size(), 4)
        uniform = measure_speed(agent, changes | {"replay": "uniform"}, runs, "update")
        for method in list_methods():
            with suppress(UsageError):
                rate = measure_speed(agent, changes | {"replay": method}, runs, "update")
                yield f"{agent} with {method}, {runs} runs: {uniform / rate:.2f}× uniform's time"


def survey_sizes() -> Iterator[str]:
    for agent, changes, packs in SIZES:
        rates = [
            f"{measure_speed(agent, changes, runs):,.0f} in a pack of {runs}" for runs in packs
        ]
        yield f"{agent} {changes}, steps/s: {'; '.join(rates)}"


if __name__ == "__main__":
    if not WORKER_ENVIRONMENT.items() <= os.environ.items():  # It is read when a process starts.
        command = [sys.executable, "-m", "benchmarks.survey", *sys.argv[1:]]
        sys.exit(subprocess.run(command, env=os.environ | WORKER_ENVIRONMENT).returncode)
    for name, survey in {"methods": survey_methods, "sizes": survey_sizes}.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            for line in survey():
                print(line, flush=True)
