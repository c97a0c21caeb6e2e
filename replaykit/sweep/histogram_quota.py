"""Limits replay_histograms.csv to a few runs, since each adds about 10 kB. The store has all."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from replaykit.core.histogram_format import BIN_COLUMNS
from replaykit.sweep.runs import Run

MAX_HISTOGRAM_RUNS = 48


class HistogramQuota:
    """Gives the arms of `runs` equal numbers of runs, or the first tasks' arms one run each."""

    def __init__(self, runs: Sequence[Run]) -> None:
        arms = {id(run.labels): run.labels["task"] for run in runs}  # Seeds share their labels.
        task_order = {task: index for index, task in enumerate(dict.fromkeys(arms.values()))}
        selected_arms = set(sorted(arms, key=lambda a: task_order[arms[a]])[:MAX_HISTOGRAM_RUNS])
        self._arms = {run.id: id(run.labels) for run in runs if id(run.labels) in selected_arms}
        self._runs_per_arm = MAX_HISTOGRAM_RUNS // max(len(selected_arms), 1)
        self._run_counts: Counter[int] = Counter()

    def admit_run(self, run_id: str) -> bool:
        """Count a run that has histograms, and return whether they are exported."""
        if (arm := self._arms.get(run_id)) is None:
            return False
        self._run_counts[arm] += 1
        return self._run_counts[arm] <= self._runs_per_arm


def format_histograms(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with every bin's column, and NaN for a count of 0, which is most of its cells."""
    bins = table.reindex(columns=BIN_COLUMNS)
    return table.drop(columns=BIN_COLUMNS, errors="ignore").join(bins.where(bins > 0))
