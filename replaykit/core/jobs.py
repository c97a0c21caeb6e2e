"""The interface between a sweep and what it runs: settings, jobs and run results."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import Seed
from replaykit.core.settings import Natural, Settings

type Table = Mapping[str, Sequence[Any]]
"""Column name -> values."""

COMPLETE_STATUSES = ("finished", "diverged")
"""Divergence is a result. Only a failure is run again."""


@dataclass
class RunResult:
    """The output of one run."""

    scores: dict[str, float]
    """Columns of runs.csv."""
    curves: Table = field(default_factory=dict)
    """Columns of curves.csv, with `step` among them."""
    tables: Mapping[str, Table] = field(default_factory=dict)
    """Additional tables with independent rows, each exported as <name>.csv."""
    policy: Mapping[str, np.ndarray] = field(default_factory=dict)
    status: Literal["finished", "diverged", "failed"] = "finished"
    notes: Sequence[str] = ()
    """The cause of a failure, or warnings about the result."""


class RunProgress(NamedTuple):
    """What `status` shows of a run in training."""

    steps: int | None = None
    total_steps: int | None = None
    """None if the run's length in steps is not known in advance."""
    recent_returns: Sequence[float] = ()
    """Of its latest training episodes."""
    is_warming_up: bool = False
    """If true, its current speed does not predict the remaining time."""


class Job(Stateful, ABC):
    """A pack of runs in progress. It can be checkpointed between any two calls of `advance`."""

    @abstractmethod
    def advance(self) -> Mapping[int, RunResult]:
        """Do one unit of work. Returns the runs that just ended, by index in the pack."""

    @property
    @abstractmethod
    def done(self) -> bool: ...

    @property
    @abstractmethod
    def progress(self) -> float:
        """The completed fraction of the pack's work, from 0 to 1."""

    def get_curves(self, index: int) -> Table:
        """The rows that the run at `index` in the pack has logged so far."""
        return {}

    def get_run_progress(self, index: int) -> RunProgress:
        """The progress of the run at `index` in the pack."""
        return RunProgress()


class RunSettings(Settings):
    """Everything that defines a run except its seed."""

    stream: Natural = 0
    """Runs share random numbers (initial weights, episodes) when seed and stream both agree."""

    @classmethod
    def start(cls, runs: Sequence[Self], seeds: Sequence[Seed], device: str = "cpu") -> Job:
        """Build the job for a pack of runs whose `get_pack_key` agrees."""
        raise NotImplementedError

    def get_task_name(self) -> str:
        """The `task` column of the results, unless the study names it."""
        return type(self).__name__

    def check(self, device: str) -> None:
        """Raise a UsageError if this run cannot work. Called before any training."""

    def resolve_defaults(self) -> Self:
        """These settings with defaults that depend on other settings made explicit. Idempotent."""
        return self

    def get_id_salt(self) -> str:
        """Text to hash into the run id, if these settings meant another run in an older release."""
        return ""

    def restore_version_1_behavior(self) -> Self:
        """These settings, as they must be to resume a checkpoint of format 1."""
        return self

    def get_pack_key(self) -> tuple[Any, ...]:
        """Runs with equal keys may share a pack."""
        return (type(self),)

    def get_max_pack_size(self) -> int:
        """The pack size past which a larger pack is no faster."""
        return 64

    def estimate_memory_bytes(self) -> int:
        """Peak bytes that one run adds to a worker's memory and to a checkpoint."""
        return 0

    @cached_property
    def cached_memory_bytes(self) -> int:
        """`estimate_memory_bytes`, which the planner reads repeatedly for every run."""
        return self.estimate_memory_bytes()

    def estimate_result_bytes(self) -> int:
        """Disk bytes of the finished run."""
        return 30_000

    def get_step_count(self) -> float:
        """The run's length in steps."""
        return 1

    def estimate_cost(self) -> float:
        """Relative duration, in steps of a small environment, for planning and progress."""
        return self.get_step_count()

    @classmethod
    def estimate_seconds(cls, runs: Sequence[Self], device: str) -> float:
        """Time a short trial of this pack, and extrapolate to its end."""
        raise NotImplementedError

    def get_code_dependencies(self) -> list[Any]:
        """What the results depend on: classes, functions, module names and (name, text) facts."""
        return [type(part) for part in self.iter_nested()]

    def get_precision(self, device: str) -> str:
        """The floating-point precision in use. Runs that differ in it are never mixed silently."""
        return "float64"

    def get_worker_context(self) -> Any:
        """State of this process that `initialize_worker` receives in each worker."""
        return None

    def initialize_worker(self, context: Any) -> None:
        """Configure process-wide state of a worker from `context`."""


class Computation(RunSettings):
    """A run that takes seconds and is computed in one call: tabular and linear experiments."""

    def compute(self, seed: Seed) -> RunResult:
        raise NotImplementedError

    @classmethod
    def start(cls, runs: Sequence[Self], seeds: Sequence[Seed], device: str = "cpu") -> Job:
        return _SequentialJob(runs, seeds)

    @classmethod
    def estimate_seconds(cls, runs: Sequence[Self], device: str) -> float:
        runs[0].compute(0)  # A process's first call also loads or compiles kernels.
        trial_runs, start_time = select_evenly_spaced(runs, 4), time.perf_counter()
        for run in trial_runs:
            run.compute(0)
        return (time.perf_counter() - start_time) * len(runs) / len(trial_runs)


def select_evenly_spaced[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    """Split `items` into at most `max_count` equal segments, and return each one's middle item."""
    count = min(max_count, len(items))
    return [items[len(items) * (2 * segment + 1) // (2 * count)] for segment in range(count)]


class _SequentialJob(Job):
    checkpoint_exclude = ("runs", "seeds")

    def __init__(self, runs: Sequence[Computation], seeds: Sequence[Seed]) -> None:
        self.runs, self.seeds = runs, seeds
        self.completed_count = 0

    def advance(self) -> Mapping[int, RunResult]:
        run = self.completed_count
        result = self.runs[run].compute(self.seeds[run])
        self.completed_count += 1
        return {run: result}

    @property
    def done(self) -> bool:
        return self.completed_count == len(self.runs)

    @property
    def progress(self) -> float:
        return self.completed_count / len(self.runs)
