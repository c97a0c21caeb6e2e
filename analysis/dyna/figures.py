"""The Dyna study's figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from replaykit.envs import grids
from replaykit.plots import (
    add_figure_legend,
    assign_method_colors,
    compute_geometric_means,
    panels,
    plot_curves,
)
from replaykit.report import Drawing, NotRun, Results

from ..common import CONTROL_COLOR, select_rows
from .atari_figure import draw_atari
from .data import (
    BACKWARD,
    CONSISTENT,
    FORWARD,
    MAZE_DESIGNS,
    REPLAY,
    find_first_reward_steps,
    load_maze_runs,
)

COLORS = (
    assign_method_colors(fixed=(REPLAY, FORWARD, BACKWARD, CONSISTENT))
    | assign_method_colors(fixed=("whole episodes", "ends cut off"))
    | assign_method_colors(fixed=(REPLAY, "model"))
)
# Step counts vary tenfold between runs, so they are averaged as logarithms.
GEOMETRIC_NOTE = "Geometric means over runs, with 95% t intervals."


def format_log_axis(ax: Axes, title: str) -> None:
    """Give `ax` its `title` and a logarithmic y axis with integer tick labels."""
    ax.set(yscale="log", title=title)
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high > 12 * low else (1, 2, 3, 5, 7)))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.yaxis.set_minor_formatter(NullFormatter())


def format_total_label(runs: pd.DataFrame) -> str:
    """The axis label for `total_steps` of `runs`."""
    return f"Steps for {runs['total_episodes'].max()} episodes"


def plot_maze_runs(runs: pd.DataFrame, x: str, ax: Axes) -> None:
    """Plot `total_steps` of `runs` against their column `x`, with censored runs as triangles."""
    for method, rows in runs.groupby("method", sort=False):
        is_censored, color = rows["max_steps"] > rows["total_steps"], COLORS[method]
        finished, censored = rows[~is_censored], rows[is_censored]
        ax.scatter(finished[x], finished["total_steps"], 12, color, linewidths=0, label=method)
        ax.scatter(censored[x], censored["total_steps"], 14, "none", marker="^", edgecolors=color)
    ax.set_ylabel(format_total_label(runs))


def plot_maze_design(runs: pd.DataFrame, title: str, rate_ax: Axes, reward_ax: Axes) -> None:
    """Plot one design's `runs` by update rate, and by their step of first reward."""
    rate_indices, rates = pd.factorize(runs["updates_per_step"], sort=True)
    centers = rate_indices + np.where(runs["method"] == REPLAY, -0.22, 0.22)
    # Spread in order of total steps, so that the runs at the cap do not coincide.
    steps_by_arm = runs.groupby(["method", "updates_per_step"])["total_steps"]
    ranks = steps_by_arm.rank(method="first", pct=True)
    plot_maze_runs(
        runs.assign(position=centers + 0.4 * (ranks - ranks.mean())), "position", rate_ax
    )
    for index in range(1, len(rates)):
        rate_ax.axvline(index - 0.5, color="0.85", linewidth=0.6)
    rate_ax.set_xticks(range(len(rates)), [f"{value:g}" for value in rates])
    rate_ax.set_xlabel("Updates per real step")
    format_log_axis(rate_ax, title)

    plot_maze_runs(runs, "first_reward_step", reward_ax)
    random_steps = grids.compute_random_episode_length(grids.make_grid(grids.MAZE, 0), 20_000)
    reward_ax.axvline(random_steps, color="0.3", linestyle="--", linewidth=0.8)
    reward_ax.set(xscale="log", xlabel="Steps to the first reward", ylabel="")
    reward_ax.set_title("The same runs")


def draw_maze(results: Results) -> Drawing:
    """Figure 1: each maze run's total steps, with a row for each design."""
    if not (experiments := [name for name in MAZE_DESIGNS if name in results.list_experiments()]):
        raise NotRun("the maze has no runs")
    figure = Figure((10, 0.3 + 3 * len(experiments)), layout="constrained")
    axes = figure.subplots(len(experiments), 2, sharey=True, squeeze=False, width_ratios=(2, 1))
    tables = []
    for experiment, (rate_ax, reward_ax) in zip(experiments, axes, strict=True):
        runs, design = load_maze_runs(results, experiment), MAZE_DESIGNS[experiment]
        first_steps = find_first_reward_steps(results, experiment, runs)
        tables.append(runs.assign(design=design, first_reward_step=first_steps))
        plot_maze_design(tables[-1], f"Maze, {design}", rate_ax, reward_ax)
    add_figure_legend(figure)
    runs = pd.concat(tables)
    note = (
        "Dots are runs. Triangles are the "
        f"{(runs['max_steps'] > runs['total_steps']).sum()} runs stopped at the cap, which needed "
        "more. Dashed: a random walk's mean. Training from the start is a sensitivity check."
    )
    columns = ["design", "method", "updates_per_step", "total_steps", "max_steps"]
    columns += ["first_reward_step"]
    return Drawing(figure, runs[columns], note)


def plot_lookahead(results: Results, prior: str, ax: Axes) -> pd.DataFrame:
    """Plot total steps against search depth under `prior`, and return the plotted table."""
    runs = select_rows(results.runs("lookahead"), model_prior=prior)
    runs = runs.assign(method="step size " + runs["step_size"].astype(str))
    table = compute_geometric_means(runs, "total_steps", ["model_prior", "method"], "search_depth")
    colors = dict(zip(table["method"].unique(), ("black", CONTROL_COLOR), strict=False))
    labels: Any = {"xlabel": "Search depth", "ylabel": format_total_label(runs)}
    plot_curves(table, x="search_depth", colors=colors, uncertainty="bars", ax=ax, **labels)
    ax.set_xticks(table["search_depth"].unique())
    ax.legend(fontsize="small", loc="lower left")
    format_log_axis(ax, f"Lookahead, prior: {prior}")
    return table


def plot_episode_lengths(
    curves: pd.DataFrame, ax: Axes, legend: bool, **labels: Any
) -> pd.DataFrame:
    """Plot each planner's episode length in the `curves` with `labels`, and return the table."""
    rows = select_rows(curves, **labels)
    table = compute_geometric_means(rows, "episode_length", [*labels, "method"], "episodes")
    axis_labels: Any = {"xlabel": "Episode", "ylabel": "Episode length"}
    # With 10 or 20 seeds the bands are too narrow to mix.
    plot_curves(
        table, x="episodes", colors=COLORS, legend=legend, uncertainty="band", ax=ax, **axis_labels
    )
    format_log_axis(ax, f"{labels['task'].capitalize()}, step size {labels['step_size']}")
    return table


def draw_rooms_grid(
    results: Results, priors: Sequence[str], step_sizes: Sequence[float]
) -> Drawing:
    """A row for each of `priors`: lookahead, and then both tasks at each of `step_sizes`."""
    curves, tasks = results.curves("rooms"), results.runs("rooms")["task"].unique()
    panel_labels = [{"task": task, "step_size": size} for size in step_sizes for task in tasks]
    column_count = 1 + len(panel_labels)
    figure, axes = panels(len(priors) * column_count, column_count, size=(3.0, 2.7))
    tables = []
    for row, prior in enumerate(priors):
        lookahead_ax, *planner_axes = axes[row * column_count : (row + 1) * column_count]
        tables.append(plot_lookahead(results, prior, lookahead_ax))
        tables += [
            plot_episode_lengths(curves, ax, ax is axes[1], **labels, model_prior=prior)
            for labels, ax in zip(panel_labels, planner_axes, strict=True)
        ]
    note = (
        f"Prior{'s by row' if priors[1:] else ''}: {', '.join(priors)}. Consistent: reward and "
        f"termination follow from the sampled successor. {GEOMETRIC_NOTE}"
    )
    return Drawing(figure, pd.concat(tables), note)


def draw_four_rooms(results: Results) -> Drawing:
    """Figure 2: four rooms with the main prior and step size, which the study lists first."""
    first_run = results.runs("rooms").iloc[0]
    return draw_rooms_grid(results, [first_run["model_prior"]], [first_run["step_size"]])


def draw_sensitivity(results: Results) -> Drawing:
    """Four rooms with every prior and step size."""
    runs = results.runs("rooms")
    priors, step_sizes = (list(runs[axis].unique()) for axis in ("model_prior", "step_size"))
    return draw_rooms_grid(results, priors, step_sizes)


def draw_stability(results: Results) -> Drawing:
    """The stability of expected linear TD with replayed and with modeled successors."""
    figure, (eigenvalue_ax, weight_ax, region_ax, probability_ax) = panels(4, 2)
    buffers = results.runs("buffers")[["method", "seed", "least_eigenvalue"]]
    for method, rows in buffers.groupby("method", sort=False):
        eigenvalue_ax.ecdf(rows["least_eigenvalue"], color=COLORS[method], label=method)
    eigenvalue_ax.axvline(0, color="0.3", linestyle="--", linewidth=0.8)
    eigenvalue_ax.set(xlabel="Least real part of A's eigenvalues", ylabel="Share of random buffers")
    eigenvalue_ax.set_title("Uniform replay")
    eigenvalue_ax.legend(fontsize="small", loc="lower center")

    weights = results.table("values", "two-state")[["method", "update", "w"]]
    for method, rows in weights.groupby("method", sort=False):
        label = f"successors from {method}"
        weight_ax.plot(rows["update"], rows["w"], color=COLORS[method], label=label)
    weight_ax.set(xlabel="Expected updates", ylabel="w (true value: 0)")
    weight_ax.set_title("Two states, replayed alike")
    weight_ax.legend(fontsize="small")

    region = results.table("region", "two-state")[["p", "critical_d"]]
    region_ax.fill_betweenx(region["p"], region["critical_d"].clip(0, 1), 1, color=COLORS["model"])
    region_ax.plot([0, 1], [0, 1], color=COLORS[REPLAY], label="replay: p = d")
    region_ax.text(0.7, 0.15, "diverges", ha="center")
    region_ax.set(xlim=(0, 1), ylim=(0, 1), title="Where TD diverges")
    region_ax.set(xlabel="d: share of updates at state 1", ylabel="p: chance that state 1 follows")
    region_ax.legend(fontsize="small", loc="upper left")

    probabilities = results.table("chance", "two-state")[["samples", "chance"]]
    probability_ax.plot(
        probabilities["samples"], probabilities["chance"], ".-", color=COLORS["model"], lw=0.6
    )
    probability_ax.set(xscale="log", xlabel="States in the buffer", ylabel="Chance of divergence")
    probability_ax.set_title("With a perfect model")
    note = (
        "An eigenvalue with a negative real part makes TD diverge. The two states have features "
        "1 and 2 and no rewards, and from either one state 1 follows with probability p."
    )
    return Drawing(figure, pd.concat([buffers, weights, region, probabilities]), note)


FIGURES = {
    "dyna-1": draw_maze,
    "dyna-2": draw_four_rooms,
    "dyna-sensitivity": draw_sensitivity,
    "dyna-stability": draw_stability,
    "dyna-atari100k": draw_atari,
}
