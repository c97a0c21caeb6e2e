"""The last step up to which runs of unequal length can be compared."""

from collections.abc import Sequence
from statistics import median_high

import numpy as np

from replaykit.comparison.final_score import FinalRule, format_step
from replaykit.comparison.readers.types import LoggedRun, format_names, group_runs
from replaykit.errors import UsageError

MIN_LENGTH_FRACTION = 0.9
"""A run is short if it ends before this fraction of the longest run on its task."""
ABORTED_LENGTH_FRACTION = 0.5
"""A run that ends before this fraction of its own method's median length was aborted."""
MAX_SLACK_FRACTION = 0.15
"""The most that an unfinished last episode excuses, as a fraction of the longest run."""
_SHORT_RUN_REMEDY = (
    "give --final at:STEP or window:A:B, under which a run that ends earlier has no score, "
    "or --unequal-lengths to score each run at its own end"
)


def find_short_runs(runs: Sequence[LoggedRun], rule: FinalRule) -> list[LoggedRun]:
    """Return those of one task's `runs`, all with curves, that `rule` scores at an earlier step."""
    if rule.kind == "at":
        return []
    limit = rule.high if rule.kind == "window" else np.inf
    if rule.kind == "window":  # A run that ends before the window has no score at all.
        runs = [run for run in runs if run.steps[-1] >= rule.low]
    length = min(limit, max((run.steps[-1] for run in runs), default=0))
    threshold = MIN_LENGTH_FRACTION * length
    short_runs = []
    for group in group_runs(runs, lambda run: run.method).values():
        if min(run.steps[-1] for run in group) < threshold:
            # A log of episodes omits the last, unfinished one, so irregular steps get slack.
            slack = min(max(map(_compute_interval_range, group)), MAX_SLACK_FRACTION * length)
            short_runs += [run for run in group if run.steps[-1] + slack < threshold]
    return short_runs


def has_episode_budget(runs: Sequence[LoggedRun]) -> bool:
    """Return whether `runs` are one method's, and log equally many episodes of varying length."""
    shapes = {(run.method, len(run.steps)) for run in runs}
    return len(shapes) == 1 and any(map(_compute_interval_range, runs))


def _compute_interval_range(run: LoggedRun) -> float:
    return float(np.ptp(np.diff(run.steps))) if len(run.steps) > 1 else 0


def find_horizon(runs: Sequence[LoggedRun], short_runs: Sequence[LoggedRun]) -> float:
    """Return the last step of the shortest of `short_runs`, unless that discards most of `runs`."""
    # Cutting every run at the step before one diverged would reward the divergence.
    for run in short_runs:
        if run.last_row_step - run.steps[-1] >= np.diff(run.steps, prepend=0).max() > 0:
            raise UsageError(
                f"{run} has only NaN or empty values from step {format_step(run.steps[-1])} to "
                f"{format_step(run.last_row_step)}: {_SHORT_RUN_REMEDY}"
            )
    by_method = group_runs(runs, lambda run: run.method)
    lengths = {name: median_high(r.steps[-1] for r in group) for name, group in by_method.items()}
    aborted = [r for r in short_runs if r.steps[-1] < ABORTED_LENGTH_FRACTION * lengths[r.method]]
    if aborted:
        names = [
            f"{run} (step {format_step(run.steps[-1])} of {format_step(lengths[run.method])})"
            for run in aborted
        ]
        raise UsageError(
            f"some runs end long before the others of their method: {format_names(names, 3)}: "
            f"{_SHORT_RUN_REMEDY}"
        )
    shortest = min(short_runs, key=lambda run: run.steps[-1])
    latest = max(runs, key=lambda run: run.steps[0])
    if latest.steps[0] > shortest.steps[-1]:
        raise UsageError(
            f"{shortest} ends at step {format_step(shortest.steps[-1])}, before {latest} starts "
            f"at step {format_step(latest.steps[0])}: choose the step with --final, or give "
            "--unequal-lengths to score each run at its own end"
        )
    return float(shortest.steps[-1])
