"""Timing the sides of a benchmark in turn, each in its own process on the same core.

A shared machine's speed drifts within seconds, so the sides alternate in short turns once warm.
This module runs in the peers' environments too, so it uses only the standard library.
"""

import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
TURN_SECONDS, TURNS_PER_ROUND = 0.4, 4
_READY = "ready for a turn\n"


class Timing(NamedTuple):
    rates: list[float]
    """Units of work per CPU-second, once warm: one for each turn."""
    start_seconds: float
    """CPU time before that: imports, compilation, filling buffers and warming up."""


@dataclass(frozen=True)
class Side:
    label: str
    function: Callable[..., Timing]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    peer: str | None = None
    """The name of its environment: the stem of a requirements file in benchmarks/peers."""

    def find_python(self) -> Path | None:
        """The interpreter that runs this side, or None if its environment failed to install."""
        if self.peer is None:
            return Path(sys.executable)
        directory = ROOT / ".venv-peers" / self.peer
        return directory / "bin" / "python" if (directory / ".installed").exists() else None


@dataclass(frozen=True)
class Case:
    name: str
    description: str
    """What is timed, for the table."""
    unit: str
    subject: Side
    baselines: Sequence[Side]


def measure_turn(workload: Callable[[], float], seconds: float = TURN_SECONDS) -> float:
    """The rate of `workload`, which returns its unit count, over at least `seconds`."""
    started, units = time.process_time(), 0.0
    while (elapsed := time.process_time() - started) < seconds:
        units += workload()
    return units / elapsed


def measure_rate(workload: Callable[[], float]) -> Timing:
    """Warm `workload` up, and then time one turn for each line on standard input."""
    workload()
    timing = Timing([], time.process_time())
    print(f"\n{_READY}", end="", flush=True)
    while sys.stdin.readline():
        timing.rates.append(measure_turn(workload))
        print(f"\n{_READY}", end="", flush=True)
    return timing


def measure_sides(sides: Sequence[Side], rounds: int, env: Mapping[str, str]) -> list[Timing]:
    """Each side's rate in each of `rounds`, with the variables `env` set.

    Sides that time themselves once, without `measure_rate`, start again for each round.
    """
    timings = _run_sides(sides, rounds * TURNS_PER_ROUND, env)
    if len(timings[0].rates) == 1:
        repeats = [timings, *(_run_sides(sides, 0, env) for _ in range(rounds - 1))]
        return [
            timing._replace(rates=[repeat[index].rates[0] for repeat in repeats])
            for index, timing in enumerate(timings)
        ]
    return [
        timing._replace(rates=list(map(fmean, batched(timing.rates, TURNS_PER_ROUND))))
        for timing in timings
    ]


def _run_sides(sides: Sequence[Side], turn_count: int, env: Mapping[str, str]) -> list[Timing]:
    with ExitStack() as stack:
        processes, last_lines = [], []
        for side in sides:
            call = [side.function.__module__, side.function.__name__, json.dumps(side.arguments)]
            process: Any = subprocess.Popen(
                [str(side.find_python()), "-m", "benchmarks.harness", *call],
                cwd=ROOT,
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            last_lines.append(_wait_until_ready(process))
        for _ in range(turn_count if _READY in last_lines else 0):
            for process in processes:
                print(file=process.stdin, flush=True)
                _wait_until_ready(process)
        for index, process in enumerate(processes):
            process.stdin.close()
            last_lines[index] = _wait_until_ready(process) or last_lines[index]
    return [Timing(*json.loads(line)) for line in last_lines]


def _wait_until_ready(process: Any) -> str:
    """The last line that `process` prints before it awaits a turn or exits."""
    line = ""
    for line in process.stdout:
        if line == _READY:
            return line
    if process.wait():
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return line


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    module, function, arguments = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(module), function)(**json.loads(arguments))))
