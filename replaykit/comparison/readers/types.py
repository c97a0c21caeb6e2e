"""Types that all readers share: the options, a run, and the warnings."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from replaykit.errors import UsageError, make_unknown_name_error

ROLES = ("method", "task", "seed")
AXES = ("suite", "method", "task", "run", "step")


@dataclass(frozen=True)
class ReaderOptions:
    """The flags that say how to read the files."""

    metrics: Sequence[str] = ()
    step: str | None = None
    label_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns that name each of `ROLES`."""
    ignored_columns: Sequence[str] = ()
    patterns: Sequence[str] = ()
    wide: str | None = None
    axes: Sequence[str] = ()
    decimal: str | None = None
    restarts: str = "stop"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal {self.decimal!r}: give . or ,")
        if self.restarts not in (choices := ("stop", "replace", "append")):
            raise make_unknown_name_error("--restarts choice", self.restarts, choices)
        for axis in self.axes:
            if axis not in AXES:
                raise make_unknown_name_error("axis", axis, AXES)
        if len(set(self.axes)) < len(self.axes):
            raise UsageError("--axes names an axis twice")


@dataclass
class LoggedRun:
    """A run, or a segment of a resumed run. A label is empty until it is assigned."""

    method: str
    task: str
    seed: str
    steps: np.ndarray
    values: np.ndarray
    """Finite, in step order. A final score without a step has the step NaN."""
    metric: str
    step_name: str
    files: tuple[str, ...]
    origin: str = ""
    """The file or directory that identifies the run if it has no seed."""
    start_time: float = np.nan
    last_row_step: float = np.nan
    """The largest step of any row, if some rows have no finite value."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """The other columns that are constant throughout the run."""
    recorded_score: float | None = None
    """The final score that replaykit recorded beside the curve."""
    recorded_column: str = ""
    status: str = ""
    """Why the run has no points, such as diverged, failed or missing."""
    has_common_random_numbers: bool = False
    """Runs of other methods with this seed use the same random numbers, by design."""

    @property
    def has_curve(self) -> bool:
        return bool(len(self.steps)) and not np.isnan(self.steps[0])

    @property
    def has_seed(self) -> bool:
        """A seed such as `#2` is only an index within a file."""
        return bool(self.seed) and not self.seed.startswith("#")

    def __str__(self) -> str:
        return " / ".join(filter(None, [self.method or self.files[0], self.task, self.seed]))


class ReaderWarnings:
    """The notes for the user, each with the files or runs that it applies to."""

    def __init__(self) -> None:
        self.subjects: dict[str, set[str]] = defaultdict(set)
        self.skipped_files: dict[str, str] = {}
        """The reason for each path."""

    def add(self, note: str, subject: object = "") -> None:
        self.subjects[note].add(str(subject))


def group_runs[Key](
    runs: Iterable[LoggedRun], get_key: Callable[[LoggedRun], Key]
) -> dict[Key, list[LoggedRun]]:
    """Group `runs` by `get_key(run)`, preserving their order."""
    groups = defaultdict(list)
    for run in runs:
        groups[get_key(run)].append(run)
    return dict(groups)


def format_names(names: Collection[str], limit: int = 12) -> str:
    """Join the first `limit` of `names`, and count the rest."""
    remainder = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(list(names)[:limit]) + remainder
