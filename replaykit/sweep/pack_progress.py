"""A pack's steps, recent returns and remaining time: written by its worker, read by `status`."""

import json
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

from replaykit.core.checkpoint import read_saved_scalars
from replaykit.core.jobs import Job
from replaykit.sweep.pack_directory import PackDirectory
from replaykit.sweep.runs import Run

RATE_WINDOW_SECONDS = 3600

type Snapshot = dict[str, dict[str, Any]]
"""Run id -> fields of its `RunStatus`."""


class ProgressTracker:
    """Takes snapshots of `job`, which trains `runs`."""

    def __init__(
        self, job: Job, runs: Sequence[Run], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._job, self._runs, self._clock = job, runs, clock
        self._history: deque[tuple[float, float]] = deque()
        """(time, completed fraction) of the snapshots in the rate's window."""
        self._start_time = 0.0

    def take_snapshot(self) -> Snapshot:
        progresses = [self._job.get_run_progress(index) for index in range(len(self._runs))]
        is_warming_up = any(progress.is_warming_up for progress in progresses)
        seconds_left = None if is_warming_up else self._estimate_seconds_left()
        return {
            run.id: {
                "method": _format_arm(run.labels),
                "task": str(run.labels["task"]),
                "seed": run.seed,
                "steps": progress.steps,
                "total_steps": progress.total_steps,
                "recent_return": fmean(returns) if (returns := progress.recent_returns) else None,
                "seconds_left": seconds_left,
            }
            for run, progress in zip(self._runs, progresses, strict=True)
        }

    def _estimate_seconds_left(self) -> float | None:
        """From the latter half of this worker's time, which omits compilation and resumed work."""
        now, fraction, history = self._clock(), self._job.progress, self._history
        if not history:
            self._start_time = now
        history.append((now, fraction))
        window_start = now - min((now - self._start_time) / 2, RATE_WINDOW_SECONDS)
        while len(history) > 2 and history[1][0] <= window_start:
            history.popleft()
        first_time, first_fraction = history[0]
        if fraction <= first_fraction:
            return None
        return (1 - fraction) * (now - first_time) / (fraction - first_fraction)


def read_snapshot(directory: PackDirectory, *, is_running: bool) -> Snapshot:
    """The latest snapshot, or else the one in the checkpoint, from which the pack will resume."""
    if not is_running and directory.checkpoint_path.exists():
        return json.loads(read_saved_scalars(directory.checkpoint_path).get("snapshot", "{}"))
    snapshot: Snapshot = {}
    with suppress(FileNotFoundError, ValueError):  # It has just finished, or the power was cut.
        snapshot = json.loads(directory.snapshot_path.read_bytes())
    lost_progress = {"steps": 0, "recent_return": None, "seconds_left": None}
    return snapshot if is_running else {i: run | lost_progress for i, run in snapshot.items()}


def _format_arm(labels: Mapping[str, Any]) -> str:
    """The method, and the value of each axis that the task does not already name."""
    axes = [
        f"{name}={value}"
        for name, value in labels.items()
        if name != "method" and value != labels["task"]
    ]
    return ", ".join([str(labels["method"]), *axes])
