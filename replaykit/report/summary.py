"""results/README.md: the claims, verdicts and figures of the built-in studies."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from rich.console import Console

from replaykit.core import registry
from replaykit.core.files import open_atomic
from replaykit.report.agreement import add_agreements
from replaykit.report.analysis import Analysis, Report
from replaykit.report.arms import describe_arms
from replaykit.report.captions import describe_runs
from replaykit.report.claim_tables import format_detail_table, format_headline_table, format_tally
from replaykit.report.markdown import escape_markdown, format_table
from replaykit.report.results import Results
from replaykit.stats.verdicts import MIN_RUNS

PUBLISHED_SCALES = ("desk", "paper")
GENERATED_MARKER = (
    "<!-- Written by `replaykit plot`, from the CSVs in this folder. Edits are lost. -->"
)
"""Identifies a page that may be overwritten, including those of earlier versions."""
_INTRODUCTION = """# Results

Did each paper hold up? `desk` scale is far smaller than a paper's own protocol, and a result speaks
only for its scale. Each paper's headline claims come first, then [the terms](#terms), then
[every claim](#details). `make figures` rewrites this page from the CSVs."""
_TERMS = f"""## Terms

A claim has a statistic, and a range in which that lies if the claim holds. It is *supported* if the
whole 95% interval is in the range, and *contradicted* if none of it is. Intervals are not adjusted
for the number of claims, and treat the tasks as fixed. What is quoted from a paper is as published,
and each study's page gives its source.

| Term | Meaning |
|---|---|
| agrees, disagrees | Our verdict is the paper's, or its opposite. A hypothesis that we both contradict agrees. |
| in part | The claim is inconclusive in some of its settings. Sensitivity checks count as settings. |
| depends on the setting | It agrees in some settings and disagrees in others. |
| inconclusive | The interval crosses the range's bound, an arm has under {MIN_RUNS} runs, or as noted. |
| not tested | Our protocol decides the outcome, so the measurement says nothing about the paper. |
| not run | The claim needs runs that this scale lacks. |"""  # noqa: E501
_KIND_TITLES = {
    "paper": "The paper's claims",
    "sensitivity": "Sensitivity checks",
    "own": "Our own checks",
}


def write_summary(
    reports: Sequence[Report], root: Path, console: Console, leaderboards: Sequence[str] = ()
) -> None:
    """Write README.md in the directory `root`, unless a user's file has that name."""
    path = root / "README.md"
    if path.exists() and GENERATED_MARKER.encode() not in path.read_bytes():
        console.out(f"Not written: {path}, as a file of yours has that name")
        return
    with open_atomic(path, durable=False) as file:
        file.write(format_summary(reports, root, leaderboards).encode())
    studies = registry.list_study_names()
    if missing := [study for study in studies if not _select_published(study, reports, root)]:
        console.out(f"No desk or paper results: {', '.join(missing)}")
    console.out(f"Verdicts: {path}")


def format_summary(reports: Sequence[Report], root: Path, leaderboards: Sequence[str] = ()) -> str:
    """Return the page for the directory `root`, under which `reports` were written.

    `leaderboards` are sections of Markdown, which follow the papers' headlines.
    """
    overview_rows, headlines, details = [], [], []
    for study in registry.list_study_names():
        analysis = registry.load_built_in_analysis(study)
        title = escape_markdown(analysis.overview.title)
        headlines += [f"## {study}", _format_links(study, title)]
        details.append(f"### {study} in detail")
        published = _select_published(study, reports, root)
        for report in published or [_create_empty_report(analysis, root / study)]:
            claims = add_agreements(report.claims, analysis.claims)
            headline_claims = _select_headlines(claims, analysis)
            tally = format_tally(headline_claims)
            overview_rows.append([f"[{study}](#{study})", title, _format_scale(report), tally])
            headlines.append(_format_provenance(study, report, analysis))
            headlines.append(format_headline_table(headline_claims))
            images = _format_images(study, report, analysis)
            headlines.append(images.pop(analysis.overview.figure, ""))
            details += [*_format_details(claims, report), *images.values()]
            if names := "`, `".join(report.skipped_figures):
                details.append(f"Not drawn, for lack of comparable results: `{names}`.")
    overview = format_table(["Study", "Paper", "Scale", "Headline claims"], overview_rows)
    sections = [
        GENERATED_MARKER,
        _INTRODUCTION,
        overview,
        *headlines,
        *leaderboards,
        _TERMS,
        "## Details",
    ]
    return "\n\n".join(filter(None, [*sections, *details])) + "\n"


def _select_published(study: str, reports: Sequence[Report], root: Path) -> list[Report]:
    directories = [root / study / scale for scale in PUBLISHED_SCALES]
    return [report for path in directories for report in reports if report.output_directory == path]


def _create_empty_report(analysis: Analysis, study_directory: Path) -> Report:
    results = Results(study_directory / PUBLISHED_SCALES[0])
    return Report(results, results.directory, analysis.evaluate_claims(results), {}, {})


def _select_headlines(claims: pd.DataFrame, analysis: Analysis) -> pd.DataFrame:
    return claims[claims["group"].isin([claim.text for claim in analysis.claims if claim.headline])]


def _format_links(study: str, title: str) -> str:
    links = f"[Method and limits](../docs/studies/{study}.md) · [Details](#{study}-in-detail)"
    return " · ".join(filter(None, [title, links]))


def _format_scale(report: Report) -> str:
    if not (experiments := report.results.list_experiments()):
        return "none"
    is_changed = any(map(report.results.get_changes, experiments))
    return report.output_directory.name + (", changed" if is_changed else "")


def _format_provenance(study: str, report: Report, analysis: Analysis) -> str:
    results, scale = report.results, report.output_directory.name
    command = f"`replaykit reproduce {study} --scale {scale}`"
    if not (experiments := results.list_experiments()):
        return f"**Not run.** {command} runs it."
    link = f"[{study}/{scale}]({study}/{scale})"
    sentences = [f"At `{scale}` scale, in {link}: {describe_runs(results, experiments)}."]
    if protocol := analysis.overview.protocols.get(scale):
        sentences.append(escape_markdown(protocol))
    if arms := results.get_flagged_arms(experiments):
        sentences.append(escape_markdown(f"By arm: {describe_arms(arms, limit=len(arms))}."))
    for name in experiments:
        if changes := ", ".join(results.get_changes(name)):
            sentences.append(
                escape_markdown(f"The {name or 'main'} experiment ran with {changes}.")
            )
    return " ".join([*sentences, f"{command} runs the whole study."])


def _format_details(claims: pd.DataFrame, report: Report) -> list[str]:
    """Return a titled table for each kind of claim that `claims` has."""
    paragraphs = []
    for kind, title in _KIND_TITLES.items():
        if len(rows := claims[claims["kind"] == kind]):
            paragraphs += [f"#### {title} (scale: {_format_scale(report)})"]
            paragraphs += [format_detail_table(rows)]
    return paragraphs


def _format_images(study: str, report: Report, analysis: Analysis) -> dict[str, str]:
    """Return the image of each drawn figure of `analysis`. Git ignores the replay figures."""
    directory = f"{study}/{report.output_directory.name}/figures"
    names = [name for name in analysis.figures if name in report.figures]
    return {name: f"![{name}]({directory}/{name}.png)" for name in names}
