"""The stratified bootstrap: runs are resampled within each task, and tasks are fixed."""

from collections.abc import Callable, Sequence

import numpy as np

from replaykit.errors import UsageError
from replaykit.stats.intervals import CONFIDENCE
from replaykit.stats.scores import Scores, is_constant

MAX_REPS = 1_000_000
_CHUNK_SIZE = 2**17
"""The number of values resampled at a time, chosen to fit in the CPU cache."""


def compute_bootstrap_interval(
    statistic: Callable[..., np.ndarray], samples: Sequence[Scores], reps: int, seed: int
) -> np.ndarray:
    """Return the estimate and its 95% percentile interval over `reps` resamples, as [3, ...].

    `statistic` takes indices [reps, runs] into `pooled` for each of `samples`, and returns
    [reps, ...]. The interval is NaN if a sample has one run per task, or if no score varies.
    """
    check_resampling(reps, seed)
    estimate = statistic(*(np.arange(len(sample.pooled))[None] for sample in samples))[0]
    if any(sample.counts.max() < 2 for sample in samples) or all(
        is_constant(runs) for sample in samples for runs in sample.values()
    ):
        return np.stack([estimate, *np.full((2, *estimate.shape), np.nan)])

    rng = np.random.default_rng(seed)
    chunk_reps = max(1, _CHUNK_SIZE // max(len(sample.pooled) for sample in samples))
    resampled = [
        statistic(*(_sample_indices(s, min(chunk_reps, reps - start), rng) for s in samples))
        for start in range(0, reps, chunk_reps)
    ]
    tail = (1 - CONFIDENCE) / 2
    return np.stack([estimate, *np.quantile(np.concatenate(resampled), [tail, 1 - tail], axis=0)])


def check_resampling(reps: int, seed: int) -> None:
    """Raise a UsageError if `reps` or `seed` is out of range."""
    if not 1 <= reps <= MAX_REPS:
        raise UsageError(f"reps={reps}: must be from 1 to {MAX_REPS:,}")
    if seed < 0:
        raise UsageError(f"seed={seed}: must not be negative")


def _sample_indices(scores: Scores, reps: int, rng: np.random.Generator) -> np.ndarray:
    counts, starts = scores.counts.repeat(scores.counts), scores.starts.repeat(scores.counts)
    return starts + (rng.random((reps, len(counts))) * counts).astype(np.intp)
