"""Published returns: RAER's, estimated from the paper's plots, and two of full-size SAC.

published_sac.csv has the mean and standard deviation over seeds of one measurement at each step:

- SimbaV2: an evaluation on `v4` tasks (Lee et al., 2025; DAVIAN-Robotics/SimbaV2).
- Dopamine: the training return on `v2` tasks (Castro et al., 2018; google/dopamine).
"""

from collections.abc import Collection
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

PUBLISHED_STEPS = 1_000_000
"""The length of the paper's shortest runs."""
DESK_TASKS = ("Walker2d", "Hopper", "HalfCheetah")

_METHODS = ("SAC", "RAER", "AER", "SEM", "RAER†", "ReMERT", "LFIW")
_ROWS = {
    "Walker2d": (4450, 5750, 4350, 4450, 5700, 5250, 4400),
    "Ant": (4350, 5550, 4950, 4700, 5700, 5150, 4600),
    "Hopper": (2600, 3050, 3150, 3000, 2600, 2600, 3100),
    "HalfCheetah": (13600, 14650, 14100, 13850, 15100, 14100, 13700),
    "Humanoid": (5500, 6100, 5300, 5500, 6450, 6100, 5900),
    "Swimmer": (89, 141, 89, 78, 146, 110, 117),
}
PUBLISHED_RETURNS = {task: dict(zip(_METHODS, row, strict=True)) for task, row in _ROWS.items()}
PUBLISHED_RETURNS["Walker2d"] |= {
    "M=10": 5050,
    "M=20": 5150,
    "M=30": 5350,
    "M=40": 5600,
    "M=50": 5750,
    "SAC, n=0.01": 3850,
    "ReMERT, n=0.01": 4800,
    "RAER†, n=0": 5700,
    "RAER†, n=0.001": 5700,
    "RAER†, n=0.01": 5300,
    "RAER†, n=0.1": 4650,
    "RAER†, n=1": 4150,
}


def compute_published_ratio(first: str, second: str, tasks: Collection[str]) -> float:
    """The geometric mean over `tasks` of `first`'s return over `second`'s, or NaN if one lacks."""
    rows = [PUBLISHED_RETURNS.get(task, {}) for task in tasks]
    if not all(first in row and second in row for row in rows):
        return float("nan")
    return geometric_mean(row[first] / row[second] for row in rows)


def load_published_sac() -> pd.DataFrame:
    """The table `source, task, step, mean, sd, n_seeds`."""
    return pd.read_csv(Path(__file__).with_name("published_sac.csv"))
