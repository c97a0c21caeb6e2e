"""RAER's figures, numbered as in the paper."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from replaykit.methods.re_attention import compute_re_attention
from replaykit.plots import (
    Colors,
    add_figure_legend,
    assign_ordered_colors,
    mean_curves,
    panels,
    plot_boxes,
    plot_curves,
    plot_intervals,
)
from replaykit.plots.style import PUBLISHED_MARKER_STYLE
from replaykit.report import Drawing, NotRun, Results
from replaykit.stats import Scores, curve
from replaykit.stats.final_scores import get_final_window

from ..common import clear_intervals, select_finished
from .contrasts import FULL_SIZE
from .data import (
    RUN_KEYS,
    compute_baseline_scale,
    is_early_learning,
    label_arms,
    load_curves,
    load_evaluations,
    summarize_runs,
)
from .published import PUBLISHED_RETURNS
from .published_figures import draw_ratios, draw_sac_baseline
from .style import COLORS, RETURN_LABEL, format_note

STAGE_COUNT = 8
RETURN_NOTE = (
    "Means over seeds with 95% t intervals; curves are smoothed over up to ten evaluations, and "
    "dots are runs."
)


def plot_smoothed_returns(evaluations: pd.DataFrame, colors: Colors, ax: Axes) -> pd.DataFrame:
    """Plot each method's mean of its runs' rolling mean `eval_return`, and return the table."""
    smoothed = evaluations.groupby(RUN_KEYS)["eval_return"].transform(
        lambda values: values.rolling(get_final_window(len(values)), min_periods=1).mean()
    )
    table = mean_curves(evaluations.assign(eval_return=smoothed), "eval_return")
    plot_curves(table, ylabel=RETURN_LABEL, colors=colors, legend=False, uncertainty="bars", ax=ax)
    return table


def plot_run_summary(
    evaluations: pd.DataFrame, metric: str, xlabel: str, colors: Colors, ax: Axes
) -> pd.DataFrame:
    """Plot each method's mean and runs for a `metric` of `summarize_runs`, and return the means."""
    runs = summarize_runs(evaluations)
    table = mean_curves(runs, metric, by=["task"], x="method")
    plot_intervals(table, xlabel=xlabel, colors=colors, ax=ax)
    runs = runs.dropna(subset=metric)
    positions = runs["method"].map(list(table["method"]).index)
    ax.scatter(runs[metric], positions, 9, "black", edgecolors="white", linewidths=0.4, zorder=3)
    return table


def plot_final_returns(evaluations: pd.DataFrame, colors: Colors, ax: Axes) -> pd.DataFrame:
    """Plot one task's final returns, with the published ones if comparable, and return them."""
    table = plot_run_summary(evaluations, "final_score", "Final return", colors, ax)
    if not is_early_learning(evaluations):
        published = PUBLISHED_RETURNS.get(table["task"].iloc[0], {})
        table["published"] = table["method"].map(published)
        ax.scatter(table["published"], range(len(table)), **PUBLISHED_MARKER_STYLE)
    return table.assign(panel="final")


def create_panel_pairs(titles: Sequence[str]) -> tuple[Figure, list[tuple[Axes, Axes]]]:
    """A figure with a titled panel above a shorter one for each of `titles`, three to a row."""
    column_count, row_count = min(len(titles), 3), -(-len(titles) // 3)
    figure = Figure((max(5, 3.5 * column_count), 4.5 * row_count), layout="constrained")
    grid = figure.add_gridspec(2 * row_count, column_count, height_ratios=[5, 3] * row_count)
    pairs = []
    for index, title in enumerate(titles):
        row, column = divmod(index, 3)
        upper_ax = figure.add_subplot(grid[2 * row, column], title=title)
        pairs.append((upper_ax, figure.add_subplot(grid[2 * row + 1, column])))
    return figure, pairs


def draw_learning_curves(results: Results, experiment: str) -> Drawing:
    """Figures 2 and 6: each method's learning curve and final return, by task of `experiment`."""
    evaluations = load_evaluations(results, experiment)
    tasks = dict(list(evaluations.groupby("task", sort=False)))
    figure, pairs = create_panel_pairs(list(tasks))
    tables = []
    for (curve_ax, final_ax), rows in zip(pairs, tasks.values(), strict=True):
        tables.append(plot_smoothed_returns(rows, COLORS, curve_ax))
        tables.append(plot_final_returns(rows, COLORS, final_ax))
    add_figure_legend(figure)
    return Drawing(figure, pd.concat(tables), format_note(evaluations, RETURN_NOTE))


def draw_stage_stability(results: Results) -> Drawing:
    """Figure 3: each run's s.d. over time in each stage of training, and its drawdown."""
    evaluations = select_finished(load_evaluations(results, "comparison"))
    last_step = evaluations.groupby("task")["step"].transform("max")
    evaluations = evaluations.assign(stage=np.ceil(STAGE_COUNT * evaluations["step"] / last_step))
    tasks = dict(list(evaluations.groupby("task", sort=False)))
    figure, pairs = create_panel_pairs(list(tasks))
    labels: Any = {"xlabel": "Stage of training", "ylabel": "S.d. of return within the stage"}
    tables = []
    for (stage_ax, drawdown_ax), rows in zip(pairs, tasks.values(), strict=True):
        stages = rows.groupby([*RUN_KEYS, "stage"], sort=False, as_index=False)["eval_return"]
        table = mean_curves(stages.std(), "eval_return", x="stage").assign(panel="stage")
        plot_curves(table, x="stage", colors=COLORS, legend=False, ax=stage_ax, **labels)
        drawdowns = plot_run_summary(rows, "drawdown", "Drawdown", COLORS, drawdown_ax)
        drawdown_ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        tables += [table, drawdowns.assign(panel="drawdown")]
    add_figure_legend(figure)
    note = (
        "Means over seeds with 95% t intervals; dots are runs, and lower is more stable. Stages "
        "are eight equal spans. Drawdown, which the claims use, is how far a run's evaluations are "
        "below its best so far."
    )
    return Drawing(figure, pd.concat(tables), format_note(evaluations, note, published_note=""))


def compute_iqm_curves(evaluations: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Each method's IQM of normalized return, at each 5% of training: tasks differ in length."""
    last_step = evaluations.groupby("task")["step"].transform("max")
    evaluations = evaluations.assign(
        progress=np.ceil(20 * evaluations["step"] / last_step) / 20,
        normalized=evaluations["eval_return"] / compute_baseline_scale(evaluations, runs),
    )
    tables = []
    for method, rows in evaluations.groupby("method", sort=False):
        wide = rows.pivot_table("normalized", ["task", "run_id"], "progress")
        wide = wide.ffill(axis=1).bfill(axis=1)
        scores = Scores({task: task_rows.to_numpy() for task, task_rows in wide.groupby("task")})
        tables.append(curve(scores, wide.columns).assign(method=method, panel="iqm"))
    return pd.concat(tables)


def draw_normalized_returns(results: Results) -> Drawing:
    """Figure 4: final returns and IQM curves, pooled over tasks in units of SAC's final mean."""
    evaluations = select_finished(load_evaluations(results, "comparison"))
    runs = summarize_runs(evaluations)
    figure, (left, right) = panels(2, size=(4.2, 3.2))
    final_returns = runs[["task", "method"]].assign(
        estimate=runs["final_score"] / compute_baseline_scale(runs, runs), panel="final"
    )
    plot_boxes(final_returns, x="method", y="estimate", colors=COLORS, ax=left)
    left.set(xlabel="", ylabel="Final return / SAC's mean", title="(a) Runs of all tasks")

    iqm_curves = compute_iqm_curves(evaluations, runs)
    labels: Any = {"xlabel": "Share of training", "ylabel": "IQM of return / SAC's final mean"}
    plot_curves(iqm_curves, colors=COLORS, legend=False, ax=right, **labels)
    right.set_title("(b) Interquartile mean")
    right.xaxis.set_major_formatter(PercentFormatter(1))
    add_figure_legend(figure, right)
    note = format_note(
        evaluations,
        "Intervals are 95% stratified bootstrap.",
        "Published medians, read from the paper's plot: SAC 1.03, RAER 1.24, AER 1.09, SEM 1.04.",
    )
    return Drawing(figure, pd.concat([final_returns, iqm_curves]), note)


def compute_re_attention_curves(results: Results) -> pd.DataFrame:
    """The mean RA(τ) of each memory length, up to the last episode that every run played."""
    episodes = label_arms(select_finished(results.table("episodes", "memory")))
    for _, run in episodes.groupby("run_id"):
        episodes.loc[run.index, "re_attention"] = compute_re_attention(
            run["return"], run["memory"].iloc[0]
        )
    last_common_episode = episodes.groupby("run_id")["episode"].max().min()
    episodes = episodes[episodes["episode"] <= last_common_episode]
    return clear_intervals(mean_curves(episodes, "re_attention", x="episode"))


def draw_memory_sweep(results: Results) -> Drawing:
    """Figure 5: RAER's return and Re-attention for each memory length M."""
    evaluations = load_evaluations(results, "memory")
    colors = assign_ordered_colors(evaluations.sort_values("memory")["method"])
    figure, (curve_ax, final_ax, attention_ax) = panels(3, size=(3.5, 3))
    attention = compute_re_attention_curves(results)
    tables = [
        plot_smoothed_returns(evaluations, colors, curve_ax),
        plot_final_returns(evaluations, colors, final_ax),
        attention,
    ]
    labels: Any = {"xlabel": "Training episode τ", "ylabel": "Re-attention RA(τ)"}
    plot_curves(attention, x="episode", colors=colors, legend=False, ax=attention_ax, **labels)
    curve_ax.set_title("(a) RAER on Walker2d")
    final_ax.set_title("(b) At the end")
    attention_ax.set(title="(c) Mean over seeds, warm-up included", ylim=(0, 1))
    add_figure_legend(figure)
    return Drawing(figure, pd.concat(tables), format_note(evaluations, RETURN_NOTE))


def draw_reward_noise(results: Results) -> Drawing:
    """Figure 7: the methods at noise scale 0.01, and RAER† at every noise scale."""
    evaluations = load_evaluations(results, "noise")
    comparison = evaluations[evaluations["noise"] == 0.01]
    sweep = evaluations[evaluations["method"].str.startswith("RAER†")]
    if comparison.empty or sweep.empty:
        raise NotRun("the figure needs RAER† and the noise level 0.01")
    titles = ["(a) Walker2d, rewards r + n·N(0, 1)", "(b) RAER† as the noise grows"]
    figure, pairs = create_panel_pairs(titles)
    figure.set_figwidth(9)
    palettes = [
        {arm: COLORS[arm.partition(",")[0]] for arm in comparison["method"].unique()},
        assign_ordered_colors(sweep.sort_values("noise")["method"]),
    ]
    tables = []
    for (curve_ax, final_ax), rows, colors in zip(
        pairs, (comparison, sweep), palettes, strict=True
    ):
        tables.append(plot_smoothed_returns(rows, colors, curve_ax))
        tables.append(plot_final_returns(rows, colors, final_ax))
        curve_ax.legend(fontsize="small", loc="upper left")
    note = format_note(evaluations, f"{RETURN_NOTE} Evaluation is free of noise.")
    return Drawing(figure, pd.concat(tables), note)


def draw_replay_diagnostics(results: Results) -> Drawing:
    """Replay statistics over SAC's. A method with all ratios at 1 has become uniform replay."""
    curves = select_finished(load_curves(results, "comparison", "replacement"))
    curves = curves.dropna(subset="replay_age")
    labels = {
        "replay_age": "Age of replayed steps",
        "replay_ess": "Effective distinct items drawn",
        "replay_weight_ess": "Effective batch after weights",
    }
    runs = curves.groupby(RUN_KEYS, sort=False, as_index=False)[list(labels)].mean()
    figure, axes = panels(3, size=(3.2, 2.8))
    tables = []
    for ax, (metric, label) in zip(axes, labels.items(), strict=True):
        runs["ratio"] = runs[metric] / compute_baseline_scale(runs, runs, metric=metric)
        tables.append(mean_curves(runs, "ratio", by=[], x="method").assign(panel=metric))
        plot_intervals(tables[-1], xlabel=f"{label} / SAC's", colors=COLORS, ax=ax)
    return Drawing(figure, pd.concat(tables), "Means over runs and tasks, with 95% t intervals.")


FIGURES: dict[str, Any] = {
    "raer-2": partial(draw_learning_curves, experiment="comparison"),
    "raer-3": draw_stage_stability,
    "raer-4": draw_normalized_returns,
    "raer-5": draw_memory_sweep,
    "raer-6": partial(draw_learning_curves, experiment="replacement"),
    "raer-7": draw_reward_noise,
    "raer-full-size": partial(draw_learning_curves, experiment=FULL_SIZE),
    "raer-ratios": draw_ratios,
    "raer-baseline": draw_sac_baseline,
    "raer-diagnostics": draw_replay_diagnostics,
}
