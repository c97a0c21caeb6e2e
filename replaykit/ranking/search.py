"""The search over one method's settings, as an experiment whose methods are the trials."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from replaykit.errors import UsageError
from replaykit.ranking.entries import group_by_method
from replaykit.ranking.search_space import Dimension, Trial, create_trials, parse_dimension
from replaykit.sweep.runs import compute_digest
from replaykit.sweep.study import Experiment

FIRST_SEED = 1_000
MAX_TRIALS, MAX_BUDGET = 1_000, 100_000
MIN_SEEDS = 2


class Search(NamedTuple):
    method: str
    trials: Mapping[str, Trial]
    """By the label that each has in `experiment`."""
    experiment: Experiment


def collect_spaces(
    file_spaces: Mapping[str, Any], flags: Mapping[str, Any], methods: Sequence[str]
) -> dict[str, dict[str, Dimension]]:
    """Method -> setting -> values, from a file's `SEARCH` and from `flags` keyed `METHOD:NAME`.

    A key of `flags` may omit the method if `methods` has only one.
    """
    spaces: dict[str, dict[str, Any]] = {}
    for label, space in file_spaces.items():
        if not isinstance(space, Mapping) or not space:
            raise UsageError(f"SEARCH[{label!r}] must map settings to values, not be {space!r}")
        spaces[label] = dict(space)
    for method, space in group_by_method(flags, methods, "--search", "VALUES").items():
        spaces.setdefault(method, {}).update(space)
    if not spaces:
        raise UsageError("nothing to tune: define SEARCH, or give --search 'METHOD:KEY=VALUES'")
    return {
        method: {path: parse_dimension(path, values) for path, values in space.items()}
        for method, space in spaces.items()
    }


def plan_search(
    experiment: Experiment,
    method: str,
    space: Mapping[str, Dimension],
    budget: int,
    max_trials: int,
) -> Search:
    """Divide `budget` runs a task among at most `max_trials` points of `space`."""
    if not 2 <= max_trials <= MAX_TRIALS:
        raise UsageError(f"trials={max_trials}: must be from 2 to {MAX_TRIALS:,}")
    selects = experiment.where

    def create_experiment(trials: Mapping[str, Trial], seeds: Sequence[int]) -> Experiment:
        overrides = {f"{k}:{path}": v for k, trial in trials.items() for path, v in trial.items()}
        return replace(
            experiment,
            methods=dict.fromkeys(trials, experiment.methods[method]),
            where=selects and (lambda labels: selects({**labels, "method": method})),
            independent=False,  # Common random numbers make the trials' differences less noisy.
            name=_format_experiment_name(method),
        ).apply_overrides(overrides, seeds)

    def validate(trial: Trial) -> None:
        for path in trial:
            if path in experiment.grid:
                raise UsageError(f"{path} cannot be tuned, since it is an axis of the study")
            if not experiment.has_setting(path):
                experiment.base.replace(**trial)  # Raises, and names the nearest settings.
        next(create_experiment({method: trial}, [FIRST_SEED]).create_runs())

    trials = {
        ", ".join(f"{path}={value}" for path, value in trial.items()): trial
        for trial in create_trials(space, max_trials, validate)
    }
    if not MIN_SEEDS * len(trials) <= budget <= MAX_BUDGET:
        raise UsageError(
            f"budget={budget}: must be from {MIN_SEEDS * len(trials)}, which is {MIN_SEEDS} seeds "
            f"for each of {method}'s {len(trials)} trials, to {MAX_BUDGET:,}"
        )
    seeds = range(FIRST_SEED, FIRST_SEED + budget // len(trials))
    return Search(method, trials, create_experiment(trials, seeds))


def _format_experiment_name(method: str) -> str:
    """A directory name that is distinct for each `method`, also where case is ignored."""
    return f"{re.sub(r'\W+', '_', method)[:40]}-{compute_digest(method)[:4]}".removeprefix("-")
