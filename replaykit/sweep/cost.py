"""Estimating the time, memory and disk space of a sweep before it starts."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from replaykit.core.execution_mode import use_eager_mode
from replaykit.core.jobs import RunSettings, select_evenly_spaced
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.inventory import RunInventory
from replaykit.sweep.pack import Pack
from replaykit.sweep.planner import (
    UNLIMITED,
    WORKER_BYTES,
    ResourceBudget,
    compute_makespan,
    estimate_result_bytes,
)
from replaykit.sweep.pool import LocalPool, create_process_pool
from replaykit.sweep.resumption import plan_sweep
from replaykit.sweep.runs import Run
from replaykit.sweep.study import Experiment

MAX_TRIALS_PER_AGENT = 8
TRIAL_TIMEOUT_SECONDS = 20.0
"""After this long, only an agent's first trial still starts."""
OVERHEAD_SECONDS = 10.0
"""Starting the workers, and writing the results and figures."""


@dataclass(frozen=True)
class Cost:
    runs: int
    missing: int
    """The runs to train. The remaining fields describe those alone."""
    steps: int
    packs: int
    workers: int
    worker_bytes: int
    """The peak memory of one worker."""
    disk_bytes: int
    core_seconds: float
    seconds: float
    notice: str | None = None

    def __str__(self) -> str:
        if not self.missing:
            return f"All {self.runs:,} runs are done."
        return (
            f"runs:    {self.missing:,} to do of {self.runs:,}, in {self.packs:,} packs\n"
            f"steps:   {self.steps:,}\n"
            f"memory:  up to {self.worker_bytes / 1e9:.1f} GB a worker\n"
            f"disk:    {self.disk_bytes / 1e6:,.0f} MB of results, and checkpoints while it runs\n"
            f"time:    about {_format_duration(self.seconds)} on {self.workers} workers "
            f"({self.core_seconds / 3600:,.2f} core-hours), from short trials on this machine"
        ) + (f"\n{self.notice}" if self.notice else "")


def describe_experiment(experiment: Experiment, runs: Sequence[Run]) -> str:
    """The protocol of `experiment`: its axes, and the settings that all its `runs` share."""
    lines = [f"{experiment.name or 'main experiment'}: {len(runs):,} runs"]
    for axis in runs[0].labels:
        values = dict.fromkeys(str(run.labels[axis]) for run in runs)
        lines.append(f"  {axis} ({len(values)}): {', '.join(values)}")
    lines.append(f"  seeds: {', '.join(map(str, experiment.seeds))}")
    arms = [run.settings for run in runs[:: len(experiment.seeds)]]
    step_counts = sorted({arm.get_step_count() for arm in arms})
    lines.append(f"  steps a run: {', '.join(f'{count:,}' for count in step_counts)}")
    shared = [
        f"{name}={value!r}"
        for name, value in arms[0].values().items()
        if value not in (None, (), {}) and all(getattr(arm, name, None) == value for arm in arms)
    ]
    return "\n".join([*lines, f"  settings: {', '.join(shared)}"])


def estimate_sweep_cost(inventory: RunInventory) -> Cost:
    """The cost of the pending runs of `inventory`, from short trials on this machine."""
    pending, execution = inventory.list_pending(), inventory.execution
    pool = LocalPool(execution.workers)
    # A run too large for this machine still has a cost on another.
    max_run_bytes = max(
        (run.settings.estimate_memory_bytes() for run in select_evenly_spaced(pending, 1000)),
        default=0,
    )
    memory_bytes = max(pool.memory_bytes, 2 * (max_run_bytes + WORKER_BYTES))
    packs, _ = plan_sweep(inventory, pending, ResourceBudget(pool.workers, memory_bytes, UNLIMITED))
    workers = max(1, min(pool.workers, len(packs)))
    local_budget = ResourceBudget(pool.workers, pool.memory_bytes, UNLIMITED)
    seconds = _estimate_pack_seconds(packs, local_budget.compute_worker_count(packs), execution)
    return Cost(
        runs=len(inventory.runs),
        missing=len(pending),
        steps=int(sum(run.settings.get_step_count() for run in pending)),
        packs=len(packs),
        workers=workers,
        worker_bytes=WORKER_BYTES + max((pack.memory_bytes for pack in packs), default=0),
        disk_bytes=estimate_result_bytes(pending),
        core_seconds=sum(seconds),
        seconds=OVERHEAD_SECONDS + compute_makespan(seconds, workers),
        notice=inventory.describe_emulation(pending),
    )


def _estimate_pack_seconds(
    packs: Sequence[Pack], workers: int, execution: ExecutionConfig
) -> list[float]:
    """Time a sample of each agent's packs, and extrapolate to the others by estimated cost.

    Trials run concurrently, as the packs will: cores share caches, and may be hyperthreads.
    """
    packs_by_agent: dict[type, list[Pack]] = defaultdict(list)
    for pack in packs:
        packs_by_agent[type(pack.runs[0].settings)].append(pack)
    groups = packs_by_agent.values()
    samples = [select_evenly_spaced(group, MAX_TRIALS_PER_AGENT) for group in groups]
    deadline = time.time() + TRIAL_TIMEOUT_SECONDS
    executor, trials = create_process_pool(min(workers, sum(map(len, samples))) or 1), {}
    try:
        for sample in samples:
            for index, pack in enumerate(sample):
                trials[id(pack)] = executor.submit(
                    _run_trial,
                    pack.settings,
                    [settings.get_worker_context() for settings in pack.settings],
                    deadline if index else math.inf,
                    execution.local_device,
                    execution.eager,
                )
        seconds = {key: s for key, trial in trials.items() if (s := trial.result()) is not None}
    finally:
        executor.shutdown(kill_workers=True)
    for group in groups:
        timed = [pack for pack in group if id(pack) in seconds]
        rate = sum(seconds[id(pack)] for pack in timed) / sum(pack.estimated_cost for pack in timed)
        for pack in group:
            seconds.setdefault(id(pack), pack.estimated_cost * rate)
    return [seconds[id(pack)] for pack in packs]


def _run_trial(
    runs: Sequence[RunSettings], contexts: Sequence[Any], deadline: float, device: str, eager: bool
) -> float | None:
    if time.time() > deadline:
        return None
    for settings, context in zip(runs, contexts, strict=True):
        settings.initialize_worker(context)
    with use_eager_mode(eager):
        return runs[0].estimate_seconds(runs, device)


def _format_duration(seconds: float) -> str:
    for unit, length in (("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s"
