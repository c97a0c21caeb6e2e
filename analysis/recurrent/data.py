"""Recurrent replay's results as tables."""

import pandas as pd

from replaykit.report import Results

from ..common import select_finished

ZERO, ZERO_BURN_IN = "zero state", "zero + burn-in"
STORED, STORED_BURN_IN = "stored state", "stored + burn-in"
WINDOW_EXPERIMENTS = ("short", "long")
"""The experiments that compare the strategies. They differ in the window's length."""
REFERENCES = ("stored", "fresh")
"""The states that ΔQ is measured against."""
MIN_DISCREPANCY = 1e-4
"""ΔQ is clipped to this. A network that ignores its state has 0, which has no logarithm."""


def select_second_half(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `table` that were logged in the second half of a finished run."""
    table = select_finished(table)
    return table[table["step"] > table["total_steps"] / 2]


def load_discrepancies(results: Results, experiment: str, *axes: str) -> pd.DataFrame:
    """Each run's median ΔQ at each window `position`, in a column for each of `REFERENCES`.

    `axes` are further columns of runs.csv to include.
    """
    table = select_second_half(results.table("discrepancy", experiment))
    groups = table.groupby(["task", "method", *axes, "run_id", "position"], sort=False)
    medians = groups[[f"{reference}_median" for reference in REFERENCES]].median()
    return medians.clip(lower=MIN_DISCREPANCY).set_axis(list(REFERENCES), axis=1).reset_index()


def select_position(discrepancies: pd.DataFrame, end: str) -> pd.DataFrame:
    """The rows of `discrepancies` at the window's `end`: "first" or "last"."""
    positions = discrepancies["position"]
    return discrepancies[positions == (0 if end == "first" else positions.max())]


def load_parameter_lags(results: Results) -> pd.DataFrame:
    """The median `parameter_lag` of each run of the actor sweep, in updates."""
    curves = select_second_half(results.curves("actors"))
    groups = curves.groupby(["task", "actors", "run_id"], sort=False, as_index=False)
    return groups["parameter_lag"].median()
