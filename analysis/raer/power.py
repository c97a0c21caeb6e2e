"""The probability that a claim on a ratio of returns is supported, if the published ratio holds."""

from collections.abc import Collection

import numpy as np
from scipy.special import nctdtr

from replaykit.stats.intervals import compute_t_margin

MIN_POWER = 0.8
LOG_RETURN_SD = {"Walker2d": 0.109, "Hopper": 0.311, "HalfCheetah": 0.098}
"""The assumed s.d. of a run's log final return: s.d. / mean of SimbaV2's SAC at 1M steps."""


def compute_power(
    ratio: float, tasks: Collection[str], seed_count: int, above: float, below: float = np.inf
) -> float:
    """The probability that Welch's interval lies within (`above`, `below`), at a true `ratio`.

    With two finite bounds this is a lower bound, since it adds their two failure probabilities.
    """
    variances = np.array([LOG_RETURN_SD[task] for task in tasks] * 2) ** 2 / seed_count
    standard_error = np.sqrt(variances.sum()) / len(tasks)
    degrees_of_freedom = (seed_count - 1) * variances.sum() ** 2 / (variances**2).sum()
    noncentralities = np.log([ratio / above, below / ratio]) / standard_error
    failure_probabilities = nctdtr(
        degrees_of_freedom,
        noncentralities[~np.isinf(noncentralities)],
        compute_t_margin(1, degrees_of_freedom),
    )
    return float(np.maximum(0, 1 - failure_probabilities.sum()))
