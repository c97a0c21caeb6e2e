"""Estimating a pack's duration from a trial of about a second."""

import math
import time
from collections.abc import Callable, Sequence
from timeit import timeit

from replaykit.training.hyperparameters import Hyperparameters
from replaykit.training.loop import DEFAULT_LOG_COUNT, TrainingLoop

TRIAL_SECONDS = 0.3
TRIAL_STEPS = 20_000
DEFAULT_EPISODE_LENGTH = 1_000
"""Assumed where the environment has no time limit."""
MAX_EPISODES_PER_RUN = 200
"""Episodes lengthen as an agent learns, so their mean is assumed to be at least steps / this."""


def estimate_pack_seconds(runs: Sequence[Hyperparameters], device: str) -> float:
    """Time acting and updating separately on `device`, and extrapolate to the end of `runs`."""
    trial_runs = [
        run.replace(steps=min(run.steps, TRIAL_STEPS), warmup_steps=0, episodes=None)
        for run in runs
    ]
    settings = trial_runs[0]
    settings.start([settings], [0], device)  # A process's first start also imports and compiles.
    start_time = time.perf_counter()
    loop = settings.start(trial_runs, range(len(runs)), device)
    assert isinstance(loop, TrainingLoop)
    startup_seconds = time.perf_counter() - start_time
    agent, max_calls = loop.agent, settings.steps // settings.envs

    act_seconds = _measure_seconds_per_call(lambda: loop.act(loop.active), max_calls // 2)
    while not agent.replay.items.size.all() and agent.steps.max() < settings.steps:
        loop.act(loop.active)
    can_update = agent.replay.items.size.all()
    update_seconds = _measure_seconds_per_call(loop.update, max_calls) if can_update else 0

    steps = max(run.steps + _estimate_evaluation_steps(run, loop) for run in runs)
    updates = max((run.steps - run.warmup_steps) * run.updates_per_step for run in runs)
    return startup_seconds + act_seconds * steps / settings.envs + update_seconds * updates


def _estimate_evaluation_steps(run: Hyperparameters, trial: TrainingLoop) -> float:
    interval = run.eval_every or run.log_every
    evaluation_count = -(-run.steps // interval) if interval else DEFAULT_LOG_COUNT
    return evaluation_count * run.eval_episodes * _estimate_episode_length(run, trial)


def _estimate_episode_length(run: Hyperparameters, trial: TrainingLoop) -> float:
    max_length = min(run.get_spaces().time_limit or DEFAULT_EPISODE_LENGTH, run.max_eval_steps)
    lengths = [
        length for logger in trial.loggers for length in logger.episodes.columns.get("length", [])
    ]
    untrained_length = sum(lengths) / len(lengths) if lengths else max_length
    # Learning can move the length anywhere between these two, so take their geometric mean.
    length = math.sqrt(untrained_length * max_length)
    return min(max(length, run.steps / MAX_EPISODES_PER_RUN), max_length)


def _measure_seconds_per_call(function: Callable[[], None], max_calls: int) -> float:
    """Excludes the first call, which captures kernels, and the slowest, which may compile one."""
    function()
    call_count, total_seconds, max_seconds = 0, 0.0, 0.0
    while call_count < 2 or (
        call_count < max_calls - 1 and total_seconds - max_seconds < TRIAL_SECONDS
    ):
        seconds = timeit(function, number=1)
        call_count += 1
        total_seconds += seconds
        max_seconds = max(max_seconds, seconds)
    return (total_seconds - max_seconds) / (call_count - 1)
