"""How the results of a study display in a notebook."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from replaykit.plots.options import FigureOptions
from replaykit.report.captions import format_caption
from replaykit.report.cells import format_interval_cells
from replaykit.report.html import render_image, render_paragraph, render_table
from replaykit.report.results import Results
from replaykit.report.scores import SCORE_NOTE, format_score_cells


def iter_report_html(
    results: Results,
    claims: pd.DataFrame,
    figures: Mapping[str, Path],
    skipped_figures: Mapping[str, str],
    options: FigureOptions,
) -> Iterator[str]:
    """Yield the run counts, the verdicts or else the final scores, and the figures."""
    if not claims.empty:
        yield render_paragraph(format_caption(results, results.list_experiments()))
        yield render_table(_format_claims(claims))
    else:
        tables = format_score_cells(results, options)
        for experiment in results.list_experiments():
            caption = options.relabel(format_caption(results, [experiment]))
            yield render_paragraph(f"{experiment}: {caption}".removeprefix(": "))
            if experiment in tables:
                cells = tables[experiment].T
                yield render_table(cells.reset_index(names="Method", allow_duplicates=True))
        if tables:
            yield render_paragraph(SCORE_NOTE)
    for name, path in figures.items():
        if path.exists():
            yield render_image(name, path)
    for name, reason in skipped_figures.items():
        yield render_paragraph(f"Not drawn: {name}, as {reason}")


def _format_claims(claims: pd.DataFrame) -> pd.DataFrame:
    estimates = [format_interval_cells(claims.loc[[i]], [False])[0] for i in claims.index]
    titles = {"claim": "Claim", "paper": "Published", "statistic": "Statistic"}
    titles |= {"estimate": "Measured [95%]", "n_runs": "Runs", "verdict": "Verdict", "note": "Note"}
    table = claims.assign(estimate=pd.Series(estimates, claims.index))
    return table[list(titles)].rename(columns=titles)
