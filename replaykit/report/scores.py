"""The final score of each arm of an experiment, as numbers and as table cells."""

from contextlib import suppress

import pandas as pd

from replaykit.plots import mean_curves
from replaykit.plots.options import FigureOptions
from replaykit.report.arms import LOST_STATUSES, flag_runs, format_counts
from replaykit.report.cells import BEST_NOTE, format_interval_cells, mark_best, pivot_cells
from replaykit.report.results import NotRun, Results
from replaykit.stats.scores import get_score_column

SCORE_NOTE = "Mean final score [95% t interval] (finished runs). Higher counts as better. "
SCORE_NOTE += BEST_NOTE
UNSCORED_KEY = "unscored_experiments"
"""In experiment.json: the experiments that get no table of scores."""
_ARM_COLUMNS = ["task", "method"]


def label_runs_by_arm(
    results: Results, experiment: str, *, include_failed: bool = False
) -> pd.DataFrame:
    """Return `results.runs`, with the axis values and code version of each arm in `method`."""
    runs = results.runs(experiment, include_failed=include_failed)
    all_runs = results.read_table("runs", experiment)
    labels = all_runs["method"]
    for axis in results.load_metadata(experiment).get("axes", ()):
        # The task usually names the environment, but a grid may also vary both.
        groups = all_runs["task"] if axis in ("task", "env") else [0] * len(all_runs)
        if all_runs[axis].groupby(groups).nunique(dropna=False).max() > 1:
            labels = labels + f", {axis}=" + all_runs[axis].map(str)
    return runs.assign(method=results.label_code_versions(labels, experiment))


def compute_score_table(results: Results, experiment: str = "") -> pd.DataFrame:
    """Return one row per arm: the mean score of its finished runs, its interval and run counts."""
    if experiment in results.load_metadata(experiment).get(UNSCORED_KEY, ()):
        raise NotRun(f"the runs of {experiment} do not measure performance")
    runs = label_runs_by_arm(results, experiment, include_failed=True)
    column = get_score_column(runs)
    if column not in runs or (runs[column].isna() & (runs["status"] != "diverged")).all():
        raise NotRun("no run has a final score")
    return join_run_counts(mean_curves(runs, column, by=["task"], x="method"), runs)


def join_run_counts(means: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Add each arm's run counts to `means`. An arm absent from `means` gets one empty row."""
    flags = flag_runs(runs).assign(n_total=1)
    counts = flags.groupby([runs[column] for column in _ARM_COLUMNS], sort=False).sum()
    table = counts.reset_index().merge(means, how="left", on=_ARM_COLUMNS)
    table["n_runs"] = table["n_runs"].fillna(0).astype(int)
    return table[[*means.columns, *counts.columns]]


def list_names(results: Results) -> tuple[set[str], set[str]]:
    """Return the labels of all arms, and the tasks."""
    arms, tasks = set[str](), set[str]()
    for experiment in results.list_experiments():
        with suppress(NotRun):
            runs = label_runs_by_arm(results, experiment, include_failed=True)
            arms.update(runs["method"])
            tasks.update(runs["task"])
    return arms, tasks


def sort_runs(results: Results, options: FigureOptions) -> Results:
    """Return a view of `results` whose runs follow `options.order`, as figures then do."""
    view, tables = results.create_view(), {}
    for experiment in results.list_experiments() if options.order else ():
        with suppress(NotRun):
            ranks = label_runs_by_arm(view, experiment, include_failed=True)["method"]
            index = ranks.map(options.get_rank).sort_values(kind="stable").index
            tables[experiment] = view.read_table("runs", experiment).loc[index]
    return results.create_view(tables)


def format_score_cells(results: Results, options: FigureOptions) -> dict[str, pd.DataFrame]:
    """Return tasks × arms as Cells, for each experiment that has scores."""
    tables = {}
    for experiment in results.list_experiments():
        try:
            table = compute_score_table(results, experiment)
        except NotRun:
            continue
        table = table.sort_values("method", key=lambda x: x.map(options.get_rank), kind="stable")
        table["n_lost"] = table[[f"n_{status}" for status in LOST_STATUSES]].sum(axis=1)
        cells = {}
        for _, rows in table.groupby("task"):
            task_cells = format_interval_cells(rows, mark_best(rows))
            for (index, row), cell in zip(rows.iterrows(), task_cells, strict=True):
                counts = "; ".join(filter(None, [str(row["n_runs"]), format_counts(row)]))
                cells[index] = cell._replace(detail=f"{cell.detail} ({counts})".strip())
        pivoted = pivot_cells(table, "task", pd.Series(cells))
        tables[experiment] = pivoted.rename(index=options.relabel, columns=options.relabel)
    return tables
