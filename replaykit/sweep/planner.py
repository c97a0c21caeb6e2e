"""Grouping runs into packs that fit in memory and keep every worker busy."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from replaykit.core.jobs import RunSettings
from replaykit.core.settings import Settings
from replaykit.errors import UsageError
from replaykit.sweep.pack import Pack
from replaykit.sweep.runs import Run

WORKER_BYTES = 800_000_000
"""The memory of Python, torch and the simulators, before any run, with torch's CUDA build."""
UNLIMITED = 2**62
BALANCE_BELOW_PACKS_PER_WORKER = 4
"""With fewer packs per worker than this, an uneven split leaves cores idle for long."""
MAX_LOAD_RATIO = 1.2
"""The busiest worker's load over the mean that is accepted, since smaller packs are slower."""


@dataclass(frozen=True)
class ResourceBudget:
    """What the workers share. A checkpoint is written beside the last one, so it counts twice."""

    workers: int
    memory_bytes: int
    disk_bytes: int

    def reserve_results(self, runs: Sequence[Run]) -> ResourceBudget:
        """This budget less the disk space that the results of `runs` will take."""
        return replace(self, disk_bytes=self.disk_bytes - estimate_result_bytes(runs))

    def compute_pack_size(self, group: Sequence[Run]) -> int:
        """The most runs of `group` in one pack. Raises UsageError if not even one fits."""
        largest = max(group, key=lambda run: run.settings.cached_memory_bytes)
        run_bytes = max(largest.settings.cached_memory_bytes, 1)
        if run_bytes + WORKER_BYTES > self.memory_bytes:
            advice = (
                _suggest_memory_reduction(largest.settings)
                if self.memory_bytes > WORKER_BYTES
                else f"a worker takes {WORKER_BYTES / 1e9:.1f} GB before any run, so free some"
            )
            raise UsageError(
                f"one run on {largest.labels['task']} needs {(run_bytes + WORKER_BYTES) / 1e9:,.1f}"
                f" GB of memory, but {self.memory_bytes / 1e9:.1f} GB is free: {advice}"
            )
        if 2 * run_bytes > self.disk_bytes:
            raise UsageError(
                f"the disk needs {(2 * run_bytes - self.disk_bytes) / 1e6:,.0f} MB more for the "
                f"results and one run's checkpoints ({2 * run_bytes / 1e6:,.0f} MB): change --out"
            )
        pack_bytes = min(
            self.memory_bytes // self.workers - WORKER_BYTES, self.disk_bytes // self.workers // 2
        )
        return max(1, min(pack_bytes // run_bytes, group[0].settings.get_max_pack_size()))

    def compute_worker_count(self, packs: Sequence[Pack]) -> int:
        """How many of `packs` can train at once."""
        pack_bytes = max([1, *(pack.memory_bytes for pack in packs)])
        by_memory = self.memory_bytes // (pack_bytes + WORKER_BYTES)
        return max(1, min(self.workers, len(packs), by_memory, self.disk_bytes // (2 * pack_bytes)))


def estimate_result_bytes(runs: Sequence[Run]) -> int:
    return sum(run.settings.estimate_result_bytes() for run in runs)


def plan_packs(
    runs: Iterable[Run], budget: ResourceBudget, create_pack: Callable[[Sequence[Run]], Pack]
) -> list[Pack]:
    """Packs for `runs`, longest first."""
    runs_by_key: dict[Hashable, list[Run]] = defaultdict(list)
    keys: dict[int, Hashable] = {}
    for run in runs:
        if id(run.settings) not in keys:  # Seeds share their settings.
            # A short run beside a long one would only make the pack compute padding.
            keys[id(run.settings)] = run.settings.get_pack_key(), run.settings.get_step_count()
        runs_by_key[keys[id(run.settings)]].append(run)

    groups = list(runs_by_key.values())
    pack_counts = [-(-len(group) // budget.compute_pack_size(group)) for group in groups]
    _balance_pack_counts(groups, pack_counts, budget.workers)
    packs = [
        create_pack(group[len(group) * index // count : len(group) * (index + 1) // count])
        for group, count in zip(groups, pack_counts, strict=True)
        for index in range(count)
    ]
    return sorted(
        packs, key=lambda pack: (-pack.estimated_cost, -pack.runs[0].settings.cached_memory_bytes)
    )


def compute_makespan(loads: Iterable[float], workers: int) -> float:
    """When the last worker ends, if each takes the next of `loads` as soon as it is free."""
    totals = [0.0] * workers
    for load in loads:
        heapq.heapreplace(totals, totals[0] + load)
    return max(totals)


def _balance_pack_counts(
    groups: Sequence[Sequence[Run]], pack_counts: list[int], workers: int
) -> None:
    """Split the longest packs until the workers would end at about the same time."""
    costs = [len(group) * group[0].settings.estimate_cost() for group in groups]
    while sum(pack_counts) < BALANCE_BELOW_PACKS_PER_WORKER * workers:
        loads = [cost / n for cost, n in zip(costs, pack_counts, strict=True) for _ in range(n)]
        makespan = compute_makespan(sorted(loads, reverse=True), workers)
        divisible = [index for index, group in enumerate(groups) if pack_counts[index] < len(group)]
        if not divisible or makespan <= MAX_LOAD_RATIO * sum(loads) / workers:
            return
        pack_counts[max(divisible, key=lambda index: costs[index] / pack_counts[index])] += 1


def _suggest_memory_reduction(settings: RunSettings) -> str:
    """Names the settings that save the most memory when each in turn is set to 1."""
    savings = {}
    for name, value, minimum in _list_size_settings(settings):
        with suppress(Exception):  # 1 is not a valid value of every setting.
            reduced = settings.replace(**{name: minimum}).estimate_memory_bytes()
            savings[f"{name}={value}"] = settings.cached_memory_bytes - reduced
    threshold = max([1, *savings.values()]) / 2
    causes = [setting for setting, saving in savings.items() if saving >= threshold]
    return f"lower {' or '.join(causes)}" if causes else "use a machine with more memory"


def _list_size_settings(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """(dotted name, value, minimum) of each setting that is an integer or a tuple of them."""
    for name, value in settings.values().items():
        if isinstance(value, Settings):
            yield from _list_size_settings(value, f"{prefix}{name}.")
        elif type(value) is int and value > 1:
            yield prefix + name, value, 1
        elif isinstance(value, tuple) and set(map(type, value)) == {int}:
            yield prefix + name, value, (1,) * len(value)
