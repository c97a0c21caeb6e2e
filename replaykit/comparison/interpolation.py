"""Interpolation of runs onto a common grid of steps."""

from collections.abc import Sequence

import numpy as np

from replaykit.comparison.readers.types import LoggedRun


def create_step_grid(runs: Sequence[LoggedRun], max_points: int) -> np.ndarray:
    """Return at most `max_points` steps within the range that all `runs` cover, which may be empty.

    They are logged steps if those are few, or equal in all runs.
    """
    if not all(run.has_curve for run in runs):
        return np.empty(0)
    first, last = max(run.steps[0] for run in runs), min(run.steps[-1] for run in runs)
    run_steps = [run.steps[(first <= run.steps) & (run.steps <= last)] for run in runs]
    grid = np.unique(np.concatenate(run_steps))
    if len(grid) <= max_points:
        return grid
    if all(len(steps) == len(grid) for steps in run_steps):
        return grid[np.linspace(0, len(grid) - 1, max_points).round().astype(int)]
    return np.linspace(first, last, max_points)


def interpolate_runs(runs: Sequence[LoggedRun], steps: np.ndarray) -> np.ndarray:
    """Return the linearly interpolated values, of shape [runs, steps]."""
    return np.stack([np.interp(steps, run.steps, run.values) for run in runs])
