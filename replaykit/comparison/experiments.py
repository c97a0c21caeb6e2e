"""Reader of replaykit's own results directories and run stores."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import pandas as pd

from replaykit.comparison.readers.column_names import select_metric
from replaykit.comparison.readers.labels import strip_common_prefix
from replaykit.comparison.readers.types import (
    LoggedRun,
    ReaderOptions,
    ReaderWarnings,
    format_names,
    group_runs,
)
from replaykit.core.delimited import UnsupportedFileError
from replaykit.errors import make_unknown_name_error
from replaykit.report.results import NotRun, Results
from replaykit.report.scores import label_runs_by_arm
from replaykit.stats.scores import get_score_column
from replaykit.sweep.export import export_store
from replaykit.sweep.store import Store

_EXPERIMENT_FILES = ("runs.csv", "curves.csv", "experiment.json")
_RECORD_FILE = re.compile(r"r[0-9a-f]{16}\.json")


class _StoreResults(Results):
    """A run store, presented as the results of one experiment."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._store_tables, self._axes = export_store(Store(directory))
        self._run_overrides = {"": self._store_tables["runs"]}

    @override
    def load_metadata(self, experiment: str = "") -> dict[str, Any]:
        return {"axes": self._axes}

    @override
    def read_table(self, name: str, experiment: str = "") -> pd.DataFrame:
        if self._store_tables["runs"].empty:
            raise NotRun("it has no readable records")
        return self._store_tables[name]


def read_experiments(
    paths: Sequence[Path], options: ReaderOptions, notes: ReaderWarnings
) -> tuple[list[LoggedRun], list[Path]]:
    """Return the runs of each experiment or store among the files `paths`, and the other files."""
    experiments, other_paths = _find_experiments(paths, notes)
    runs_by_experiment = {}
    for results in experiments:
        try:
            runs_by_experiment[results] = _read_experiment(results, options, notes)
        except (UnsupportedFileError, NotRun) as reason:
            notes.skipped_files[str(results.directory)] = str(reason)

    # Experiments differ in settings that their tables do not show, so they are never pooled.
    changes = {results: ", ".join(results.get_changes()) for results in runs_by_experiment}
    for results, experiment_runs in runs_by_experiment.items():
        if changes[results] and len(set(changes.values())) > 1:
            for run in experiment_runs:
                run.method += f" with {changes[results]}"
    runs = [run for experiment_runs in runs_by_experiment.values() for run in experiment_runs]
    for group in group_runs(runs, lambda run: run.method).values():
        if len({(run.task, run.origin) for run in group}) > len({run.task for run in group}):
            names = strip_common_prefix({run.origin for run in group})
            for run in group:
                run.method += f" ({names[run.origin]})"
    return runs, other_paths


def _find_experiments(
    paths: Sequence[Path], notes: ReaderWarnings
) -> tuple[list[Results], list[Path]]:
    directories = {
        path.parent.resolve(): path.parent
        for path in paths
        if path.name in _EXPERIMENT_FILES[:2] and path.with_name("experiment.json").exists()
    }
    stores = {
        path.parent.parent
        for path in paths
        if _RECORD_FILE.fullmatch(path.name) and path.parent.name == "records"
    }
    if not directories and not stores:
        return [], list(paths)
    # A study's figures and claims are beside the directories of its named experiments.
    roots = {*directories, *(directory.parent for directory in directories)}
    reports = {root / name for root in roots for name in ("figures", "claims.csv")}
    other_paths = []
    for path in (path for path in paths if stores.isdisjoint(path.parents)):
        directory = path.parent.resolve()
        if directory not in directories and reports.isdisjoint([directory, directory / path.name]):
            other_paths.append(path)
        elif path.name not in _EXPERIMENT_FILES:
            notes.skipped_files[str(path)] = "it is not an experiment's runs.csv or curves.csv"
    if not directories:
        return list(map(_StoreResults, sorted(stores))), other_paths
    for store in stores:
        notes.skipped_files[str(store)] = "a run store is read only if no results are given"
    return list(map(Results, directories.values())), other_paths


def _read_experiment(
    results: Results, options: ReaderOptions, notes: ReaderWarnings
) -> list[LoggedRun]:
    table, curves = _label_runs(results, options, notes), results.read_table("curves")
    logged = curves.select_dtypes("number").dropna(axis=1, how="all").columns
    if options.metrics:
        names = logged.union(table.select_dtypes("number").columns)
        metric = select_metric(options.metrics, list(names), str(results.directory))
    elif (metric := get_score_column(table)) not in table:
        raise UnsupportedFileError("its runs have no `score`: choose a column with --metric")

    curve_names = [metric] if options.metrics else ["eval_return", "train_return"]
    step = options.step if options.step and options.step in logged else "step"
    curves = curves.drop_duplicates(["run_id", step], keep="last")
    row_indices, all_steps = curves.groupby("run_id").indices, curves[step].to_numpy(float)
    columns = {name: curves[name].to_numpy(float) for name in curve_names if name in logged}
    source = (
        results.directory if isinstance(results, _StoreResults) else results.directory / "runs.csv"
    )
    origin = str(results.directory.resolve())
    is_paired = results.load_metadata().get("independent") is False
    runs = []
    for row in table.to_dict("records"):
        is_finished = row["status"] == "finished"
        rows = row_indices.get(row["run_id"], []) if is_finished else []
        score = float(row.get(metric, np.nan)) if is_finished else np.nan
        name = next((name for name in columns if np.isfinite(columns[name][rows]).any()), None)
        steps, values = (all_steps[rows], columns[name][rows]) if name else ([np.nan], [score])
        is_finite = np.isfinite(values)
        run = LoggedRun(
            method=row["method"],
            task=row["task"],
            seed=str(row["seed"]),
            steps=np.compress(is_finite, steps),
            values=np.compress(is_finite, values),
            metric=name or metric,
            step_name=step,
            files=(str(source),),
            origin=origin,
            status="" if is_finished else row["status"],
            has_common_random_numbers=is_paired,
        )
        if is_finished and metric not in columns:
            run.recorded_score, run.recorded_column = score, metric
        if row.get("stale") is True:
            notes.add("Stale runs, of older code, are included", run)
        runs.append(run)
    return runs


def _label_runs(results: Results, options: ReaderOptions, notes: ReaderWarnings) -> pd.DataFrame:
    """Return all runs with each arm as a method, or with the methods of --method-column."""
    arms = label_runs_by_arm(results, "", include_failed=True)
    if not (columns := options.label_columns.get("method")):
        return arms
    runs = results.read_table("runs")
    for name in columns:
        if name not in runs:
            raise make_unknown_name_error("--method-column column", name, runs.columns)
    methods = runs[columns[0]].map(str)
    for name in columns[1:]:
        methods = methods + f", {name}=" + runs[name].map(str)
    axes = ("method", *results.load_metadata().get("axes", ()))
    if pooled := [a for a in axes if a not in (*columns, "task", "env") and runs[a].nunique() > 1]:
        notes.add("Runs that differ in these settings were pooled as seeds", format_names(pooled))
        arms = arms.assign(seed=arms["seed"].astype(str) + " of " + arms["method"])
    return arms.assign(method=results.label_code_versions(methods))
