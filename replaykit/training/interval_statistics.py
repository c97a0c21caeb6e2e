"""Per-run statistics over the interval between two rows of curves.csv."""

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.kernels.jit import njit


class IntervalMean(Stateful):
    """Each run's mean of a quantity since its last `pop_mean`."""

    def __init__(self, run_count: int) -> None:
        self.total, self.count = np.zeros(run_count), np.zeros(run_count, np.int64)

    def add(self, values: np.ndarray) -> None:
        """Accumulate `values` [runs]."""
        self.total += values
        self.count += 1

    def pop_mean(self, run: int) -> float:
        """Return the mean of `run`, or NaN without values, and start its next interval."""
        mean = self.total[run] / self.count[run] if self.count[run] else np.nan
        self.total[run] = self.count[run] = 0
        return float(mean)


class IntervalPeak(Stateful):
    """Each run's maximum absolute value of a quantity since its last `pop_peak`."""

    def __init__(self, run_count: int) -> None:
        self.peak = np.zeros(run_count)

    def add(self, values: np.ndarray, active: np.ndarray) -> None:
        """Accumulate `values` [runs, ...] for the `active` runs."""
        _update_peaks(self.peak, values, active)

    def pop_peak(self, run: int) -> float:
        """Return the maximum of `run`, and start its next interval."""
        peak, self.peak[run] = float(self.peak[run]), 0
        return peak


@njit(cache=True)
def _update_peaks(peaks: np.ndarray, values: np.ndarray, active: np.ndarray) -> None:
    for i in np.ndindex(values.shape):
        if active[i[0]]:
            peaks[i[0]] = np.maximum(peaks[i[0]], abs(values[i]))  # NaN propagates.
