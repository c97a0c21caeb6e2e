"""Curious Replay's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, PercentFormatter

from replaykit.plots import (
    Colors,
    add_figure_legend,
    assign_method_colors,
    mean_curves,
    panels,
    plot_bars,
    plot_curves,
)
from replaykit.report import Drawing, NotRun, Results
from replaykit.stats.crafter import PUBLISHED, success_rates

from ..common import CONTROL_COLOR, clear_intervals, select_finished
from .claims import CRAFTER_STEPS
from .data import (
    CORRELATED_RANDOM,
    INDEPENDENT_RANDOM,
    list_control_experiments,
    load_crafter_runs,
    load_interaction_times,
    load_observed_interactions,
)

METHODS = ("uniform", "curious", "count", "adversarial", "TD", "curious, c = 400", "small FIFO")
SCOREBOARD_NAMES = {
    "uniform": "DreamerV3",
    "curious": "DreamerV3 + Curious Replay",
    "random": "Random",
}
"""Each method's entry on Crafter's scoreboard."""
LEGEND_COLUMNS = 6
TIME_LABEL = "Steps since the ball appeared"
INTERVAL_NOTE = "Means over seeds with 95% t intervals."


def assign_colors(table: pd.DataFrame) -> Colors:
    """A color for each method in `table`. Random play is gray."""
    grays = {"random": CONTROL_COLOR, INDEPENDENT_RANDOM: "#b0b0b0", CORRELATED_RANDOM: "#555555"}
    return assign_method_colors(table["method"].unique(), fixed=METHODS) | grays


def compute_adaptation_summary(curves: pd.DataFrame) -> pd.DataFrame:
    """Each finished run's time averages since the ball appeared. Losses are minus uniform's."""
    curves = select_finished(curves)
    initial_losses = curves.groupby("run_id")["no_ball_loss"].transform("first")
    curves = curves.assign(forgetting=curves["no_ball_loss"] - initial_losses)
    metrics = ["ball_loss", "forgetting"]
    runs = curves.groupby(["task", "seed", "method"], sort=False)[
        [*metrics, "replayed_since"]
    ].mean()
    uniform = runs.query("method == 'uniform'").droplevel("method")
    runs[metrics] -= uniform[metrics].reindex(runs.index.droplevel("method")).to_numpy()
    return runs.reset_index()


def draw_adaptation(results: Results) -> Drawing:
    """The held-out loss with the ball in each design, above time averages paired by seed."""
    curves = results.curves("adaptation")
    if "ball_loss" not in curves:
        raise NotRun("no run went on until the ball appeared")
    curves = curves.dropna(subset="ball_loss")
    curves["step"] -= curves.groupby("run_id")["step"].transform("min")
    designs, colors = curves.groupby("task", sort=False), assign_colors(curves)
    figure = Figure((11, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    curve_axes = top.subplots(1, designs.ngroups, squeeze=False)[0]
    tables = []
    for ax, (design, rows) in zip(curve_axes, designs, strict=True):
        tables.append(mean_curves(rows, "ball_loss").assign(metric="ball_loss", panel="curve"))
        labels: Any = {"xlabel": TIME_LABEL, "ylabel": "Held-out loss with the ball"}
        plot_curves(tables[-1], colors=colors, legend=False, ax=ax, **labels).set_title(design)
    add_figure_legend(figure, curve_axes[0], LEGEND_COLUMNS)

    runs = compute_adaptation_summary(curves)
    panel_labels = {
        "ball_loss": ("Adaptation (lower is faster)", "Loss minus uniform's"),
        "forgetting": ("Forgetting of the empty arena", "Rise in loss minus uniform's"),
        "replayed_since": ("What is replayed", "Replayed steps with the ball"),
    }
    summary_axes = bottom.subplots(1, 3, squeeze=False)[0]
    for ax, (metric, (title, ylabel)) in zip(summary_axes, panel_labels.items(), strict=True):
        means = mean_curves(runs, metric, ["method"], "task")
        tables.append(means.assign(metric=metric, panel="mean"))
        plot_bars(tables[-1], x="task", xlabel="", ylabel=ylabel, colors=colors, ax=ax)
        names = [design.replace(", ", ",\n") for design in tables[-1]["task"].unique()]
        ax.set(title=title, xticklabels=names)
    summary_axes[-1].yaxis.set_major_formatter(PercentFormatter(1))
    note = (
        f"{INTERVAL_NOTE} For each seed, all methods learn from the same random play, so the time "
        "averages below are paired by seed. New steps enter the replay in blocks, which gives the "
        "curves a sawtooth where blocks are longer than the logging interval."
    )
    return Drawing(figure, pd.concat(tables), note)


def plot_interaction_counts(events: pd.DataFrame, colors: Colors, ax: Axes) -> pd.DataFrame:
    """Plot the mean cumulative interactions of one task's `events`, and return the table."""
    steps = np.linspace(0, events["step"].max(), 101)
    counts = pd.concat(
        run.iloc[run["step"].searchsorted(steps, "right") - 1].assign(step=steps)
        for _, run in events.groupby("run_id", sort=False)
    )
    # Without `status`, a diverged run keeps its last count, as censoring assumes.
    table = mean_curves(counts.drop(columns="status"), "interactions").assign(panel="interactions")
    labels: Any = {"xlabel": "Steps observed", "ylabel": "Interactions so far"}
    plot_curves(table, colors=colors, legend=False, ax=ax, **labels)
    ax.set_ylim(0, None)
    return table


def plot_interaction_times(times: pd.DataFrame, colors: Colors, ax: Axes) -> None:
    """Plot each run of one task's `times` as a point, and each method's mean as a tick."""
    methods = times.groupby("method", sort=False)
    for row, (method, runs) in enumerate(methods):
        y, color = row + np.linspace(-0.25, 0.25, len(runs)), colors[str(method)]
        censored = runs["censored"].to_numpy()
        ax.scatter(runs["time"][~censored], y[~censored], 14, color)
        ax.scatter(runs["time"][censored], y[censored], 20, "white", marker=">", edgecolors=color)
        ax.vlines(runs["time"].mean(), row - 0.35, row + 0.35, color="black", linewidth=1.2)
    ax.set_yticks(range(methods.ngroups), times["method"].unique())
    ax.set(
        xlabel="Steps to the fifth interaction", xlim=(0, None), ylim=(methods.ngroups - 0.5, -0.5)
    )
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))


def plot_paths(paths: pd.DataFrame, colors: Colors, subfigure: SubFigure) -> pd.DataFrame:
    """Plot the agent's and the ball's path for each method's first seed, and return them."""
    methods = paths.groupby("method", sort=False)
    axes = subfigure.subplots(1, methods.ngroups, sharex=True, sharey=True, squeeze=False)[0]
    tables = []
    for ax, (method, rows) in zip(axes, methods, strict=True):
        path = rows[rows["seed"] == rows["seed"].min()]
        ax.plot(path["x"], path["y"], color=colors[str(method)], linewidth=0.5)
        ax.plot(
            path["ball_x"], path["ball_y"], color="black", linewidth=1, marker="o", markevery=[0]
        )
        ax.set(title=str(method).replace(" ", "\n"), aspect="equal", xlabel="x (m)")
        tables.append(path[["task", "method", "step", "x", "y", "ball_x", "ball_y"]])
    axes[0].set_ylabel("y (m)")
    axes[0].locator_params(integer=True, nbins=3)  # The panels are too narrow for decimals.
    return pd.concat(tables).assign(panel="path")


def draw_interaction(results: Results) -> Drawing:
    """Interactions over time and times to the fifth, with a row for each task, above paths."""
    times = load_interaction_times(results)
    events = load_observed_interactions(results)
    tasks, colors = times["task"].unique(), assign_colors(times)
    heights = [2.6 * len(tasks), 2.3]
    figure = Figure((8.6, sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=heights)[:, 0]
    tables = [times.assign(panel="fifth interaction")]
    for task, (left, right) in zip(tasks, top.subplots(len(tasks), 2, squeeze=False), strict=True):
        tables.append(plot_interaction_counts(events[events["task"] == task], colors, left))
        plot_interaction_times(times[times["task"] == task], colors, right)
        left.set_title(task)
        right.set_title(task)
    add_figure_legend(figure, top.axes[0], columns=4)

    paths = results.table("path", "interaction")
    tables.append(plot_paths(paths, colors, bottom))
    note = (
        f"{INTERVAL_NOTE} A triangle is a run that ended before its fifth interaction, and counts "
        "as the whole observation period in the mean (black). Below: the first seed's path, and "
        f"the ball's (black, from the dot), for about {round(paths['step'].max(), -1):,.0f} steps "
        "after it appears. Each task is observed over its last steps."
    )
    return Drawing(figure, pd.concat(tables), note)


def plot_achievements(
    runs: pd.DataFrame, episodes: pd.DataFrame, colors: Colors, ax: Axes
) -> pd.DataFrame:
    """Plot each achievement's mean success rate in the `episodes` of `runs`, and return them."""
    rates = runs.set_index("run_id")[["method", "task"]].join(success_rates(episodes))
    rates = rates.melt(["method", "task"], var_name="achievement")
    table = clear_intervals(mean_curves(rates, "value", x="achievement"))
    table["achievement"] = table["achievement"].str.replace("_", " ")
    ylabel = "Episodes with success (%)"
    plot_bars(table, x="achievement", xlabel="", ylabel=ylabel, colors=colors, ax=ax)
    ax.set_yscale("symlog", linthresh=1)
    ax.set_yticks([0, 1, 10, 100], ["0", "1", "10", "100"])
    ax.tick_params("x", labelrotation=90)
    return table


def draw_crafter(results: Results) -> Drawing:
    """Crafter's official score, training return and success rate by achievement."""
    episodes = select_finished(results.table("episodes", "crafter"))
    runs = load_crafter_runs(results)
    colors = assign_colors(episodes)
    figure = Figure((8, 5.6), layout="constrained")
    score_ax, return_ax, achievement_ax = figure.subplot_mosaic("LR;BB").values()
    scores = mean_curves(runs, "final_score", by=["task"], x="method")
    steps = runs["total_steps"].max()
    if steps >= CRAFTER_STEPS:
        published = {method: PUBLISHED[name][0] for method, name in SCOREBOARD_NAMES.items()}
        scores["published"] = scores["method"].map(published)
    plot_bars(scores, x="method", xlabel="", ylabel="Crafter score (%)", colors=colors, ax=score_ax)
    positions = runs["method"].map(list(scores["method"]).index)
    score_ax.scatter(positions + 0.1, runs["final_score"], 10, "black", zorder=3)
    score_ax.set_ylim(0, None)

    achievements = plot_achievements(runs, episodes, colors, achievement_ax)
    figure.legend(loc="outside upper center", ncols=LEGEND_COLUMNS)

    episodes = episodes.assign(step=np.ceil(8 * episodes["step"] / steps) * steps / 8)
    eighths = episodes.groupby(["task", "method", "run_id", "step"], as_index=False)[
        "return"
    ].mean()
    returns = clear_intervals(mean_curves(eighths, "return"))
    plot_curves(returns, ylabel="Training return", colors=colors, legend=False, ax=return_ax)
    return_ax.scatter(eighths["step"], eighths["return"], 8, eighths["method"].map(colors), lw=0)
    note = (
        f"Means over {runs['seed'].nunique()} seeds, with 95% t intervals on scores; dots are "
        f"runs. Scores are over all the episodes of {steps:,} steps, and returns over each eighth."
    )
    if steps < CRAFTER_STEPS:
        note = f"Not a test of the paper, whose scores are at {CRAFTER_STEPS:,} steps. {note}"
    return Drawing(figure, pd.concat([scores, achievements, returns]), note)


def draw_control(results: Results) -> Drawing:
    """Training return on each control task, with the steps at which the task changes."""
    experiments = list_control_experiments(results)
    curves, episodes = (
        pd.concat([results.table(name, item) for item in experiments], ignore_index=True)
        for name in ("curves", "episodes")
    )
    table = mean_curves(curves, "train_return")
    tasks = table.groupby("task", sort=False)
    colors = assign_colors(table)
    columns = 2 if tasks.ngroups == 4 else min(tasks.ngroups, 6)
    figure, axes = panels(tasks.ngroups, columns=columns, size=(3.5, 2.7))
    for ax, (task, rows) in zip(axes, tasks, strict=True):
        plot_curves(
            rows, ylabel="Training return", colors=colors, legend=False, uncertainty="bars", ax=ax
        )
        ax.set(title=task, ylim=(0, None))
        changed = episodes[(episodes["task"] == task) & (episodes["changes"] > 0)]
        for step in (changed["step"] - changed["length"]).groupby(changed["changes"]).min():
            ax.axvline(step, color="0.3", linestyle="--", linewidth=0.8)
    add_figure_legend(figure, columns=LEGEND_COLUMNS)
    note = f"{INTERVAL_NOTE} Dashed: the task changes. A step is one action."
    return Drawing(figure, table, note)


FIGURES = {
    "curious-adaptation": draw_adaptation,
    "curious-interaction": draw_interaction,
    "curious-crafter": draw_crafter,
    "curious-control": draw_control,
}
