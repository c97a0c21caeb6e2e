"""A whole sweep on two workers and on one."""

import os
import tempfile
import time

from benchmarks.harness import Case, Side, Timing


def measure_sweep(workers: int) -> Timing:
    """Steps per second of wall time, starting the workers and writing the results included."""
    import replaykit

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))  # The harness pins one core.
    runs, steps = 128, 10_000
    started, start_seconds = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as out:
        replaykit.train(
            "dqn", "CartPole-v1", steps=steps, seeds=range(runs), workers=workers, out=out
        )
    return Timing([runs * steps / (time.perf_counter() - started)], start_seconds)


CASES = [
    Case(
        "workers",
        "A sweep of 128 DQN runs of 10,000 steps, by the wall clock",
        "steps",
        Side("two workers", measure_sweep, {"workers": 2}),
        [Side("one worker", measure_sweep, {"workers": 1})],
    )
]
