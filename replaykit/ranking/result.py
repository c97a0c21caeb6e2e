"""The result of `rank`, in the terminal and as files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from markupsafe import Markup
from rich.console import Console

from replaykit.comparison.figures import draw_figures
from replaykit.comparison.printing import MAX_SUBJECTS, build_table
from replaykit.comparison.result import Comparison
from replaykit.comparison.writing import write_comparison
from replaykit.core.tables import write_csv
from replaykit.plots.style import use_paper_style
from replaykit.ranking.leaderboard import SCORE_TITLES
from replaykit.ranking.leaderboard_output import (
    TABLE_NOTE,
    classify_differences,
    draw_leaderboard,
    format_leaderboard_cells,
    format_ranks,
)
from replaykit.ranking.suite import REFERENCE_METHOD
from replaykit.report import html
from replaykit.report.drawing import save_drawing, write_text
from replaykit.report.latex import render_latex_table
from replaykit.report.replay_figure import list_replay_figures
from replaykit.report.results import Results

_CURVE_TABLES = ("profile", "sample_efficiency", "task_curves")
_VERDICTS = {"better": "better than", "tie": "ties with", "worse": "worse than"}


@dataclass(frozen=True)
class Ranking:
    """The `requested` methods beside a suite's baselines."""

    leaderboard: pd.DataFrame
    costs: pd.DataFrame
    """Empty if no method was trained."""
    comparison: Comparison
    requested: Sequence[str]
    output_directory: Path


def print_ranking(ranking: Ranking, console: Console) -> None:
    """Print the leaderboard by area under the curve, then each requested method's verdicts."""
    cells = format_leaderboard_cells(ranking.leaderboard, "auc").iloc[:, :3]
    console.print(build_table(["Method", *cells.columns], cells.itertuples()))
    console.out(_format_verdicts(ranking))
    for note in ranking.comparison.format_notes(MAX_SUBJECTS):
        console.out(f"Note: {note}")
    console.out(f"Report: {ranking.output_directory / 'report.html'}")


def write_ranking(ranking: Ranking, trained: Results | None) -> None:
    """Write what `compare` does, the leaderboard, the costs and the `trained` replay figures."""
    directory, comparison = ranking.output_directory, ranking.comparison
    figure_directory, leaderboard = directory / "figures", ranking.leaderboard
    for path in figure_directory.glob("replay*"):
        path.unlink()
    with use_paper_style(comparison.options):
        drawings = {"leaderboard": draw_leaderboard(leaderboard, ranking.requested)}
        if trained:
            drawings |= {name: draw(trained) for name, draw in list_replay_figures(trained).items()}
        caption = comparison.caption.partition(" · final score")[0]
        images = [
            html.render_image(name, save_drawing(drawing, figure_directory, name, caption))
            for name, drawing in drawings.items()
        ]
    parts = [Markup("<h2>Leaderboard</h2>\n<pre>{}</pre>").format(_format_verdicts(ranking))]
    parts += [images[0], html.render_paragraph(TABLE_NOTE)]
    for score in SCORE_TITLES:
        cells = format_leaderboard_cells(leaderboard, score)
        parts.append(html.render_table(cells.reset_index()))
        latex = render_latex_table([cells], TABLE_NOTE, "Method")
        write_text(directory / f"leaderboard-{score}.tex", latex)
    if trained:
        parts += [Markup("<h2>Cost and replay</h2>"), html.render_table(_format_costs(ranking))]
    parts += [*images[1:], Markup("<h2>Aggregates by area under the curve</h2>")]
    drawings = draw_figures(_select_curves(comparison, _list_key_methods(ranking)), True)
    write_comparison(comparison, directory, drawings, Markup("\n").join(parts))
    write_csv(leaderboard, directory / "leaderboard.csv")
    write_csv(ranking.costs, directory / "costs.csv", digits=3)


def _format_verdicts(ranking: Ranking) -> str:
    """Each requested method's ranks, differences and cost, as indented lines."""
    leaderboard, lines = ranking.leaderboard, []
    for method in ranking.requested:
        lines.append(method)
        for score, title in SCORE_TITLES.items():
            row = leaderboard[(leaderboard["score"] == score) & (leaderboard["method"] == method)]
            cells = format_leaderboard_cells(leaderboard, score)
            rivals = REFERENCE_METHOD, f"the best baseline ({row['best_baseline'].item()})"
            lines.append(f"  {title}: rank {format_ranks(row)[0]} of {len(cells)}")
            names = "vs_uniform", "vs_best"
            for name, rival, cell in zip(names, rivals, cells.loc[method].iloc[2:], strict=True):
                if cell.number:
                    verdict = _VERDICTS[classify_differences(row, name).item()]
                    lines.append(f"    {verdict} {rival}: {cell}")
        for cost in _format_costs(ranking).query("Method == @method")["Cost of a step"]:
            lines.append(f"  Cost of a step: {cost}")
    return "\n".join(lines)


def _format_costs(ranking: Ranking) -> pd.DataFrame:
    rows = [
        (row.method, f"{row.microseconds_per_step:.0f} µs, {row.relative_to_uniform:.1f}× uniform")
        for row in ranking.costs.itertuples()
    ]
    return pd.DataFrame(rows, columns=["Method", "Cost of a step"])


def _list_key_methods(ranking: Ranking) -> set[str]:
    """The requested methods, uniform replay and the best baseline."""
    baselines = ranking.leaderboard.query("score == 'auc' and is_baseline")["method"]
    return {*ranking.requested, REFERENCE_METHOD, baselines.iloc[0]}


def _select_curves(comparison: Comparison, methods: Collection[str]) -> Comparison:
    """`comparison` with only the curves of `methods`, since dozens of lines are unreadable."""
    tables = {name: getattr(comparison, name) for name in _CURVE_TABLES}
    return replace(comparison, **{k: t[t["method"].isin(methods)] for k, t in tables.items()})
