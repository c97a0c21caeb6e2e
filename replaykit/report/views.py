"""Views of results in which runs are removed or replaced. The files are never modified."""

from collections.abc import Iterable, Sequence

import pandas as pd

from replaykit.plots.curves import TIME_COLUMNS
from replaykit.report.arms import FlaggedArm, assign_code_versions
from replaykit.report.results import Results
from replaykit.report.validation import RETURN_COLUMNS


def remove_arms(results: Results, arms: Sequence[FlaggedArm]) -> Results:
    """Return a view of `results` without the runs of `arms`."""
    return _remove_rows(results, [(arm.experiment, arm.runs.index) for arm in arms])


def remove_diverged_runs(results: Results) -> Results:
    """Return a view of `results` without diverged runs."""
    arms = results.get_flagged_arms(results.list_experiments())
    rows = [(arm.experiment, arm.runs.index[arm.runs["status"] == "diverged"]) for arm in arms]
    return _remove_rows(results, rows)


def remove_old_code_versions(results: Results) -> Results:
    """Return a view of `results` in which each arm has only its current code version."""
    rows = []
    for arm in results.get_flagged_arms(results.list_experiments()):
        if arm.version_count > 1:
            versions, current_version = assign_code_versions(arm.runs)
            rows.append((arm.experiment, versions.index[versions != current_version]))
    return _remove_rows(results, rows)


def impute_lost_runs(results: Results) -> Results:
    """Return a view without flagged arms, in which each lost run copies a finished run."""
    view, tables = results.create_view(), {}
    source_ids: dict[str, dict[str, str]] = {}
    for experiment in results.list_experiments():
        if not results.get_flagged_arms([experiment]):
            continue
        runs = view.read_table("runs", experiment)
        finished, lost = runs[runs["status"] == "finished"], runs[runs["status"] != "finished"]
        if finished.empty:
            continue
        # Tasks can differ in length and in metrics, so prefer a source on the same task.
        by_task = finished.drop_duplicates("task").set_index("task", drop=False)
        tasks = lost["task"].where(lost["task"].isin(by_task.index), by_task.index[0])
        sources = by_task.loc[tasks].set_axis(lost.index)
        source_ids[experiment] = dict(zip(lost["run_id"], sources["run_id"], strict=True))
        imputed = runs.fillna(sources).assign(status="finished")
        tables[experiment] = imputed.drop(columns=["stale", "code_version"], errors="ignore")

    def copy_source_rows(table: pd.DataFrame, experiment: str) -> pd.DataFrame:
        if not (sources := source_ids.get(experiment)):
            return table
        pairs = pd.DataFrame(list(sources.items()), columns=["run_id", "source_run_id"])
        copies = pairs.merge(table.rename(columns={"run_id": "source_run_id"}))[table.columns]
        return pd.concat([table[~table["run_id"].isin(sources)], copies], ignore_index=True)

    return results.create_view(tables, copy_source_rows)


def shift_metrics(results: Results, arms: Sequence[FlaggedArm], sign: int) -> Results:
    """Return a view in which each metric of `arms` is above (`sign` 1) or below (-1) all others."""

    def shift(table: pd.DataFrame, experiment: str) -> pd.DataFrame:
        run_ids = [i for arm in arms if arm.experiment == experiment for i in arm.runs["run_id"]]
        keys = ["seed", *TIME_COLUMNS, *results.load_metadata(experiment).get("axes", ())]
        metrics = table.select_dtypes("number").drop(columns=keys, errors="ignore")
        shifted = metrics + sign * (metrics.max() - metrics.min() + 1)
        return table.assign(**metrics.mask(table["run_id"].isin(run_ids), shifted, axis=0))

    view, experiments = results.create_view(), {arm.experiment for arm in arms}
    tables = {name: shift(view.read_table("runs", name), name) for name in experiments}
    return results.create_view(tables, shift)


def clear_diverged_returns(results: Results) -> Results:
    """Return a view of `results` in which the curves of diverged runs have no returns."""

    def clear(table: pd.DataFrame, experiment: str) -> pd.DataFrame:
        runs = results.create_view().read_table("runs", experiment)
        is_diverged = table["run_id"].isin(runs["run_id"][runs["status"] == "diverged"])
        return table.assign(**{c: table[c].mask(is_diverged) for c in RETURN_COLUMNS if c in table})

    return results.create_view(transform=clear)


def _remove_rows(results: Results, rows: Iterable[tuple[str, pd.Index]]) -> Results:
    """Return a view without `rows`, pairs of an experiment and index labels of its runs.csv."""
    view, tables = results.create_view(), dict[str, pd.DataFrame]()
    for experiment, index in rows:
        runs = tables.get(experiment, view.read_table("runs", experiment))
        tables[experiment] = runs.drop(index)
    return results.create_view(tables)
