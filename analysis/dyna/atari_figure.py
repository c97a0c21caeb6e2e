"""The figure of Atari 100k."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter

from replaykit.plots import (
    assign_method_colors,
    mean_curves,
    plot_bars,
    plot_curves,
    plot_intervals,
    plot_profiles,
)
from replaykit.report import Drawing, Results
from replaykit.stats import Scores, aggregates, performance_profile
from replaykit.stats.atari import load_published_scores, normalize_human_scores

from ..common import clear_intervals, select_rows
from .data import (
    ATARI_STEPS,
    load_atari_runs,
)

PUBLISHED_LABELS = {"der": "Rainbow (published)", "simple": "SimPLe (published)"}
COLORS = assign_method_colors(
    fixed=("Rainbow", PUBLISHED_LABELS["simple"], PUBLISHED_LABELS["der"])
)
NOT_COMPARABLE_NOTE = f"Published scores are at {ATARI_STEPS:,} steps, so they are not drawn."


def plot_game_curves(
    curves: pd.DataFrame, games: pd.DataFrame, labels: Mapping[str, str], axes: Sequence[Axes]
) -> pd.DataFrame:
    """Plot the evaluations of each of `games` beside the published scores in `labels`."""
    means = mean_curves(curves, "eval_return")
    for ax, game in zip(axes, games.to_dict("records"), strict=True):
        # With two or three runs, t intervals are many times wider than the scores: plot the runs.
        game_means = clear_intervals(means[means["task"] == game["task"]])
        plot_curves(game_means, ylabel="Game score", colors=COLORS, legend=False, ax=ax)
        rows = select_rows(curves, task=game["task"])
        ax.scatter(rows["step"], rows["eval_return"], 6, COLORS["Rainbow"], alpha=0.5, linewidth=0)
        for column, label in labels.items():
            ax.axhline(game[column], color=COLORS[label], linestyle="--", linewidth=1)
        ax.axhline(game["random"], color="0.4", linestyle=":", linewidth=1)
        ax.set_title(game["task"])
    return means


def plot_aggregates(scores: pd.DataFrame, subfigure: SubFigure) -> pd.DataFrame:
    """Plot each method's four aggregates of the `normalized` scores, and return them."""
    table = pd.concat(
        aggregates(Scores.from_frame(rows, "normalized")).assign(method=method)
        for method, rows in scores.groupby("method", sort=False)
    )
    table.loc[table["method"] != "Rainbow", ["ci_low", "ci_high"]] = np.nan
    titles = {"iqm": "IQM", "median": "Median", "mean": "Mean", "optimality_gap": "Optimality gap"}
    axes = subfigure.subplots(1, 4, sharey=True)
    for ax, (metric, title) in zip(axes, titles.items(), strict=True):
        plot_intervals(table[table["metric"] == metric], xlabel=title, colors=COLORS, ax=ax)
    return table


def plot_score_profiles(scores: pd.DataFrame, ax: Axes) -> pd.DataFrame:
    """Plot each method's performance profile of the `normalized` scores, and return them."""
    thresholds = np.linspace(0, 1.5, 76)
    table = pd.concat(
        performance_profile(Scores.from_frame(rows, "normalized"), thresholds).assign(method=method)
        for method, rows in scores.groupby("method", sort=False)
    )
    plot_profiles(table, xlabel="Human-normalised score τ", colors=COLORS, legend=False, ax=ax)
    return table


def format_bootstrap_note(seed_count: int) -> str:
    """A caption's sentence on the bootstrap, whose variance is (n − 1) / n of the unbiased one."""
    if seed_count < 2:
        return "One seed gives no interval."
    return (
        f"Intervals are 95% stratified bootstrap, which {seed_count} seeds make at least "
        f"{1 - (1 - 1 / seed_count) ** 0.5:.0%} too narrow; no verdict uses them."
    )


def format_published_note(games: pd.DataFrame) -> str:
    """A caption's sentences on the published scores, and on whether `games` favor Rainbow."""
    all_games = load_published_scores().dropna(subset="der")
    lead_count, total_lead_count = ((t["der"] > t["simple"]).sum() for t in (games, all_games))
    subset = f"{lead_count} of these {len(games)} games, and on " * (len(games) < len(all_games))
    return (
        "Published scores, in dashes, are each game's mean and have no interval. In them Rainbow "
        f"leads SimPLe on {subset}{total_lead_count} of all {len(all_games)} games."
    )


def draw_atari(results: Results) -> Drawing:
    """Rainbow's learning curves, scores and aggregates, beside the published ones."""
    runs = load_atari_runs(results)
    games = runs.drop_duplicates("task")
    is_comparable = (runs["total_steps"] == ATARI_STEPS).all()
    labels = PUBLISHED_LABELS if is_comparable else {}
    published = [games.assign(method=label, score=games[name]) for name, label in labels.items()]
    scores = pd.concat([runs, *published])
    scores["normalized"] = normalize_human_scores(scores["score"], scores["task"])

    column_count = 4 if len(games) <= 4 else 7
    row_count = -(-len(games) // column_count)
    heights = [2.5 * row_count, 2.7, 1.6]
    figure = Figure((2.6 * column_count, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(3, height_ratios=heights)
    top, middle, bottom = (figure.add_subfigure(grid[row]) for row in range(3))
    game_axes = [
        top.add_subplot(row_count, min(column_count, len(games)), index + 1)
        for index in range(len(games))
    ]
    curves = plot_game_curves(results.curves("atari"), games, labels, game_axes)

    game_means = mean_curves(scores, "normalized", ["method"], "task")
    ax, profile_ax = middle.subplots(1, 2, width_ratios=[column_count - 2, 2])
    profiles, ylabel = plot_score_profiles(scores, profile_ax), "Human-normalised"
    plot_bars(clear_intervals(game_means), x="task", xlabel="", ylabel=ylabel, colors=COLORS, ax=ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params("x", labelrotation=0 if column_count == 4 else 90)
    ax.legend(fontsize="small")

    note = (
        f"{runs['seed'].nunique()} seeds a game, {runs['total_steps'].max():,} steps; dots are "
        "runs, the line their mean, and the dotted line random play. Aggregates are "
        f"human-normalised. {format_bootstrap_note(runs['seed'].nunique())} "
    )
    note += format_published_note(games) if is_comparable else NOT_COMPARABLE_NOTE
    tables = [curves, game_means, profiles, plot_aggregates(scores, bottom)]
    return Drawing(figure, pd.concat(tables), note)
