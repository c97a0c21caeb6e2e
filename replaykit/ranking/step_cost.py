"""What a step costs with each replay method, on this machine."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from replaykit.core.execution_mode import use_eager_mode
from replaykit.ranking.suite import REFERENCE_METHOD, Suite
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.pool import create_process_pool
from replaykit.training.loop import TrainingLoop

ROUND_COUNT, ROUND_SECONDS = 6, 0.2
MIN_COUNT = 20


def measure_step_costs(
    suite: Suite, methods: Mapping[str, Mapping[str, Any]], execution: ExecutionConfig
) -> pd.DataFrame:
    """The time of a training step with each of `methods` and with uniform replay.

    Each is a pack of the suite's seeds on its first task, with a full replay.
    """
    methods = {REFERENCE_METHOD: suite.baselines[REFERENCE_METHOD], **methods}
    task = next(iter(suite.tasks))
    experiment = replace(
        suite.experiment, methods=methods, seeds=[0], where=lambda labels: labels["task"] == task
    )
    arms = [run.settings for run in experiment.create_runs()]
    arguments = arms, arms[0].get_worker_context(), len(suite.experiment.seeds), execution
    executor = create_process_pool(1)
    try:
        seconds = pd.Series(executor.submit(_time_steps, *arguments).result())
    finally:
        executor.shutdown(kill_workers=True)
    columns = {"microseconds_per_step": 1e6 * seconds, "relative_to_uniform": seconds / seconds[0]}
    return pd.DataFrame({"method": list(methods), "task": task, **columns})


def _time_steps(
    arms: list[Any], context: Any, pack_size: int, execution: ExecutionConfig
) -> list[float]:
    """Seconds per step of one run of each of `arms`. They take turns, since the load drifts."""
    arms[0].initialize_worker(context)
    with use_eager_mode(execution.eager):
        device = execution.local_device
        timers = [StepTimer(_start_with_full_replay(arm, pack_size, device)) for arm in arms]
        for round_number in range(1, ROUND_COUNT + 1):
            for timer in timers:
                timer.advance_until(round_number * ROUND_SECONDS)
    return [timer.compute_seconds_per_step() for timer in timers]


class StepTimer:
    """Times acting and updating separately, since a method may update in long bursts."""

    def __init__(self, loop: TrainingLoop) -> None:
        self.loop = loop
        self.acting_seconds = self.update_seconds = 0.0
        self.step_count = self.update_count = 0
        """Both are summed over the runs of the pack."""

    def advance_until(self, total_seconds: float) -> None:
        """Train until `total_seconds`, and `MIN_COUNT` steps and updates per run, are timed."""
        agent = self.loop.agent
        while not self.loop.done and (
            self.acting_seconds + self.update_seconds < total_seconds
            or min(self.step_count, self.update_count) < MIN_COUNT * len(agent.runs)
        ):
            steps, updates, start_time = agent.steps.sum(), agent.updates, time.process_time()
            self.loop.advance()
            elapsed_seconds = time.process_time() - start_time
            if agent.updates > updates:
                self.update_seconds += elapsed_seconds
                self.update_count += len(agent.runs)
            else:
                self.acting_seconds += elapsed_seconds
                self.step_count += int(agent.steps.sum() - steps)

    def compute_seconds_per_step(self) -> float:
        """The time of one run's step, with the updates that the step calls for."""
        updates_per_step = float(self.loop.updates_per_step[0])
        seconds_per_update = self.update_seconds / max(self.update_count, 1)
        return self.acting_seconds / max(self.step_count, 1) + updates_per_step * seconds_per_update


def _start_with_full_replay(settings: Any, pack_size: int, device: str) -> TrainingLoop:
    """A pack that has acted without updates until then, and has captured its update."""
    warmup_steps = min(settings.capacity, settings.steps // 2)
    settings = settings.replace(warmup_steps=warmup_steps, eval_episodes=0)
    job: TrainingLoop = settings.start([settings] * pack_size, range(pack_size), device)
    while not job.done and job.get_run_progress(0).is_warming_up:
        job.advance()
    return job
