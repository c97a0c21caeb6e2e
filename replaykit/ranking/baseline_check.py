"""Whether a suite's stored baselines are comparable with runs of the current code.

A code version is too strict here, since another processor, pack size or torch version changes only
rounding. Instead the settings must be equal, and short runs must repeat within a tolerance.
"""

import json

import numpy as np
import pandas as pd

from replaykit.comparison.readers.types import format_names
from replaykit.core.jobs import COMPLETE_STATUSES
from replaykit.errors import UsageError
from replaykit.ranking.suite import CHECK_EXPERIMENT, CHECK_SEEDS, Suite
from replaykit.report.results import Results

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-5
_ROW_KEYS = ["method", "task", "seed", "step"]


def validate_baseline_settings(suite: Suite, stored: Results) -> None:
    """Raise UsageError unless `stored` has every run of `suite`, under the same defaults."""
    if set(stored.list_experiments()) != {"", CHECK_EXPERIMENT}:
        raise _make_error(suite, f"{stored.directory} lacks its results")
    for arm in stored.get_flagged_arms(["", CHECK_EXPERIMENT]):
        if arm.version_count > 1:
            raise _make_error(suite, f"its runs have several code versions ({arm.describe()})")
    for experiment in (suite.experiment, suite.check_experiment):
        rows = stored.read_table("runs", experiment.name)
        complete_ids = set(rows["run_id"][rows["status"].isin(COMPLETE_STATUSES)])
        for run in experiment.create_runs():
            if run.id not in complete_ids:
                raise _make_error(suite, f"no stored run has the settings of {run}")
    current_defaults = json.loads(json.dumps(suite.get_metadata()["defaults"]))
    for class_name, defaults in stored.load_metadata().get("defaults", {}).items():
        for name, old in defaults.items():
            # A setting that was added since has no stored value, and the short runs cover it.
            if (new := current_defaults.get(class_name, {}).get(name, old)) != old:
                cause = f"the default of {class_name}.{name} is {new!r}, and was {old!r}"
                raise _make_error(suite, cause)


def validate_short_runs(suite: Suite, stored: Results, repeated: Results) -> None:
    """Raise UsageError if an arm's short runs in `repeated` have moved from those in `stored`.

    Rounding can change a sampled index or a greedy action, but rarely. So an arm has moved only
    if most of its seeds have.
    """
    old, new = (_read_check_values(results) for results in (stored, repeated))
    old = old[old.index.get_level_values("method").isin(suite.baselines)]
    new = new.reindex(index=old.index, columns=old.columns)
    is_close = np.isclose(new, old, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True)
    has_moved = pd.Series(~is_close.all(axis=1), old.index)
    moved_seed_counts = has_moved.groupby(_ROW_KEYS[:3]).any().groupby(_ROW_KEYS[:2]).sum()
    moved_arms = moved_seed_counts.index[moved_seed_counts > len(CHECK_SEEDS) / 2]
    if moved_arms.empty:
        return
    row = (has_moved & old.index.droplevel(_ROW_KEYS[2:]).isin(moved_arms)).argmax()
    column = is_close[row].argmin()
    method, task, seed, step = old.index[row]
    raise _make_error(
        suite,
        f"short runs of {format_names(moved_arms.unique('method'), 5)} on "
        f"{format_names(moved_arms.unique('task'), 5)} have moved. For {method} on {task} with "
        f"seed {seed}, {old.columns[column]} at step {step} is {new.iat[row, column]:.6g}, and "
        f"was {old.iat[row, column]:.6g}",
    )


def _read_check_values(results: Results) -> pd.DataFrame:
    labels = results.read_table("runs", CHECK_EXPERIMENT)[["run_id", *_ROW_KEYS[:3]]]
    curves = labels.merge(results.read_table("curves", CHECK_EXPERIMENT))
    return curves.drop(columns="run_id").set_index(_ROW_KEYS).astype(float)


def _make_error(suite: Suite, cause: str) -> UsageError:
    return UsageError(
        f"the baselines of the suite {suite.name} are not comparable with this code: {cause}. "
        "Restore the code and libraries that trained them, or train them again with "
        "`replaykit run SUITE --stale rerun` and the same --out"
    )
