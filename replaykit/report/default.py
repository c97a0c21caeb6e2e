"""The analysis of a study that defines none: learning curves and final scores."""

from functools import partial

import pandas as pd

from replaykit.core.jobs import COMPLETE_STATUSES
from replaykit.plots import (
    assign_method_colors,
    escape_mathtext,
    mean_curves,
    panels,
    plot_curves,
    plot_intervals,
)
from replaykit.plots.curves import get_plotted_estimates
from replaykit.report.analysis import Analysis, Drawing
from replaykit.report.arms import format_counts
from replaykit.report.results import NotRun, Results
from replaykit.report.scores import compute_score_table, join_run_counts, label_runs_by_arm

_RETURN_LABELS = {"eval_return": "Evaluation return", "train_return": "Training return"}
_ARM_COLUMNS = ["task", "method"]
_INTERVAL_NOTE = "Means over seeds, with 95% t intervals where seeds differ."


def create_default_analysis(results: Results) -> Analysis:
    """Return an analysis with a `curves` and a `scores` figure for each experiment."""
    figures = {}
    for experiment in results.list_experiments():
        prefix = f"{experiment}-" if experiment else ""
        figures[f"{prefix}curves"] = partial(draw_learning_curves, experiment=experiment)
        figures[f"{prefix}scores"] = partial(draw_final_scores, experiment=experiment)
    return Analysis(figures, all_code_versions=True)


def compute_learning_curves(results: Results, experiment: str = "") -> tuple[pd.DataFrame, str]:
    """Return each arm's mean return at each logged step, and the axis label of that return."""
    runs = label_runs_by_arm(results, experiment, include_failed=True)
    columns = runs.columns.intersection(["run_id", "status", "total_steps", *_ARM_COLUMNS])
    curves = runs.loc[runs["status"].isin(COMPLETE_STATUSES), columns]
    curves = curves.merge(results.read_table("curves", experiment), on="run_id", suffixes=("", "_"))
    metrics = [name for name in _RETURN_LABELS if name in curves and curves[name].notna().any()]
    if not metrics:
        raise NotRun("no episode ended and none was evaluated, so there is no return to draw")
    return join_run_counts(mean_curves(curves, metrics[0]), runs), _RETURN_LABELS[metrics[0]]


def draw_learning_curves(results: Results, experiment: str = "") -> Drawing:
    """Draw each arm's mean return against steps, with one panel per task."""
    table, ylabel = compute_learning_curves(results, experiment)
    labeled, colors = _add_legend_labels(table, " ")
    figure, axes = panels(table["task"].nunique(), size=(4.2, 3))
    previous_labels: set[str] = set()
    for ax, (task, rows) in zip(axes, labeled.groupby("task", sort=False), strict=True):
        has_new_labels = set(rows["method"]) != previous_labels
        plot_curves(rows, ylabel=ylabel, colors=colors, legend=has_new_labels, ax=ax)
        ax.set_title(escape_mathtext(task))
        if get_plotted_estimates(rows).isna().all():
            ax.set(xticks=[], yticks=[])
        previous_labels = set(rows["method"])
    return Drawing(figure, table, _INTERVAL_NOTE + describe_run_ends(results, experiment))


def describe_run_ends(results: Results, experiment: str) -> str:
    """Return a sentence for the caption if an arm's finished runs differ in length, else ""."""
    runs = label_runs_by_arm(results, experiment).query("status == 'finished'")
    if "total_steps" not in runs or not any(runs.groupby(_ARM_COLUMNS).total_steps.nunique() > 1):
        return ""
    return (
        " Where seeds end at different steps, a curve goes from the last step that all logged to"
        " their mean final return, at their mean final step."
    )


def draw_final_scores(results: Results, experiment: str = "") -> Drawing:
    """Draw each arm's mean final score with its interval, with one panel per task."""
    table = compute_score_table(results, experiment)
    labeled, colors = _add_legend_labels(table, "\n")
    height = 0.9 + 0.3 * table["task"].value_counts().max()
    figure, axes = panels(table["task"].nunique(), size=(4.2, height))
    for ax, (task, rows) in zip(axes, labeled.groupby("task", sort=False), strict=True):
        plot_intervals(rows, xlabel="Final return", colors=colors, ax=ax)
        ax.set_title(escape_mathtext(task))
        if rows["estimate"].isna().all():
            ax.set_xticks([])
    note = " Only finished runs are scored." if table["n_diverged"].any() else ""
    return Drawing(figure, table, _INTERVAL_NOTE + note)


def _add_legend_labels(table: pd.DataFrame, separator: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return `table` with nonzero run counts appended to `method`, and the labels' colors."""
    method_colors = assign_method_colors(table["method"].unique())
    labels, colors = {}, {}
    for arm in table.drop_duplicates(_ARM_COLUMNS).to_dict("records"):
        counts = format_counts(arm)
        label = arm["method"] + (f"{separator}({counts} of {arm['n_total']})" if counts else "")
        labels[arm["task"], arm["method"]], colors[label] = label, method_colors[arm["method"]]
    keys = zip(table["task"], table["method"], strict=True)
    return table.assign(method=[labels[key] for key in keys]), colors
