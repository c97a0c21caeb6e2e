"""Common steps for the curves of runs that end at different steps, as at an `episodes` limit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def align_run_ends(curves: pd.DataFrame, metric: str, by: Sequence[str]) -> pd.DataFrame:
    """Return `curves` with common steps in each group whose finished runs differ in `total_steps`.

    Such a group keeps the steps that its shortest run logged before its end. Each finished run's
    last value follows, at the mean of their `total_steps`. So every step has every finished run.
    """
    keys = [curves[column] for column in by] or np.zeros(len(curves))
    end_steps = curves["total_steps"].where(curves["status"] == "finished")
    if not (end_steps.groupby(keys).nunique() > 1).any():
        return curves
    groups = curves.groupby(keys, sort=False)
    return pd.concat([_align_group(rows, metric) for _, rows in groups], ignore_index=True)


def _align_group(curves: pd.DataFrame, metric: str) -> pd.DataFrame:
    finished = curves[curves["status"] == "finished"].dropna(subset=metric)
    end_steps = finished.groupby("run_id")["total_steps"].first()
    if end_steps.nunique() < 2:
        return curves
    steps = np.unique(finished["step"][finished["run_id"] == end_steps.idxmin()])
    steps, frames = steps[steps < end_steps.min()], []
    for run_id, rows in curves.sort_values("step").groupby("run_id", sort=False):
        is_finished = run_id in end_steps
        valid = (rows if is_finished else rows[:-1]).dropna(subset=metric)
        if valid.empty:
            frames.append(rows[-1:])
            continue
        # Runs log at equal steps, unless their curves were binned or lack a value there.
        values = np.interp(steps, valid["step"], valid[metric], left=np.nan, right=np.nan)
        points = valid.iloc[[0] * len(steps)].assign(step=steps, **{metric: values})
        frames.append(points.dropna(subset=metric))
        # A diverged run keeps its last row, which marks the divergence.
        frames.append(valid[-1:].assign(step=round(end_steps.mean())) if is_finished else rows[-1:])
    return pd.concat(frames).sort_values("step", kind="stable")
