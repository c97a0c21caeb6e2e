"""The result of a comparison."""

from dataclasses import dataclass, field, fields
from typing import Any

import pandas as pd

from replaykit.comparison.readers.types import format_names
from replaykit.plots.options import FigureOptions
from replaykit.stats import Scores


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each table is written as <its name>.csv."""

    inventory: pd.DataFrame
    scores: pd.DataFrame
    """Every run that was read. `normalised` is empty for those that were left out."""
    normalisation: pd.DataFrame
    aggregates: pd.DataFrame
    per_task: pd.DataFrame
    improvement: pd.DataFrame
    differences: pd.DataFrame
    profile: pd.DataFrame
    sample_efficiency: pd.DataFrame
    task_curves: pd.DataFrame
    notes: pd.DataFrame
    skipped: pd.DataFrame
    settings: dict[str, Any]
    options: FigureOptions = field(default_factory=FigureOptions)

    def get_tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in TABLE_NAMES}

    def scores_of(self, method: str) -> Scores:
        """Return the normalised scores of `method`. `.to_matrix()` gives rliable's layout."""
        rows = self.scores[self.scores["method"] == method].dropna(subset="normalised")
        return Scores.from_frame(rows, "normalised")

    def format_notes(self, max_subjects: int) -> list[str]:
        """Return each note once, with the first `max_subjects` runs or files that it applies to."""
        return [
            f"{note}: {format_names(list(subjects), max_subjects)}".removesuffix(": ")
            for note, subjects in self.notes.groupby("note", sort=False)["subject"]
        ]

    @property
    def method_labels(self) -> dict[str, str]:
        """Each method's name, followed by its count of runs without a score if it has any."""
        counts = self.aggregates.groupby("method", sort=False)["n_unscored"].first()
        return {name: f"{name} ({n} unscored)" if n else name for name, n in counts.items()}

    @property
    def caption(self) -> str:
        run_counts = self.per_task["n_runs"]
        runs = "–".join(map(str, sorted({run_counts.min(), run_counts.max()})))
        parts = [f"Tasks: {self.per_task['task'].nunique()}", f"runs a task: {runs}"]
        if count := self.scores["score"].isna().sum():
            is_imputed = self.settings["unscored"] == "worst"
            parts.append(
                f"{count} without a score count as their task's worst"
                if is_imputed
                else f"{count} more without a score"
            )
        return " · ".join([*parts, f"final score: {self.settings['final_score']}"])

    def __repr__(self) -> str:
        return f"{self.caption}\n{self.aggregates.to_string(index=False)}"


TABLE_NAMES = [entry.name for entry in fields(Comparison) if entry.type is pd.DataFrame]
