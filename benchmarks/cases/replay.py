"""The replay cycle on a full buffer: add one step, sample a batch, update its priorities."""

from typing import Any

import numpy as np

from benchmarks.harness import Case, Side, Timing, measure_rate

ITEMS, BATCH, OBSERVATION, ACTION, EPISODE = 1_000_000, 256, 17, 6, 1_000


def make_episode() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Observations, actions and TD errors of HalfCheetah's sizes."""
    rng = np.random.default_rng(0)
    shapes = (EPISODE + 1, OBSERVATION), (EPISODE, ACTION), (EPISODE, BATCH)
    observations, actions, errors = (rng.random(shape, np.float32) for shape in shapes)
    return observations, actions, errors


def measure_replaykit(prioritised: bool, n_step: int = 1) -> Timing:
    from replaykit.replay import Field, Importance, Proportional, ReplayBuffer, ReplayMethod

    method = ReplayMethod(sampler=Proportional(), weights=(Importance(),)) if prioritised else None
    buffer = ReplayBuffer(
        ITEMS, Field((OBSERVATION,)), Field((ACTION,)), method=method, n_step=n_step
    )
    observations, actions, errors = make_episode()

    def run_cycles(learn: bool = True) -> float:
        for t in range(EPISODE):
            buffer.add(
                observations[t], actions[t], 1.0, observations[t + 1], False, t == EPISODE - 1
            )
            if learn:
                batch = buffer.sample(BATCH)
                if prioritised:
                    buffer.loss_weights(batch)
                    buffer.update(batch, td_error=errors[t])
        return EPISODE

    while len(buffer) < ITEMS:
        run_cycles(learn=False)
    return measure_rate(run_cycles)


def measure_cpprb(prioritised: bool, n_step: int = 1) -> Timing:
    from cpprb import PrioritizedReplayBuffer, ReplayBuffer

    fields = {"obs": {"shape": OBSERVATION}, "act": {"shape": ACTION}, "rew": {}, "done": {}}
    # Storing next_obs a second time is cpprb's faster layout.
    fields["next_obs"] = fields["obs"]
    options: dict[str, Any] = {}
    if n_step > 1:
        options["Nstep"] = {"size": n_step, "gamma": 0.99, "rew": "rew", "next": "next_obs"}
    buffer = (PrioritizedReplayBuffer if prioritised else ReplayBuffer)(ITEMS, fields, **options)
    observations, actions, errors = make_episode()
    zeros = np.zeros(EPISODE)
    for _ in range(ITEMS // EPISODE + 1):
        buffer.add(
            obs=observations[:-1], act=actions, rew=zeros, next_obs=observations[1:], done=zeros
        )
        buffer.on_episode_end()

    def run_cycles() -> float:
        for t in range(EPISODE):
            buffer.add(
                obs=observations[t], act=actions[t], rew=1.0, next_obs=observations[t + 1], done=0
            )
            batch = buffer.sample(BATCH)
            if prioritised:
                buffer.update_priorities(batch["indexes"], errors[t])
        buffer.on_episode_end()
        return EPISODE

    return measure_rate(run_cycles)


def make_case(name: str, work: str, **arguments: Any) -> Case:
    peer = Side("cpprb", measure_cpprb, arguments, peer="cpprb")
    return Case(
        name, f"{work}, 1M items", "cycles", Side("one run", measure_replaykit, arguments), [peer]
    )


CASES = [
    make_case("replay-prioritised", "Add, sample 256 with weights, update", prioritised=True),
    make_case("replay-uniform", "Add, sample 256", prioritised=False),
    make_case("replay-n-step", "Add, sample 256 three-step returns", prioritised=False, n_step=3),
]
