"""Finds the experiments that a one-figure command leaves at an older code version.

Code versions differ between arms with different agents too, so the CSV files alone cannot tell.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from replaykit.errors import UsageError
from replaykit.report.arms import get_code_versions
from replaykit.report.results import Results
from replaykit.sweep.code_version import UNKNOWN_VERSION, compute_code_version
from replaykit.sweep.fingerprint import Sources
from replaykit.sweep.precision import PRECISIONS
from replaykit.sweep.study import Experiment


def find_stale_versions(
    experiments: Sequence[Experiment], overrides: Mapping[str, Any], directory: Path
) -> dict[str, list[str]]:
    """Return the code versions of `experiments` in `directory` that today's code does not give."""
    results, sources, stale_versions = Results(directory), Sources(), {}
    for experiment in experiments:
        try:
            versions = set(get_code_versions(results.read_table("runs", experiment.name)).dropna())
            if versions - {UNKNOWN_VERSION}:
                versions -= _compute_current_versions(
                    experiment.apply_overrides(overrides, None), sources
                )
        except UsageError:  # It has no results, or its simulator is not installed here.
            continue
        if versions:
            stale_versions[experiment.name] = sorted(versions)
    return stale_versions


def _compute_current_versions(experiment: Experiment, sources: Sources) -> set[str]:
    arms = {id(run.settings): run.settings for run in experiment.create_runs()}.values()
    return {
        compute_code_version(sources.compute_fingerprint(arm.get_code_dependencies()), precision)
        for arm in arms
        for precision in {*PRECISIONS, arm.get_precision("cpu")}
    }
