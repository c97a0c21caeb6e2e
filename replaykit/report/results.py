"""The CSV files of one study at one scale."""

import copy
import json
import re
from collections.abc import Callable, Collection, Mapping
from itertools import permutations
from pathlib import Path
from typing import Any, Self

import pandas as pd

from replaykit.core.jobs import COMPLETE_STATUSES
from replaykit.core.tables import read_csv
from replaykit.errors import UsageError
from replaykit.report.arms import (
    FlaggedArm,
    assign_code_versions,
    find_flagged_arms,
    flag_runs,
    get_code_versions,
)
from replaykit.report.validation import SCORE_COLUMNS, validate_runs, validate_table

FORMAT = 1
STALE_VERSIONS_KEY = "stale_code_versions"
"""In experiment.json: other experiment -> its code versions that were stale at that time."""
_SEED_CHANGE = re.compile(r"seeds \d")

type TableTransform = Callable[[pd.DataFrame, str], pd.DataFrame]
"""(table, its experiment) -> the table that a view returns."""


class NotRun(UsageError):
    """The results that a figure or a claim requires do not exist."""


class Results:
    """Reads an experiment's tables from the subdirectory of its name, or the top if unnamed."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.accessed_experiments: set[str] = set()
        """The experiments whose tables were read through this object."""
        self._file_cache: dict[tuple[str, str], pd.DataFrame] = {}
        self._run_overrides: Mapping[str, pd.DataFrame] = {}
        self._transforms: tuple[TableTransform, ...] = ()
        self._flagged_arms: dict[str, list[FlaggedArm]] = {}

    def list_experiments(self) -> list[str]:
        """Return the names of the experiments that have a runs.csv."""
        paths = [*self.directory.glob("runs.csv"), *sorted(self.directory.glob("*/runs.csv"))]
        return ["" if path.parent == self.directory else path.parent.name for path in paths]

    def runs(self, experiment: str = "", *, include_failed: bool = False) -> pd.DataFrame:
        """Return the finished and diverged runs, and the failed and missing if `include_failed`.

        Only finished runs have scores. Where an arm has several code versions, each is appended
        to `method`, so that grouping by method does not pool them.
        """
        runs = self.read_table("runs", experiment)
        is_finished = runs["status"] == "finished"
        scores = {name: runs[name].where(is_finished) for name in SCORE_COLUMNS if name in runs}
        runs = runs.assign(**scores, method=self.label_code_versions(runs["method"], experiment))
        if not include_failed:
            runs = runs[runs["status"].isin(COMPLETE_STATUSES)]
        if runs.empty:
            raise NotRun(f"{self.directory / experiment} has no finished runs")
        return runs

    def curves(self, experiment: str = "") -> pd.DataFrame:
        """Return curves.csv joined with `runs`. A diverged run's rows end where it diverged."""
        return self.table("curves", experiment)

    def table(self, name: str, experiment: str = "") -> pd.DataFrame:
        """Return <name>.csv joined with `runs`. A column in both comes from <name>.csv."""
        runs, table = self.runs(experiment), self.read_table(name, experiment)
        runs = runs.drop(columns=table.columns.drop("run_id"), errors="ignore")
        return runs.merge(table, on="run_id")

    def read_table(self, name: str, experiment: str = "") -> pd.DataFrame:
        """Return every row and value of <name>.csv, validated but not joined or filtered."""
        table = self._load_table(name, experiment)
        self.accessed_experiments.add(experiment)
        return table

    def get_incomplete_runs(self, experiment: str = "") -> pd.DataFrame:
        """Return the failed and missing runs."""
        runs = self.read_table("runs", experiment)
        return runs[~runs["status"].isin(COMPLETE_STATUSES)]

    def load_metadata(self, experiment: str = "") -> dict[str, Any]:
        """Return experiment.json: `study`, `scale`, `axes`, `changes` and `deviations`."""
        path = self.directory / experiment / "experiment.json"
        try:
            metadata = json.loads(path.read_bytes()) if path.exists() else {"format": FORMAT}
            is_newer = metadata["format"] > FORMAT
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"{path} is not a valid experiment file: {error!r}") from None
        if is_newer:
            raise UsageError(f"{path} was written by a newer replaykit: upgrade to read it")
        return metadata

    def get_changes(self, experiment: str = "") -> list[str]:
        """Return the `--set` overrides, sorted. Older files also list seeds, which are skipped."""
        changes = self.load_metadata(experiment).get("changes", ())
        return sorted(change for change in changes if not _SEED_CHANGE.match(change))

    def get_flagged_arms(self, experiments: Collection[str]) -> list[FlaggedArm]:
        """Return the arms of `experiments` with lost runs, stale runs or mixed code versions."""
        for experiment in set(experiments) - set(self._flagged_arms):
            axes = self.load_metadata(experiment).get("axes", ())
            label_columns = list(dict.fromkeys(["method", "task", *axes]))
            runs = self._load_table("runs", experiment)
            self._flagged_arms[experiment] = find_flagged_arms(runs, label_columns, experiment)
        return [arm for name in sorted(experiments) for arm in self._flagged_arms[name]]

    def label_code_versions(self, labels: pd.Series, experiment: str = "") -> pd.Series:
        """Append the code version to the `labels`, indexed like runs.csv, of mixed arms."""
        labels = labels.copy()
        for arm in self.get_flagged_arms([experiment]):
            if arm.version_count > 1:
                versions, _ = assign_code_versions(arm.runs)
                labels.loc[versions.index] += ", code " + versions.astype(str)
        return labels

    def collect_runs(self, experiments: Collection[str]) -> pd.DataFrame:
        """Return the rows of runs.csv of all `experiments`, with each shared run once."""
        tables = [self._load_table("runs", name) for name in sorted(experiments)]
        runs = pd.concat(tables or [pd.DataFrame(columns=["run_id", "status"])], ignore_index=True)
        if "stale" in runs:
            runs["stale"] = runs["stale"].eq(True)
        return runs.drop_duplicates(["run_id", "status"])

    def find_conflict(self, experiments: Collection[str]) -> str | None:
        """Return the reason why `experiments` must not be joined, if there is one."""
        changes = {name: self.get_changes(name) for name in sorted(experiments)}
        if len(set(map(tuple, changes.values()))) > 1:
            protocols = [
                f"{name or 'main'} with {', '.join(overrides) or 'no changes'}"
                for name, overrides in changes.items()
            ]
            return f"its experiments ran different protocols ({'; '.join(protocols)})"
        if len(tables := [self._load_table("runs", name) for name in changes]) > 1:
            versions = pd.concat(get_code_versions(t).set_axis(t["run_id"]) for t in tables)
            if (version_counts := versions.groupby("run_id").nunique()).max() > 1:
                return f"its experiments have run {version_counts.idxmax()} from different code"
        for name, other in permutations(changes, 2):
            if self._predates(other, name):
                return (
                    f"its experiment {other or 'main'} is from older code than {name or 'main'}: "
                    "run the whole study with --stale rerun or --stale keep"
                )
        return None

    def _predates(self, experiment: str, newer: str) -> bool:
        """Whether unmarked runs of `experiment` were stale when `newer` got runs that were not."""
        versions = self.load_metadata(newer).get(STALE_VERSIONS_KEY, {}).get(experiment, ())
        runs, newer_runs = (self._load_table("runs", name) for name in (experiment, newer))
        is_unmarked = get_code_versions(runs).isin(versions) & ~flag_runs(runs)["n_stale"]
        return bool(is_unmarked.any() and not flag_runs(newer_runs)["n_stale"].all())

    def create_view(
        self,
        runs: Mapping[str, pd.DataFrame] | None = None,
        transform: TableTransform | None = None,
    ) -> Self:
        """Return a copy that shares the file cache and has its own `accessed_experiments`.

        `runs` replaces runs.csv, by experiment. `transform` is applied to every other table.
        """
        view = copy.copy(self)
        view.accessed_experiments = set()
        view._run_overrides = {**self._run_overrides, **(runs or {})}
        if runs:
            view._flagged_arms = {}
        if transform:
            view._transforms = (*self._transforms, transform)
        return view

    def _load_table(self, name: str, experiment: str) -> pd.DataFrame:
        if name == "runs" and experiment in self._run_overrides:
            return self._run_overrides[experiment]
        table = self._read_file(name, experiment)
        for transform in self._transforms if name != "runs" else ():
            table = transform(table, experiment)
        return table

    def _read_file(self, name: str, experiment: str) -> pd.DataFrame:
        if (name, experiment) not in self._file_cache:
            path = self.directory / experiment / f"{name}.csv"
            if not path.exists():
                raise NotRun(f"{path} does not exist")
            axes = self.load_metadata(experiment).get("axes", ())
            if name == "runs":
                table = validate_runs(read_csv(path, axes), axes, path)
            else:
                run_ids = self._read_file("runs", experiment)["run_id"]
                table = validate_table(read_csv(path), run_ids, path)
            self._file_cache[name, experiment] = table
        return self._file_cache[name, experiment]
