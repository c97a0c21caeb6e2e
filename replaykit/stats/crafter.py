"""Crafter's official score (Hafner, 2022), from tables with one row per training episode."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from replaykit.core.files import open_atomic
from replaykit.errors import UsageError

ACHIEVEMENT_PREFIX = "achievement_"

PUBLISHED = {
    "Human experts": (50.5, 6.8),
    "DreamerV3 + Curious Replay": (19.4, 1.6),
    "DreamerV3": (14.5, 1.6),
    "Random": (1.6, 0.0),
}
"""Mean and standard deviation of the score at 1M steps, from Crafter's scoreboard."""


def success_rates(episodes: pd.DataFrame) -> pd.DataFrame:
    """Return, per `run_id`, the percentage of `episodes` in which each achievement occurred."""
    rates = (_select_achievements(episodes) > 0).groupby(episodes["run_id"]).mean() * 100
    return rates.rename(columns=lambda name: name.removeprefix(ACHIEVEMENT_PREFIX))


def crafter_score(rates: ArrayLike) -> np.ndarray:
    """Return exp(mean ln(1 + s)) − 1 over the last axis of `rates`, percentages s of one run."""
    return np.expm1(np.log1p(np.asarray(rates, float)).mean(axis=-1))


def write_stats(episodes: pd.DataFrame, output_directory: str | Path) -> list[Path]:
    """Write <run_id>/stats.jsonl for each run, in the format that Crafter's scripts read."""
    rows = episodes[["length"]].astype(int).assign(reward=episodes["return"].round(1))
    rows, paths = rows.join(_select_achievements(episodes).astype(int)), []
    for run_id, run_rows in rows.groupby(episodes["run_id"]):
        paths.append(Path(output_directory, str(run_id), "stats.jsonl"))
        with open_atomic(paths[-1]) as file:
            run_rows.to_json(file, orient="records", lines=True)
    return paths


def _select_achievements(episodes: pd.DataFrame) -> pd.DataFrame:
    counts = episodes.filter(regex=f"^{ACHIEVEMENT_PREFIX}")
    if counts.columns.empty:
        raise UsageError(
            f"these episodes have no {ACHIEVEMENT_PREFIX}* columns, so they are not Crafter's"
        )
    return counts
