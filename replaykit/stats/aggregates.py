"""The statistics of Agarwal et al. (2021). Tasks have equal weight regardless of run counts."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.stats.bootstrap import compute_bootstrap_interval
from replaykit.stats.intervals import Estimate
from replaykit.stats.scores import Scores, require_same_tasks

ESTIMATE_COLUMNS = ["estimate", "ci_low", "ci_high"]


def _compute_iqm(values: np.ndarray, scores: Scores) -> np.ndarray:
    """Return the weighted mean after trimming the weight of ⌊n/4⌋ of the n runs from each end."""
    run_count = values.shape[-1]
    trim_count = run_count // 4
    if len(set(scores.counts)) == 1:
        return np.sort(values)[..., trim_count : run_count - trim_count].mean(axis=-1)
    order, trim_fraction = values.argsort(), trim_count / run_count
    cumulative_weights = scores.weights[order].cumsum(-1).clip(trim_fraction, 1 - trim_fraction)
    weights = np.diff(cumulative_weights, prepend=trim_fraction)
    return (np.take_along_axis(values, order, -1) * weights).sum(-1) / (1 - 2 * trim_fraction)


def _compute_median(values: np.ndarray, scores: Scores) -> np.ndarray:
    return np.median(np.add.reduceat(values, scores.starts, axis=-1) / scores.counts, axis=-1)


METRICS: dict[str, Callable[[np.ndarray, Scores], np.ndarray]] = {
    "iqm": _compute_iqm,
    "median": _compute_median,
    "mean": lambda values, scores: values @ scores.weights,
    "optimality_gap": lambda values, scores: 1 - np.minimum(values, 1) @ scores.weights,
}
"""Each function reduces the last axis of `values`, whose runs are ordered as `scores.pooled`."""


def aggregates(scores: Scores, *, reps: int = 50_000, seed: int = 0) -> pd.DataFrame:
    """Return the IQM, median, mean and optimality gap of `scores`, with bootstrap intervals.

    The columns are `metric, estimate, ci_low, ci_high`. `reps` is the number of resamples.
    """
    _require_run_shape(scores)

    def compute_statistic(indices: np.ndarray) -> np.ndarray:
        values = scores.pooled[indices]
        return np.stack([metric(values, scores) for metric in METRICS.values()], axis=1)

    intervals = compute_bootstrap_interval(compute_statistic, [scores], reps, seed)
    return _build_table("metric", list(METRICS), intervals)


def curve(
    scores: Scores, steps: ArrayLike, metric: str = "iqm", *, reps: int = 2_000, seed: int = 0
) -> pd.DataFrame:
    """Return `metric` at each of `steps`, from [runs, steps] `scores`. Resamples entire runs."""
    if metric not in METRICS:
        raise make_unknown_name_error("metric", metric, METRICS)
    _require_run_shape(scores, np.size(steps))
    by_step = np.ascontiguousarray(scores.pooled.T)

    def compute_statistic(indices: np.ndarray) -> np.ndarray:
        return np.stack([METRICS[metric](values[indices], scores) for values in by_step], axis=1)

    intervals = compute_bootstrap_interval(compute_statistic, [scores], reps, seed)
    return _build_table("step", steps, intervals)


def performance_profile(
    scores: Scores, thresholds: ArrayLike, *, reps: int = 2_000, seed: int = 0
) -> pd.DataFrame:
    """Return the fraction of runs in `scores` that are strictly above each of `thresholds`."""
    _require_run_shape(scores)
    weights_above = (scores.pooled[:, None] > np.asarray(thresholds)) * scores.weights[:, None]
    intervals = compute_bootstrap_interval(
        lambda indices: _count_occurrences(indices) @ weights_above, [scores], reps, seed
    )
    return _build_table("threshold", thresholds, intervals)


def probability_of_improvement(
    x: Scores, y: Scores, *, reps: int = 2_000, seed: int = 0
) -> Estimate:
    """Estimate P(a run of `x` outscores a run of `y`) on a random task. A tie counts as 0.5."""
    require_same_tasks(x, y)
    _require_run_shape(x)
    _require_run_shape(y)
    win_matrices = [(np.sign(x[task][:, None] - y[task]) + 1) / 2 for task in x]

    def compute_statistic(x_indices: np.ndarray, y_indices: np.ndarray) -> np.ndarray:
        x_counts = np.split(_count_occurrences(x_indices), x.starts[1:], axis=1)
        y_counts = np.split(_count_occurrences(y_indices), y.starts[1:], axis=1)
        tasks = zip(x_counts, win_matrices, y_counts, strict=True)
        return np.mean([((a @ wins) * b).sum(axis=1) / wins.size for a, wins, b in tasks], axis=0)

    return Estimate(*compute_bootstrap_interval(compute_statistic, [x, y], reps, seed).tolist())


def _require_run_shape(scores: Scores, *shape: int) -> None:
    if scores.pooled.shape[1:] != shape:
        expected = f"{shape[0]} scores" if shape else "one score"
        raise UsageError(f"expected {expected} per run, but scores has shape {scores.pooled.shape}")


def _count_occurrences(indices: np.ndarray) -> np.ndarray:
    """Count how often each run occurs in each resample of `indices` [reps, runs]."""
    reps, run_count = indices.shape
    flat_indices = (indices + run_count * np.arange(reps)[:, None]).ravel()
    return np.bincount(flat_indices, minlength=indices.size).reshape(indices.shape).astype(float)


def _build_table(name: str, keys: ArrayLike | Sequence[str], intervals: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({name: keys, **dict(zip(ESTIMATE_COLUMNS, intervals, strict=True))})
