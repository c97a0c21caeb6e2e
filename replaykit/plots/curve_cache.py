"""Lets `mean_curves` alone use the returns of diverged runs.

A figure function is called twice: with those returns, and then without them. In the second call
`mean_curves` returns its tables of the first, so that a curve still includes a run until it
diverges, while the function's own code cannot take a run's last return for its final score.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import pandas as pd


class CurveCache:
    def __init__(self) -> None:
        self.is_recording = True
        self._tables: dict[Hashable, deque[pd.DataFrame]] = defaultdict(deque)

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = ACTIVE_CURVE_CACHE.set(self)
        try:
            yield
        finally:
            ACTIVE_CURVE_CACHE.reset(token)

    def exchange(
        self, curves: pd.DataFrame, columns: Sequence[str], means: pd.DataFrame
    ) -> pd.DataFrame:
        """Record `means` of `curves`, or return those recorded. `columns[0]` is the metric."""
        # The rows of the other runs are equal in both calls, and so identify the input.
        rows = curves.loc[curves["status"] != "diverged", list(columns)]
        rows = rows.astype({columns[0]: float}) if len(rows) else curves[["run_id"]]
        tables = self._tables[*columns, pd.util.hash_pandas_object(rows, index=False).sum()]
        if self.is_recording:
            tables.append(means.copy())
        elif tables:
            return tables.popleft()
        return means


ACTIVE_CURVE_CACHE: ContextVar[CurveCache | None] = ContextVar("curve_cache", default=None)
