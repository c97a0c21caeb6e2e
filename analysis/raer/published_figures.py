"""The figures that set our measurements beside published ones."""

from contextlib import suppress

import pandas as pd
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from replaykit.plots import add_figure_legend, mean_curves, panels, plot_curves, plot_intervals
from replaykit.plots.style import PUBLISHED_MARKER_STYLE
from replaykit.report import Drawing, NotRun, Results
from replaykit.stats.intervals import compute_t_margin

from ..common import CONTROL_COLOR, select_rows
from .contrasts import REPLACEMENT_CONTRAST, RIVAL_CONTRASTS, Contrast
from .data import is_early_learning, load_evaluations
from .published import compute_published_ratio, load_published_sac
from .style import COLORS, RETURN_LABEL, format_note

ALL_TASKS = "All tasks"
SOURCE_STYLES = {"SimbaV2": ("D", -0.01), "Dopamine": ("s", 0.01)}
"""Each source's marker, and its horizontal offset as a fraction of the run."""


def tabulate_ratios(results: Results, contrast: Contrast) -> pd.DataFrame:
    """The ratio of `contrast` on each task and over all of them, with the published one."""
    findings = contrast.judge_each_task(results)
    tasks = {task: [task] for task in findings} | {ALL_TASKS: list(findings)}
    findings[ALL_TASKS] = contrast.judge_pooled(results)
    estimates = [finding.estimate for finding in findings.values()]
    return pd.DataFrame(estimates, columns=["estimate", "ci_low", "ci_high"]).assign(
        task=list(tasks),
        method=contrast.first,
        rival=contrast.second,
        published=[
            compute_published_ratio(contrast.first, contrast.second, names)
            for names in tasks.values()
        ],
    )


def draw_ratios(results: Results) -> Drawing:
    """The ratios of final returns that Q1 and Q4 judge."""
    evaluations, tables = load_evaluations(results, "comparison"), []
    for contrast in [*RIVAL_CONTRASTS.values(), REPLACEMENT_CONTRAST]:
        with suppress(NotRun):
            tables.append(tabulate_ratios(results, contrast))
    if not tables:
        raise NotRun("no two methods that a claim compares have runs")
    figure, axes = panels(len(tables), columns=3, size=(3.4, 2.1), sharex=True, sharey=True)
    for ax, table in zip(axes, tables, strict=True):
        colors = dict.fromkeys(table["task"], CONTROL_COLOR) | {ALL_TASKS: COLORS["RAER"]}
        plot_intervals(table, xlabel="", y="task", hue="task", colors=colors, ax=ax)
        if is_early_learning(evaluations):
            del table["published"]
        else:
            ax.scatter(table["published"], range(len(table)), **PUBLISHED_MARKER_STYLE)
        ax.axvline(1, color="black", linewidth=0.8, linestyle=":")
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.tick_params(labelbottom=True)
        ax.set_title(f"{table['method'].iloc[0]} / {table['rival'].iloc[0]}")
    figure.supxlabel("Ratio of final returns", fontsize="medium")
    note = format_note(
        evaluations,
        "Ratios of geometric means over seeds, with Welch's 95% intervals. Matched LFIW has "
        "RAER's recent buffer.",
        "Diamonds are published ratios on these tasks, read from the paper's plots.",
    )
    return Drawing(figure, pd.concat(tables), note)


def draw_sac_baseline(results: Results) -> Drawing:
    """Our SAC's learning curves, beside two published results of full-size SAC."""
    evaluations = select_rows(load_evaluations(results, "comparison"), method="SAC")
    curves = mean_curves(evaluations, "eval_return")
    published = load_published_sac().merge(curves[["task", "step"]])
    standard_errors = published["sd"] / published["n_seeds"] ** 0.5
    published["margin"] = compute_t_margin(standard_errors, published["n_seeds"] - 1)
    tasks = dict(list(curves.groupby("task", sort=False)))
    figure, axes = panels(len(tasks), columns=3, size=(3.5, 3))
    for ax, (task, rows) in zip(axes, tasks.items(), strict=True):
        plot_curves(rows, ylabel=RETURN_LABEL, colors=COLORS, legend=False, ax=ax)
        for source, points in published[published["task"] == task].groupby("source", sort=False):
            marker, offset = SOURCE_STYLES[str(source)]
            ax.errorbar(
                points["step"] + offset * rows["step"].max(),
                points["mean"],
                points["margin"],
                fmt=marker,
                color="black",
                markerfacecolor="white",
                markersize=4,
                linewidth=0.8,
                label=f"{source}, published",
            )
        ax.set_title(str(task))
    add_figure_legend(figure)
    published = published.assign(
        method=published["source"] + ", published",
        estimate=published["mean"],
        ci_low=published["mean"] - published["margin"],
        ci_high=published["mean"] + published["margin"],
    )
    note = (
        "Means over seeds with 95% t intervals. Published SAC, from 100,000 steps: SimbaV2's "
        "evaluation on v4 tasks (Lee et al., 2025), and Dopamine's training return on v2 tasks."
    )
    return Drawing(figure, pd.concat([curves, published.filter(curves.columns)]), note)
