"""The replay cycle with vector environments: add a step of each, and sample a batch."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import Case, Side, Timing, measure_rate

ITEMS, BATCH, OBSERVATION, ACTION, EPISODE = 1_000_000, 256, 17, 6, 1_000
DISTINCT_STEPS = 8
"""Observations repeat with this period: a loop's latest ones are in the CPU cache too."""


def measure_cycles(
    env_count: int, add_step: Callable[..., Any], sample_batch: Callable[[int], Any], count: int
) -> Timing:
    """Add `count` steps of each environment, then time the cycle. Episode ends are staggered."""
    rng = np.random.default_rng(0)
    observations = rng.random((DISTINCT_STEPS, env_count, OBSERVATION), np.float32)
    action, reward = rng.random((env_count, ACTION), np.float32), np.ones(env_count)
    ends = np.arange(EPISODE)[:, None] == rng.integers(EPISODE, size=env_count)
    steps = [
        (
            observations[t % DISTINCT_STEPS],
            action,
            reward,
            observations[(t + 1) % DISTINCT_STEPS],
            end,
        )
        for t, end in enumerate(ends)
    ]
    for t in range(-count, 0):
        add_step(*steps[t % EPISODE])

    def run_cycles() -> float:
        for step in steps:
            add_step(*step)
            sample_batch(BATCH)
        return EPISODE

    return measure_rate(run_cycles)


def measure_replaykit(env_count: int, mapped: bool = False) -> Timing:
    from replaykit.replay import Field, ReplayBuffer

    with tempfile.TemporaryDirectory() as directory:
        fields = Field((OBSERVATION,)), Field((ACTION,))
        buffer = ReplayBuffer(
            ITEMS, *fields, num_envs=env_count, directory=directory if mapped else None
        )
        truncated = np.zeros(env_count, bool)

        def add_step(obs: Any, action: Any, reward: Any, next_obs: Any, done: Any) -> None:
            buffer.add(obs, action, reward, next_obs, done, truncated)

        return measure_cycles(env_count, add_step, buffer.sample, ITEMS // env_count + 2)


def measure_cpprb(env_count: int, mapped: bool = False) -> Timing:
    from cpprb import ReplayBuffer

    with tempfile.TemporaryDirectory() as directory:
        fields = {"obs": {"shape": OBSERVATION}, "act": {"shape": ACTION}, "rew": {}, "done": {}}
        fields["next_obs"] = fields["obs"]
        buffer = ReplayBuffer(ITEMS, fields, mmap_prefix=f"{directory}/replay" if mapped else None)

        def add_step(obs: Any, act: Any, rew: Any, next_obs: Any, done: Any) -> None:
            buffer.add(obs=obs, act=act, rew=rew, next_obs=next_obs, done=done)

        return measure_cycles(env_count, add_step, buffer.sample, ITEMS // env_count + 2)


def measure_sb3(env_count: int) -> Timing:
    from gymnasium.spaces import Box
    from stable_baselines3.common.buffers import ReplayBuffer

    # Its fastest setting: with timeouts handled, it reads a dict for each environment.
    spaces = Box(0, 1, (OBSERVATION,)), Box(0, 1, (ACTION,))
    buffer = ReplayBuffer(ITEMS, *spaces, "cpu", env_count, handle_timeout_termination=False)

    def add_step(obs: Any, action: Any, reward: Any, next_obs: Any, done: Any) -> None:
        buffer.add(obs, next_obs, action, reward, done, [])

    return measure_cycles(env_count, add_step, buffer.sample, ITEMS // env_count + 2)


def make_case(env_count: int) -> Case:
    arguments = {"env_count": env_count}
    return Case(
        f"replay-envs-{env_count}",
        f"Add a step of {env_count:,} environment{'s' * (env_count > 1)}, sample 256, 1M items",
        "cycles",
        Side("one buffer", measure_replaykit, arguments),
        [
            Side("cpprb", measure_cpprb, arguments, peer="cpprb"),
            Side("Stable-Baselines3", measure_sb3, arguments, peer="sb3"),
        ],
    )


MAPPED_ARGUMENTS = {"env_count": 16, "mapped": True}
CASES = [
    *map(make_case, (1, 16, 1024)),
    Case(
        "replay-mapped",
        "Add a step of 16 environments, sample 256, 1M items in cached memory-mapped files",
        "cycles",
        Side("one buffer", measure_replaykit, MAPPED_ARGUMENTS),
        [Side("cpprb, memory-mapped", measure_cpprb, MAPPED_ARGUMENTS, peer="cpprb")],
    ),
]
