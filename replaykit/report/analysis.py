"""An analysis: the figures and claims of a study, as functions of its results."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from replaykit.core import registry
from replaykit.core.tables import write_csv
from replaykit.plots.curve_cache import CurveCache
from replaykit.plots.curves import DROPOUT_COLUMN
from replaykit.plots.options import FigureOptions
from replaykit.plots.style import use_paper_style
from replaykit.report.arms import (
    COUNT_COLUMNS,
    add_run_counts,
    describe_arms,
    flag_runs,
)
from replaykit.report.captions import format_caption
from replaykit.report.claims import Claim, evaluate_claim
from replaykit.report.drawing import Drawing as Drawing
from replaykit.report.drawing import resolve_option_names, save_drawing, write_text
from replaykit.report.html import render_notebook_output
from replaykit.report.latex import render_latex_table
from replaykit.report.notebook import iter_report_html
from replaykit.report.results import NotRun, Results
from replaykit.report.scores import SCORE_NOTE, format_score_cells, list_names, sort_runs
from replaykit.report.views import (
    clear_diverged_returns,
    impute_lost_runs,
    remove_diverged_runs,
    remove_old_code_versions,
)

CLAIM_COLUMNS = ["claim", "paper", "estimate", "ci_low", "ci_high", "n_runs", "verdict"]
CLAIM_COLUMNS += ["statistic", "note", *COUNT_COLUMNS, "group", "setting", "kind", "limited"]
CLAIM_COLUMNS += ["figures"]


@dataclass(frozen=True)
class Overview:
    """How results/README.md introduces a built-in study."""

    title: str = ""
    figure: str = ""
    """The name of the figure that is shown with the headline claims."""
    protocols: Mapping[str, str] = field(default_factory=dict)
    """Scale -> what was run, beside what the paper ran."""


@dataclass(frozen=True)
class Report:
    """The verdicts of an analysis, and the files that it wrote to `output_directory`."""

    results: Results
    output_directory: Path
    claims: pd.DataFrame
    figures: Mapping[str, Path]
    skipped_figures: Mapping[str, str]
    """Figure name -> the reason why it was skipped."""
    requested_figure: str | None = None
    options: FigureOptions = field(default_factory=FigureOptions, kw_only=True, repr=False)

    def _repr_html_(self) -> str:
        is_requested = [
            not names or self.requested_figure in (None, *names.split())
            for names in self.claims["figures"]
        ]
        contents = self.results, self.claims.loc[is_requested], self.figures, self.skipped_figures
        return render_notebook_output(iter_report_html(*contents, self.options))


@dataclass(frozen=True)
class Analysis:
    """Named figure functions and claims."""

    figures: Mapping[str, Callable[[Results], Drawing]] = field(default_factory=dict)
    claims: Sequence[Claim] = ()
    _: KW_ONLY
    all_code_versions: bool = False
    """Give the figures every code version of an arm, instead of only the current one."""
    overview: Overview = Overview()

    def evaluate_claims(self, results: Results) -> pd.DataFrame:
        """Evaluate every claim on `results`, and return the table of claims.csv."""
        rows = []
        for claim in self.claims:
            findings, arms = evaluate_claim(claim, results)
            counts = [0] * len(COUNT_COLUMNS)
            if arms:
                runs = pd.concat([arm.runs[["run_id"]].join(flag_runs(arm.runs)) for arm in arms])
                counts = runs.drop_duplicates()[COUNT_COLUMNS].sum().tolist()
            for name, finding in findings.items():
                setting = ", ".join(filter(None, [name, claim.setting]))
                row: list[Any] = [
                    f"{claim.text} ({setting})" if setting else claim.text,
                    claim.paper,
                ]
                row += [*finding.estimate, finding.n_runs, finding.verdict]
                row += [claim.statistic, finding.note, *counts, claim.text, setting, claim.kind]
                rows.append([*row, finding.limited, " ".join(claim.figures)])
        return pd.DataFrame(rows, columns=CLAIM_COLUMNS)

    def write(
        self,
        results: Results,
        output_directory: Path,
        only: str | None = None,
        options: FigureOptions | None = None,
    ) -> Report:
        """Write claims.csv and every figure, or `only` the named one, to `output_directory`."""
        options, claims = options or FigureOptions(), self.evaluate_claims(results)
        if self.claims:
            write_csv(claims, output_directory / "claims.csv", digits=6)
        drawings, captions, skipped = {}, {}, {}
        directory, sorted_results = output_directory / "figures", sort_runs(results, options)
        with use_paper_style(options):
            for name in [only] if only else self.figures:
                try:
                    drawings[name], captions[name] = self._draw_figure(name, sorted_results)
                except NotRun as reason:
                    skipped[name] = str(reason)
            if options.has_names:
                resolve_option_names(drawings.values(), *list_names(results))
            figures = {
                name: save_drawing(drawing, directory, name, captions[name])
                for name, drawing in drawings.items()
            }
        _write_score_tables(results, directory, options)
        return Report(results, output_directory, claims, figures, skipped, only, options=options)

    def _draw_figure(self, name: str, results: Results) -> tuple[Drawing, str]:
        """Return the drawing, with run counts added to its numbers, and its caption."""
        view = results.create_view()
        if not self.all_code_versions:
            view = remove_old_code_versions(results)
        try:
            drawing, notes = _draw_without_diverged_scores(self.figures[name], view)
        except NotRun:
            raise
        except Exception:
            _require_comparable(results, view)
            if not results.get_flagged_arms(view.accessed_experiments):
                raise
            drawing, view = _draw_without_diverged_runs(self.figures[name], view)
            notes = ["Diverged runs are left out."]
        _require_comparable(results, view)
        arms = results.get_flagged_arms(view.accessed_experiments)
        if not self.all_code_versions and any(arm.version_count > 1 for arm in arms):
            notes.append("Of an arm with several code versions, only the current one is drawn.")
        if DROPOUT_COLUMN in drawing.numbers:
            notes.append("Dotted curves average only the runs that have not yet diverged.")
        numbers = add_run_counts(pd.DataFrame(drawing.numbers), arms)
        note = " ".join(filter(None, [drawing.note, *notes]))
        caption = format_caption(results, view.accessed_experiments)
        return Drawing(drawing.figure, numbers, note), caption


def _write_score_tables(results: Results, directory: Path, options: FigureOptions) -> None:
    """Write [<experiment>-]scores.tex. A built-in study's scores are not all returns."""
    studies = {results.load_metadata(name).get("study") for name in results.list_experiments()}
    if studies.isdisjoint(registry.list_study_names()):
        for experiment, cells in format_score_cells(results, options).items():
            caption = f"{options.relabel(format_caption(results, [experiment]))}. {SCORE_NOTE}"
            path = directory / f"{experiment}{experiment and '-'}scores.tex"
            write_text(path, render_latex_table([cells], caption))


def _draw_without_diverged_scores(
    draw: Callable[[Results], Drawing], results: Results
) -> tuple[Drawing, list[str]]:
    """Call `draw`, and return its drawing and notes for the caption.

    Only a curve that marks where runs diverged may use their returns. Other code could score a
    diverged run by its last finite evaluation, so the figure is drawn again without them.
    """
    with (cache := CurveCache()).activate():
        drawing = draw(results)
    arms = results.get_flagged_arms(results.accessed_experiments)
    if not any(arm.counts["n_diverged"] for arm in arms):
        return drawing, []
    plt.close(drawing.figure)
    cache.is_recording = False
    with cache.activate() if DROPOUT_COLUMN in drawing.numbers else nullcontext():
        redrawn = draw(clear_diverged_returns(results))
    if pd.DataFrame(redrawn.numbers).equals(pd.DataFrame(drawing.numbers)):
        return redrawn, []
    exception = ", except in curves" if DROPOUT_COLUMN in drawing.numbers else ""
    return redrawn, [f"The returns of diverged runs are left out{exception}."]


def _draw_without_diverged_runs(
    draw: Callable[[Results], Drawing], results: Results
) -> tuple[Drawing, Results]:
    """Retry `draw`, which raised on `results`. Returns the drawing and the view that it read."""
    view = remove_diverged_runs(results)
    try:
        return draw(view), view
    except NotRun:
        raise
    except Exception as error:
        imputed = impute_lost_runs(results)
        if not imputed.get_flagged_arms(results.accessed_experiments):
            draw(imputed)  # Raises again unless lost runs are the cause.
        arms = describe_arms(results.get_flagged_arms(results.accessed_experiments))
        raise NotRun(f"it raised {error!r} on {arms}") from error


def _require_comparable(results: Results, view: Results) -> None:
    if conflict := results.find_conflict(view.accessed_experiments):
        raise NotRun(conflict)
