"""Choosing the directory of a command's results, and merging them with those already there."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from rich.console import Console

from replaykit.core.jobs import COMPLETE_STATUSES
from replaykit.core.tables import read_csv
from replaykit.errors import UsageError
from replaykit.report.results import Results
from replaykit.sweep.code_version import UNKNOWN_VERSION
from replaykit.sweep.export import Tables, add_final_scores, export_tables
from replaykit.sweep.inventory import RunInventory
from replaykit.sweep.result_source import ExportedRun, ExportedRuns
from replaykit.sweep.results_writer import list_run_tables, write_experiment
from replaykit.sweep.runs import Run, compute_digest, compute_run_ids
from replaykit.sweep.study import Experiment

MAX_SUFFIX_LENGTH = 60
_NOT_RESULT_COLUMNS = ("run_id", "method", "task", "seed", "final_score", "stale", "code_version")


class _Selection(NamedTuple):
    """What one experiment would write to one directory."""

    experiment: Experiment
    runs: list[Run]
    """The requested runs, and those of other seeds that the directory already lists."""
    previous: pd.DataFrame
    """The complete rows of the directory's runs.csv."""
    obsolete: pd.DataFrame
    """Those of `previous` that the experiment no longer defines, at any seed."""


def format_directory_name(scale: str, changes: Sequence[str]) -> str:
    """`scale`, followed by `changes` such as `steps=1200`. A lossy name ends in their digest."""
    text = ",".join(sorted(changes))
    suffix = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text.replace(" ", ""))[:MAX_SUFFIX_LENGTH]
    if suffix != text:
        suffix = f"{suffix.rstrip('_')}-{compute_digest(text)[:6]}"
    return f"{scale}-{suffix}" if suffix else scale


class ResultsTarget:
    """The results in `directory`, to which the `runs` of each of `experiments` are added.

    Sibling directories whose names start with `family` may have results of the same runs.
    """

    def __init__(
        self,
        directory: Path,
        family: str,
        experiments: Sequence[Experiment],
        runs: Sequence[Sequence[Run]],
    ) -> None:
        self.directory, self._family = directory, family
        self._requested = list(zip(experiments, runs, strict=True))
        self.reload()

    def reload(self) -> None:
        """Read the directory again."""
        self._results = Results(self.directory)
        self._selections = self._select_runs(self._results)
        self._edit_directory: Path | None = None
        self._edit_selections: list[_Selection] = []
        if any(len(selection.obsolete) for selection in self._selections):
            arms = (arm for _, runs in self._requested for arm in _list_arms(runs))
            protocol = [run_id for arm in arms for run_id in compute_run_ids(arm.settings, [0])]
            self._edit_directory = self._get_sibling("edit", protocol)
            self._edit_selections = self._select_runs(Results(self._edit_directory))

    def list_retained_runs(self) -> list[Run]:
        """The runs that the results list, and the command does not request."""
        requested_ids = {run.id for _, runs in self._requested for run in runs}
        selections = self._selections + self._edit_selections
        runs = {run.id: run for selection in selections for run in selection.runs}
        return [run for run in runs.values() if run.id not in requested_ids]

    def read_exported_runs(self) -> ExportedRuns:
        """The complete rows of this directory and of its siblings."""
        rows: dict[str, list[ExportedRun]] = defaultdict(list)
        for path in sorted(self.directory.parent.glob("*/")):
            if f"{path.name}-".startswith(f"{self._family}-"):
                is_target = path in (self.directory, self._edit_directory)
                results = self._results if path == self.directory else Results(path)
                # Unreadable results matter only if they would be overwritten.
                with suppress(*() if is_target else (UsageError,)):
                    for run_id, row in _iter_exported_runs(results, is_target):
                        rows[run_id].append(row)
        return dict(rows)

    def write(
        self, inventory: RunInventory, metadata: dict[str, Any], can_retire: bool, console: Console
    ) -> Path:
        """Write every experiment's tables, and return their directory.

        Rows that an edit to the study made obsolete are removed only if `can_retire`. Otherwise
        they stay untouched, and the new results go to another directory.
        """
        directory, selections = self.directory, self._selections
        if self._edit_directory and not can_retire:
            directory, selections = self._edit_directory, self._edit_selections
            console.out(
                f"The study has been edited since {self.directory} was written, so these results "
                f"go to {directory}. A full run of the study, with no failure, replaces the former."
            )
        exports = [_export(selection, directory, inventory) for selection in selections]
        if directory == self.directory and self._edit_directory:
            self._archive_unreplaced_rows(exports, metadata["changes"], console)
        for (experiment, *_), tables in zip(selections, exports, strict=True):
            details = {"axes": list(experiment.grid), "independent": experiment.independent}
            write_experiment(directory / experiment.name, tables, metadata | details)
            for name in tables.keys() - {"runs", "curves"}:
                if tables[name].empty:
                    (directory / experiment.name / f"{name}.csv").unlink()
        return directory

    def _select_runs(self, results: Results) -> list[_Selection]:
        selections = []
        for experiment, requested in self._requested:
            rows = pd.DataFrame(columns=["run_id", "seed", "status"])
            if experiment.name in results.list_experiments():
                rows = results.read_table("runs", experiment.name)
            runs = _add_listed_seeds(requested, rows)
            previous = rows[rows["status"].isin(COMPLETE_STATUSES)]
            obsolete = previous[~previous["run_id"].isin({run.id for run in runs})]
            selections.append(_Selection(experiment, runs, previous, obsolete))
        return selections

    def _archive_unreplaced_rows(
        self, exports: Sequence[Tables], changes: Sequence[str], console: Console
    ) -> None:
        """Copy the experiments with obsolete rows of arms, seeds or overrides not run again."""
        obsolete_ids = [i for selection in self._selections for i in selection.obsolete["run_id"]]
        console.out(f"Retired {len(obsolete_ids)} rows that the edited study no longer defines.")
        archive = self._get_sibling("before", obsolete_ids)
        for (experiment, _, _, obsolete), tables in zip(self._selections, exports, strict=True):
            axes = self._results.load_metadata(experiment.name).get("axes", ())
            keys = list({"method", "task", "seed", *axes})
            old, new = (
                set(rows.reindex(columns=keys).map(str).itertuples(index=False))
                for rows in (obsolete, tables["runs"])
            )
            has_other_changes = self._results.get_changes(experiment.name) != sorted(changes)
            if old and (old - new or has_other_changes):
                source, destination = self.directory / experiment.name, archive / experiment.name
                destination.mkdir(parents=True, exist_ok=True)
                for path in (*source.glob("*.csv"), *source.glob("experiment.json")):
                    shutil.copy(path, destination)
                console.out(f"Some have no replacement, so the old tables are in {destination}.")

    def _get_sibling(self, kind: str, run_ids: Sequence[str]) -> Path:
        digest = compute_digest(" ".join(sorted(run_ids)))[:6]
        return self.directory.with_name(f"{self.directory.name}-{kind}-{digest}")


def _list_arms(runs: Sequence[Run]) -> list[Run]:
    """One run of each arm. The seeds of an arm share their labels object."""
    return list({id(run.labels): run for run in runs}.values())


def _add_listed_seeds(requested: Sequence[Run], rows: pd.DataFrame) -> list[Run]:
    """`requested`, and each run of the same arms at another seed that `rows` lists."""
    seeds = sorted(set(map(int, rows["seed"].dropna())) - {run.seed for run in requested})
    if not seeds:
        return list(requested)
    listed_ids = set(rows["run_id"])
    runs_by_arm: dict[int, list[Run]] = defaultdict(list)
    for run in requested:
        runs_by_arm[id(run.labels)].append(run)
    for runs in runs_by_arm.values():
        run_ids = zip(compute_run_ids(runs[0].settings, seeds), seeds, strict=True)
        runs += [replace(runs[0], id=i, seed=seed) for i, seed in run_ids if i in listed_ids]
    return [run for runs in runs_by_arm.values() for run in sorted(runs, key=lambda r: r.seed)]


def _iter_exported_runs(results: Results, is_target: bool) -> Iterator[tuple[str, ExportedRun]]:
    for name in results.list_experiments():
        rows, directory = results.read_table("runs", name), results.directory / name
        rows = rows[rows["status"].isin(COMPLETE_STATUSES)]
        versions = rows.reindex(columns=["code_version"]).astype(object).fillna(UNKNOWN_VERSION)
        labels = [*_NOT_RESULT_COLUMNS, *results.load_metadata(name).get("axes", ())]
        values = rows.drop(columns=labels, errors="ignore").to_dict("records")
        for run_id, version, row in zip(
            rows["run_id"], versions["code_version"], values, strict=True
        ):
            yield run_id, ExportedRun(directory, version, row, is_target)


def _export(selection: _Selection, root: Path, inventory: RunInventory) -> Tables:
    experiment, directory = selection.experiment, root / selection.experiment.name
    results = {run.id: inventory.find_result(run, directory) for run in selection.runs}
    tables = export_tables(selection.runs, inventory.store, results)
    # A table that the runs no longer produce keeps the rows of the runs that were not replaced.
    for path in list_run_tables(directory):
        if path.stem not in tables:
            keys = ["run_id", "code_version"]
            unchanged = selection.previous.reindex(columns=keys).astype(str)
            unchanged = unchanged.merge(tables["runs"][keys].astype(str))
            table = read_csv(path)
            if not (is_valid := table["run_id"].isin(unchanged["run_id"])).all():
                tables[path.stem] = table[is_valid]
    if experiment.final_score:
        add_final_scores(tables, experiment.final_score, experiment.final_score_table)
    return tables
