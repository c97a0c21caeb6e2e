"""The columns and bins of replay_histograms.csv, which training writes and figures read."""

from typing import NamedTuple

import numpy as np

TABLE_NAME = "replay_histograms"
INTERVAL_COUNT = 20
BIN_COUNT = 32
BIN_COLUMNS = [f"bin_{index}" for index in range(BIN_COUNT)]
QUANTITIES = ("collected", "age", "count", "priority", "weighted_collected", "weight")
"""The `collected` quantities have linear bins, of the same width as the intervals."""


class LogBins(NamedTuple):
    """Bin k > 0 starts at 2^((k − `unit_bin`) / `bins_per_octave`), and bin 0 at 0."""

    bins_per_octave: int
    unit_bin: int

    def compute_edges(self) -> np.ndarray:
        """The edges [BIN_COUNT + 1], as if the first and the last bin were not open-ended."""
        return 2.0 ** ((np.arange(BIN_COUNT + 1) - self.unit_bin) / self.bins_per_octave)


LOG_BINS = {
    "age": LogBins(1, 1),
    "count": LogBins(1, 1),
    "priority": LogBins(2, 11),
    "weight": LogBins(3, 22),
}
