"""What a sampler adds to a small SAC step, with a nearly empty replay and with a full one."""

from typing import TYPE_CHECKING

import numpy as np

from benchmarks.agents import create_workload, measure_agent, start_pack
from benchmarks.harness import Case, Side, Timing, measure_rate

if TYPE_CHECKING:
    from replaykit.agents.sac import SAC
    from replaykit.replay import PackReplay

RUNS, CAPACITY, EPISODE_STEPS = 8, 1_000_000, 1_000


def create_settings(method: str) -> "SAC":
    from replaykit.agents.sac import SAC

    return SAC(
        env="HalfCheetah-v5",
        hidden=(64, 64),
        batch_size=64,
        precision="float32",
        steps=2 * CAPACITY,
        capacity=CAPACITY,
        warmup_steps=2 * EPISODE_STEPS,
        eval_episodes=0,
    ).replace(replay=method)


def fill_replay(replay: "PackReplay") -> None:
    """Add random episodes until `replay` is full. The samplers get each one in a single call."""
    store, rng, shape = replay.store, np.random.default_rng(0), (len(replay.active), 1)
    states = rng.random((EPISODE_STEPS + 1, *shape, *store.layout.observation.shape), np.float32)
    actions = rng.random((EPISODE_STEPS, *shape, *store.layout.action.shape), np.float32)
    reward, no, yes = np.zeros(shape), np.zeros(shape, bool), np.ones(shape, bool)
    for start in range(0, replay.items.capacity, EPISODE_STEPS):
        for t in range(EPISODE_STEPS):
            last = yes if t == EPISODE_STEPS - 1 else no
            store.add(replay.active, states[t], actions[t], reward, states[t + 1], no, last, {})
        slots = replay.items.insert(np.tile(start + np.arange(EPISODE_STEPS), shape))
        for bound in replay.samplers:
            bound.component.added(bound.view, slots[bound.view.index])


def measure_new_replay(method: str) -> Timing:
    return measure_agent(create_settings(method), RUNS)


def measure_full_replay(method: str) -> Timing:
    training = start_pack(create_settings(method), RUNS)
    fill_replay(training.agent.replay)
    return measure_rate(create_workload(training))


WORK = f"SAC on HalfCheetah, 64×64, batch 64, pack of {RUNS}"
CASES = [
    Case(
        f"{name}{suffix}",
        f"{WORK}, {size}: the cost of {subject}",
        "steps",
        Side("uniform replay", function, {"method": "uniform"}),
        [Side(method, function, {"method": method}) for method in methods],
    )
    for name, subject, methods in (
        ("samplers", "a sampler", ("truncated-geometric", "swd", "rr-c")),
        ("reaper", f"exact priorities over episodes of {EPISODE_STEPS:,} steps", ("reaper", "per")),
    )
    for suffix, size, function in (
        ("", "a few thousand items", measure_new_replay),
        ("-full", "1M items", measure_full_replay),
    )
]
