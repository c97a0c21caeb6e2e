"""One method's scores, by task and run. Keying by task prevents swapping the two axes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replaykit.errors import UsageError

ROUNDING_TOLERANCE = 1e-12
"""Values whose spread is below this fraction of their magnitude count as identical."""


class Scores(Mapping[str, np.ndarray]):
    """task -> [runs], or [runs, points] for curves. Tasks may have different numbers of runs.

    Tasks and runs are sorted, so that no result depends on the input order.
    """

    def __init__(self, by_task: Mapping[str, ArrayLike]) -> None:
        if not by_task:
            raise UsageError("there are no scores")
        self._by_task = {}
        for task in sorted(by_task):
            runs = np.array(by_task[task], float, ndmin=1)
            if not runs.size or not np.isfinite(runs).all():
                raise UsageError(f"{task} has missing or infinite scores")
            self._by_task[task] = runs[np.lexsort(runs.reshape(len(runs), -1).T)]
        if len({runs.shape[1:] for runs in self.values()}) > 1:
            raise UsageError("every run needs the same number of points")
        self.counts = np.array([len(runs) for runs in self.values()])
        """The number of runs of each task."""
        self.starts = np.cumsum(self.counts) - self.counts
        """The index in `pooled` of each task's first run."""
        self.pooled = np.concatenate(list(self.values()))
        """All runs, concatenated in task order."""
        self.weights = np.repeat(1 / (self.counts * len(self)), self.counts)
        """The weight of each run in `pooled`, such that tasks have equal total weight."""

    @classmethod
    def from_frame(
        cls, runs: pd.DataFrame, value: str | None = None, *, lost_score: float | None = None
    ) -> Self:
        """Build from `runs`, a table with one row per run and a `task` column.

        `value` is the score column: by default `final_score` if present, else `score`. Runs whose
        `status` is not `finished` score `lost_score`. Without it they are an error, unless `value`
        is another column in which they have a finite value.
        """
        if runs["task"].isna().any():
            raise UsageError("a run has no task")
        value = value or get_score_column(runs)
        values = runs[value].astype(float)
        is_lost = runs["status"] != "finished" if "status" in runs else values.isna() & False
        if lost_score is not None:
            values = values.mask(is_lost, lost_score)
        elif value in ("score", "final_score"):
            values = values.mask(is_lost)
        if "run_id" in runs and not (is_finite := np.isfinite(values)).all():
            run = runs[~is_finite].iloc[0]
            message = f"run {run['run_id']} on {run['task']} has a missing or infinite {value}"
            if is_lost[~is_finite].iloc[0]:
                message += f": its status is {run['status']}, so pass lost_score= or drop it"
            raise UsageError(message)
        groups = values.groupby(runs["task"].to_numpy())
        return cls({str(task): task_values for task, task_values in groups})

    @classmethod
    def from_matrix(cls, matrix: ArrayLike, tasks: Sequence[str]) -> Self:
        """Build from `matrix` in rliable's layout, [runs, tasks] or [runs, tasks, points]."""
        matrix = np.asarray(matrix)
        if len(set(tasks)) < len(tasks):
            raise UsageError("a task is named twice")
        if matrix.ndim < 2 or matrix.shape[1] != len(tasks):
            raise UsageError(f"a matrix of shape {matrix.shape} is not [runs, {len(tasks)}]")
        return cls({task: matrix[:, i] for i, task in enumerate(tasks)})

    def to_matrix(self) -> np.ndarray:
        """Return the scores in rliable's layout, with the tasks in sorted order."""
        if len(set(self.counts)) > 1:
            raise UsageError("a matrix needs the same number of runs on every task")
        return np.stack(list(self.values()), axis=1)

    def __getitem__(self, task: str) -> np.ndarray:
        return self._by_task[task]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_task)

    def __len__(self) -> int:
        return len(self._by_task)


def get_score_column(runs: pd.DataFrame) -> str:
    """Return `final_score` if the study has a rule for it, else `score`, the last evaluation."""
    return "final_score" if "final_score" in runs else "score"


def is_constant(sample: np.ndarray) -> bool:
    """Return whether all runs along the first axis of `sample` are equal, up to rounding."""
    return bool((np.ptp(sample, axis=0) <= ROUNDING_TOLERANCE * abs(sample).max(axis=0)).all())


def require_same_tasks(a: Scores, b: Scores) -> None:
    """Raise a UsageError unless `a` and `b` have the same tasks."""
    if unmatched_tasks := sorted(a.keys() ^ b.keys()):
        raise UsageError(f"only one of the two methods has runs on {', '.join(unmatched_tasks)}")
