"""Recurrent replay's figures."""

from itertools import product
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from replaykit.plots import (
    add_figure_legend,
    assign_method_colors,
    compute_geometric_means,
    escape_mathtext,
    mean_curves,
    panels,
    plot_curves,
)
from replaykit.report import Drawing, NotRun, Results

from ..common import CONTROL_COLOR
from .data import (
    REFERENCES,
    STORED,
    STORED_BURN_IN,
    WINDOW_EXPERIMENTS,
    ZERO,
    ZERO_BURN_IN,
    load_discrepancies,
    load_parameter_lags,
    select_position,
)

# The hue is the initial state, and a longer burn-in is darker.
COLORS = {ZERO: "#f5b000", "zero + short burn-in": "#e05a00", ZERO_BURN_IN: "#8f1010"}
COLORS |= {STORED: "#5cc8f0", "stored + short burn-in": "#2a7fdc", STORED_BURN_IN: "#16267d"}
COLORS |= {"whole episodes": "#00a070", "feed-forward": CONTROL_COLOR}
LINE_NOTE = (
    "Lines are geometric means over runs, with 95% t intervals, of each run's median in its "
    "second half."
)


def list_window_experiments(results: Results) -> list[str]:
    """Those of `WINDOW_EXPERIMENTS` that have results."""
    if not (names := [name for name in WINDOW_EXPERIMENTS if name in results.list_experiments()]):
        raise NotRun("no run compares the strategies")
    return names


def get_panel_labels(task: str, results: Results, experiment: str) -> dict[str, Any]:
    """The `sequence_length` of `experiment`, and the title of its `panel` for `task`."""
    length = results.runs(experiment)["sequence_length"].iloc[0]
    title = f"{task}, m\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{length}"
    return {"panel": escape_mathtext(title), "sequence_length": length}


def dash_short_burn_ins(figure: Figure) -> None:
    """Dash the lines of the short burn-in arms, to distinguish them from the full ones."""
    for line in (line for ax in figure.axes for line in ax.lines):
        if "short" in str(line.get_label()):
            line.set_linestyle("--")


def draw_discrepancy(results: Results) -> Drawing:
    """ΔQ at each window position: a column for each task and length, a row for each reference."""
    columns = [
        (get_panel_labels(task, results, experiment), runs)
        for experiment in list_window_experiments(results)
        for task, runs in load_discrepancies(results, experiment).groupby("task", sort=False)
    ]
    figure, axes = panels(2 * len(columns), len(columns), size=(2.4, 2.6), sharey="col")
    tables = []
    for ax, (reference, (panel_labels, runs)) in zip(
        axes, product(REFERENCES, columns), strict=True
    ):
        table = compute_geometric_means(runs, reference, ["task", "method"], "position")
        labels: Any = {
            "xlabel": "Trained step of the window",
            "ylabel": f"ΔQ, {reference} reference",
        }
        plot_curves(table, x="position", colors=COLORS, legend=False, ax=ax, **labels)
        ax.set(title=panel_labels["panel"], yscale="log")
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        tables.append(table.assign(**panel_labels, reference=reference))
    dash_short_burn_ins(figure)
    add_figure_legend(figure, columns=6)
    note = (
        "Each panel is judged apart. Top: against the actor's states, as in the paper, which "
        f"favours stored state. Bottom: against states from the current weights. {LINE_NOTE}"
    )
    return Drawing(figure, pd.concat(tables), note)


def draw_returns(results: Results) -> Drawing:
    """Evaluation return over training, for each task and window length."""
    baselines = [results.curves(name) for name in results.list_experiments() if name == "baselines"]
    tables = []
    for experiment in list_window_experiments(results):
        means = mean_curves(pd.concat([results.curves(experiment), *baselines]), "eval_return")
        tables += [
            rows.assign(**get_panel_labels(task, results, experiment))
            for task, rows in means.groupby("task", sort=False)
        ]
    tables_per_row = max(2, len(tables) // 2)  # One row for each window length.
    figure, axes = panels(len(tables), tables_per_row, size=(3.8, 2.8))
    for ax, table in zip(axes, tables, strict=True):
        plot_curves(table, ylabel="Evaluation return", colors=COLORS, legend=False, ax=ax)
        ax.set_title(table["panel"].iloc[0])
    dash_short_burn_ins(figure)
    add_figure_legend(figure, columns=4)
    note = (
        "Means over runs, with 95% t intervals. m is the number of trained steps in a window; "
        "the feed-forward and whole-episode runs are the same for each m."
    )
    return Drawing(figure, pd.concat(tables), note)


def draw_actor_sweep(results: Results) -> Drawing:
    """Parameter lag, and ΔQ at the first and last positions, against the number of actors."""
    discrepancies = load_discrepancies(results, "actors", "actors")
    series_by_ylabel = {"Parameter lag (updates)": (load_parameter_lags(results), "parameter_lag")}
    for reference, end in product(REFERENCES, ("first", "last")):
        ylabel = f"{end.capitalize()}-step ΔQ, {reference}"
        series_by_ylabel[ylabel] = (select_position(discrepancies, end), reference)
    figure, axes = panels(len(series_by_ylabel), columns=5, size=(2.3, 2.6))
    colors, tables = assign_method_colors(fixed=list(discrepancies["task"].unique())), []
    for ax, (ylabel, (runs, metric)) in zip(axes, series_by_ylabel.items(), strict=True):
        runs = runs.assign(method=STORED)
        table = compute_geometric_means(runs, metric, ["task", "method"], "actors")
        labels: Any = {"xlabel": "Actors", "ylabel": ylabel}
        plot_curves(table, x="actors", hue="task", colors=colors, legend=False, ax=ax, **labels)
        ax.set_xscale("log")
        ax.set_xticks(table["actors"].unique(), map(str, table["actors"].unique()))
        ax.set_xticks([], minor=True)
        tables.append(table.assign(panel=ylabel))
    max_discrepancy = max(ax.get_ylim()[1] for ax in axes[1:])
    for ax in axes:
        ax.set_ylim(0, None if ax is axes[0] else max_discrepancy)
    add_figure_legend(figure)
    note = f"Stored state without burn-in, with ΔQ against each reference state. {LINE_NOTE}"
    return Drawing(figure, pd.concat(tables), note)


FIGURES = {
    "recurrent-discrepancy": draw_discrepancy,
    "recurrent-returns": draw_returns,
    "recurrent-actors": draw_actor_sweep,
}
