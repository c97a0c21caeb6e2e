"""A leaderboard as a figure, as table cells, and as a section of the results page."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.patches import Patch

from replaykit.comparison.readers.types import ReaderWarnings
from replaykit.plots import panels, plot_intervals
from replaykit.ranking.leaderboard import SCORE_TITLES, build_leaderboard, read_runs
from replaykit.ranking.suite import REFERENCE_METHOD
from replaykit.report.analysis import Analysis, Drawing, Report
from replaykit.report.cells import Cell
from replaykit.report.markdown import escape_markdown, format_table
from replaykit.report.results import Results

METHOD_NOTE = (
    "Scores are means over tasks, where random play is 0 and the reference return is 1. Intervals "
    "are 95% t intervals over seeds. Those of differences are paired by seed, and corrected for "
    "the number of comparisons. Ranks are those that the differences allow, so methods whose ranks "
    "include 1 tie for first."
)
TABLE_NOTE = f"{METHOD_NOTE} Bold differences exclude 0."
_VERDICT_COLORS = {"better": "#0072b2", "tie": "#999999", "worse": "#cc4444"}


def classify_differences(leaderboard: pd.DataFrame, name: str) -> np.ndarray:
    """ "better", "worse" or "tie" for each row's interval `name`, such as "vs_uniform"."""
    conditions = [leaderboard[f"{name}_low"] > 0, leaderboard[f"{name}_high"] < 0]
    return np.select(conditions, ["better", "worse"], "tie")


def format_ranks(leaderboard: pd.DataFrame) -> list[str]:
    """Each row's range of ranks, such as `2–7`."""
    ranges = zip(leaderboard["best_rank"], leaderboard["worst_rank"], strict=True)
    return [f"{best}–{worst}" if best < worst else str(best) for best, worst in ranges]


def format_leaderboard_cells(leaderboard: pd.DataFrame, score: str) -> pd.DataFrame:
    """Methods × columns of Cells for `score`. A difference that excludes 0 is marked."""
    rows = leaderboard[leaderboard["score"] == score]

    def format_cells(names: list[str], is_marked: Collection[bool]) -> list[Cell]:
        return [
            Cell("") if np.isnan(value) else Cell(f"{value:z.3f}", f"[{low:z.3f}, {high:z.3f}]", x)
            for (value, low, high), x in zip(rows[names].to_numpy(float), is_marked, strict=True)
        ]

    columns = {
        "Rank": [Cell(ranks) for ranks in format_ranks(rows)],
        SCORE_TITLES[score]: format_cells(["estimate", "ci_low", "ci_high"], [False] * len(rows)),
    }
    for name, title in {"vs_uniform": "Minus uniform", "vs_best": "Minus best baseline"}.items():
        is_marked = classify_differences(rows, name) != "tie"
        columns[title] = format_cells([name, f"{name}_low", f"{name}_high"], is_marked)
    cells = pd.DataFrame(columns, pd.Index(rows["method"], name="Method"))
    cells.at[REFERENCE_METHOD, "Minus uniform"] = Cell("")
    return cells


def draw_leaderboard(leaderboard: pd.DataFrame, highlighted: Collection[str] = ()) -> Drawing:
    """Each method's difference from uniform replay, with a panel for each score."""
    size = 4.6, 1.2 + 0.22 * leaderboard["method"].nunique()
    figure, axes = panels(len(SCORE_TITLES), size=size)
    for ax, (score, title) in zip(axes, SCORE_TITLES.items(), strict=True):
        rows = leaderboard[leaderboard["score"] == score]
        intervals = rows.assign(
            estimate=rows["vs_uniform"],
            ci_low=rows["vs_uniform_low"],
            ci_high=rows["vs_uniform_high"],
            verdict=classify_differences(rows, "vs_uniform"),
        )
        xlabel = "Normalised score minus uniform's"
        plot_intervals(intervals, xlabel=xlabel, hue="verdict", colors=_VERDICT_COLORS, ax=ax)
        ax.axvline(0, color="0.3", linestyle=":", linewidth=1)
        ax.set_title(title)
        for label, method in zip(ax.get_yticklabels(), rows["method"], strict=True):
            label.set_fontweight("bold" if method in highlighted else "normal")
        rank_axis = ax.secondary_yaxis("right")
        rank_axis.set_yticks(range(len(rows)), format_ranks(rows), color="0.4", size="small")
        rank_axis.set_ylabel("Rank", color="0.4")
    labels = ["Better than uniform", "Tie", "Worse than uniform"]
    handles = [Patch(color=color, alpha=0.75) for color in _VERDICT_COLORS.values()]
    figure.legend(handles, labels, loc="outside upper center", ncols=3)
    return Drawing(figure, leaderboard, METHOD_NOTE)


def is_suite_results(results: Results) -> bool:
    """Whether `results` are those of a suite's baselines."""
    return "bounds" in results.load_metadata()


def load_leaderboard(results: Results) -> pd.DataFrame:
    """The leaderboard of a suite's baselines, from its `results` alone."""
    results.runs()  # Records the access, from which a figure's caption counts the runs.
    runs = read_runs(results, "", ReaderWarnings())
    return build_leaderboard(runs, results.load_metadata()["bounds"])


SUITE_ANALYSIS = Analysis({"leaderboard": lambda r: draw_leaderboard(load_leaderboard(r))})


def format_page_section(report: Report) -> str:
    """The Markdown for a suite's `report`, on the page two levels above its directory."""
    metadata, leaderboard = report.results.load_metadata(), load_leaderboard(report.results)
    name, directory = metadata["study"], "/".join(report.output_directory.parts[-2:])
    paragraphs = [
        f"## Leaderboard: {name}",
        f"{escape_markdown(metadata['title'])} [Protocol and limits](../docs/ranking.md#suites).",
        f"![{name} leaderboard]({directory}/figures/leaderboard.png)",
        TABLE_NOTE,
    ]
    for score in SCORE_TITLES:
        cells = format_leaderboard_cells(leaderboard, score)
        rows = [
            [
                escape_markdown(method),
                *(f"**{cell}**" if cell.is_best else str(cell) for cell in row),
            ]
            for method, *row in cells.itertuples()
        ]
        paragraphs.append(format_table(["Method", *cells.columns], rows))
    return "\n\n".join(paragraphs)
