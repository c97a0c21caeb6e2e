"""95% confidence intervals that keep their coverage with few runs, unlike percentile bootstraps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from replaykit.stats.scores import Scores, is_constant, require_same_tasks

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A point estimate and its interval, which is NaN with one run or with identical scores."""

    value: float
    low: float
    high: float


def mean_interval(scores: Scores) -> Estimate:
    """Estimate the mean over tasks of the mean over runs of `scores`, with Student's t."""
    return estimate_weighted_means([(1 / len(scores), runs) for runs in scores.values()])


def mean_difference(a: Scores, b: Scores) -> Estimate:
    """Estimate the mean over tasks of mean(`a`) − mean(`b`), with Welch's t."""
    require_same_tasks(a, b)
    weight = 1 / len(a)
    return estimate_weighted_means(
        [(weight, a[task]) for task in a] + [(-weight, b[task]) for task in b]
    )


def estimate_weighted_means(terms: Sequence[tuple[float, np.ndarray]]) -> Estimate:
    """Estimate Σ weight · mean(sample) over independent (weight, sample) `terms`.

    The t interval uses Satterthwaite's degrees of freedom. A constant sample contributes no
    variance, and if all samples are constant there is no interval.
    """
    value = float(sum(weight * sample.mean() for weight, sample in terms))
    run_counts = np.array([len(sample) for _, sample in terms])
    if run_counts.min() < 2 or all(is_constant(sample) for _, sample in terms):
        return Estimate(value, np.nan, np.nan)
    variances = np.array([weight**2 * sample.var(ddof=1) for weight, sample in terms]) / run_counts
    degrees_of_freedom = 1 / ((variances / variances.sum()) ** 2 / (run_counts - 1)).sum()
    margin = float(compute_t_margin(np.sqrt(variances.sum()), degrees_of_freedom))
    return Estimate(value, value - margin, value + margin)


def compute_t_margin(
    standard_error: ArrayLike, degrees_of_freedom: ArrayLike, comparison_count: int = 1
) -> np.ndarray:
    """Return the half-width of a 95% t interval, elementwise.

    With Bonferroni's correction, `comparison_count` such intervals all hold with 95% probability.
    """
    tail = (1 - CONFIDENCE) / (2 * comparison_count)
    quantile = stdtrit(np.asarray(degrees_of_freedom, float), 1 - tail)
    return quantile * np.asarray(standard_error)


def proportion(events: ArrayLike) -> Estimate:
    """Estimate the fraction of true `events`, with Wilson's interval, which is valid at 0 and 1."""
    from scipy.stats import binomtest  # Too slow to import with every study file.

    events = np.asarray(events, bool)
    if not events.size:
        return Estimate(np.nan, np.nan, np.nan)
    low, high = binomtest(int(events.sum()), events.size).proportion_ci(CONFIDENCE, "wilson")
    return Estimate(float(events.mean()), float(low), float(high))


def proportion_difference(a: ArrayLike, b: ArrayLike) -> Estimate:
    """Estimate proportion(`a`) − proportion(`b`), with Newcombe's (1998) hybrid score interval."""
    p, q = proportion(a), proportion(b)
    value = p.value - q.value
    lower_margin = float(np.hypot(p.value - p.low, q.high - q.value))
    upper_margin = float(np.hypot(p.high - p.value, q.value - q.low))
    return Estimate(value, value - lower_margin, value + upper_margin)
