"""The tiny DreamerV3 on Pendulum: what a pack gains, and what Curious Replay costs."""

import numpy as np

from benchmarks.agents import measure_agent
from benchmarks.harness import Case, Side, Timing, measure_rate

STORED_STEPS, ENV_COUNT = 1_000_000, 500


def measure_tiny_dreamer(runs: int) -> Timing:
    from replaykit.agents.dreamer import TINY_DREAMER

    return measure_agent(
        TINY_DREAMER.replace(env="Pendulum-v1", warmup_steps=100), runs, per="update"
    )


def measure_full_replay(replay: str, learn: bool) -> Timing:
    """Whole updates, or only the replay's part of them: sampling windows and refreshing steps."""
    import torch

    from replaykit.agents.dreamer import TINY_DREAMER

    settings = TINY_DREAMER.replace(
        env="Pendulum-v1", replay=replay, steps=STORED_STEPS, envs=ENV_COUNT
    )
    settings.initialize_worker(settings.get_worker_context())
    agent, rng = (
        settings.build_agent([settings], [0], torch.device("cpu")),
        np.random.default_rng(0),
    )
    observation, action = rng.random((1, ENV_COUNT, 3), np.float32), rng.random((1, ENV_COUNT, 1))
    for t in range(1, STORED_STEPS // ENV_COUNT + 1):  # Many environments at once fill it quickly.
        last = np.full((1, ENV_COUNT), t % 200 == 0)
        agent.replay.add(observation, action, action[..., 0], observation, 0 * last, last)
    loss = rng.random((1, settings.batch_size, settings.batch_length), np.float32)

    def run_workload() -> float:
        for _ in range(10):
            if learn:
                agent.update()
            else:
                agent.replay.update(agent.replay.sample(settings.batch_size), loss=loss)
        return 10

    return measure_rate(run_workload)


def make_uniform_case(name: str, work: str, learn: bool) -> Case:
    curious, uniform = (
        Side(f"{replay} replay", measure_full_replay, {"replay": replay, "learn": learn})
        for replay in ("curious", "uniform")
    )
    return Case(name, work, "updates", curious, [uniform])


CASES = [
    Case(
        "dreamer-pack",
        "Tiny DreamerV3 on Pendulum, batch 8 × 16, float32",
        "updates",
        Side("pack of 16", measure_tiny_dreamer, {"runs": 16}),
        [Side("one run", measure_tiny_dreamer, {"runs": 1})],
    ),
    make_uniform_case("curious-update", "One tiny DreamerV3 update, 1M stored steps", learn=True),
    make_uniform_case("curious-sampler", "The replay's part of that update", learn=False),
]
