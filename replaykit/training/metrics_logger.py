"""One run's learning curves and episode log, and the scores computed from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replaykit.core.checkpoint import Stateful
from replaykit.envs.pack import Episode
from replaykit.errors import UsageError

FINAL_FRACTION = 0.25
"""The final training return averages the episodes that ended in this last fraction of the steps."""


def to_scalar(name: str, value: Any) -> float:
    """`value` as a Python number. An array is an error that names the metric or score `name`."""
    if isinstance(value, int):
        return value
    if not isinstance(value, float) and (shape := np.shape(value)):
        raise UsageError(
            f"{name!r} is an array of shape {list(shape)}, but a metric or score must be one "
            "number: reduce it, or return one entry per element"
        )
    return float(value)


class ColumnTable(Stateful):
    """An append-only table of numbers, stored by column. Missing cells are NaN."""

    def __init__(self) -> None:
        self.row_count = 0
        self.columns: dict[str, list[float]] = {}

    def append(self, row: Mapping[str, float]) -> None:
        """Add `row`, scalars by column name. A cell without a value is NaN."""
        scalars = {name: to_scalar(name, value) for name, value in row.items()}
        for name in scalars:
            if name not in self.columns:
                self.columns[name] = [np.nan] * self.row_count
        for name, column in self.columns.items():
            column.append(scalars.get(name, np.nan))
        self.row_count += 1

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(column) for name, column in self.columns.items()}


class MetricsLogger(Stateful):
    """One run's rows of curves.csv and episodes.csv."""

    def __init__(self) -> None:
        self.curves, self.episodes = ColumnTable(), ColumnTable()
        self._logged_episode_count = 0

    def add_episode(self, step: int, episode: Episode) -> None:
        """Record a training `episode` that ended at `step`."""
        row = {"episode": self.episodes.row_count + 1, "step": step, "return": episode.score}
        self.episodes.append({**row, "length": episode.length, **episode.stats})

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Append a row of `metrics`, with means over training episodes since the previous row."""
        start, self._logged_episode_count = self._logged_episode_count, self.episodes.row_count
        episodes = self.episodes.columns
        returns = episodes.get("return", [])[start:]
        row: dict[str, float] = {"step": step, "episodes": self.episodes.row_count}
        row["train_return"] = float(np.mean(returns)) if returns else np.nan
        if successes := episodes.get("is_success", [])[start:]:
            row["train_success_rate"] = _compute_success_rate(successes)
        if "eval_return" in metrics and "is_success" in episodes:
            row["success_rate"] = 0.0  # Unless `metrics` has it: no episode reported a success.
        self.curves.append({**row, **metrics})

    def compute_scores(self) -> dict[str, float]:
        """`score` and `success_rate` are of the last evaluation, else of the final episodes."""
        curves, episodes = self.curves.to_arrays(), self.episodes.to_arrays()
        total_steps, train_return, success = int(curves["step"][-1]), np.nan, {}
        if episodes:
            first_step = min((1 - FINAL_FRACTION) * total_steps, episodes["step"][-1])
            is_final = episodes["step"] >= first_step
            train_return = float(episodes["return"][is_final].mean())
            if "is_success" in episodes:
                success["success_rate"] = _compute_success_rate(episodes["is_success"][is_final])
        eval_rows = np.flatnonzero(~np.isnan(curves.get("eval_return", np.zeros(0))))
        if len(eval_rows) and "success_rate" in curves:
            success["success_rate"] = float(curves["success_rate"][eval_rows[-1]])
        return {
            "score": float(curves["eval_return"][eval_rows[-1]])
            if len(eval_rows)
            else train_return,
            "train_return": train_return,
            "total_steps": total_steps,
            "total_episodes": self.episodes.row_count,
            **success,
        }


def _compute_success_rate(successes: ArrayLike) -> float:
    """An episode that did not report `is_success` is NaN, and counts as a failure."""
    return float(np.nan_to_num(successes).mean())
