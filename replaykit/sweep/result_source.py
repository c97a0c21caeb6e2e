"""Where a run's result is: in the store, or only in the tables of a results directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from replaykit.sweep.store import Record


@dataclass(frozen=True, slots=True)
class ExportedRun:
    """A finished or diverged row of the runs.csv in `directory`."""

    directory: Path
    code_version: str
    values: dict[str, Any]
    """Its status, scores and seconds, by column."""
    is_target: bool
    """Whether the command writes to these results. Rows of other results count only if current."""


type ExportedRuns = Mapping[str, Sequence[ExportedRun]]
"""Run id -> its rows."""


class ResultSource(NamedTuple):
    source: Record | ExportedRun
    stale_reason: str | None = None
