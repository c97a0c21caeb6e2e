"""Terminal output of a report."""

import textwrap
from contextlib import suppress

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from replaykit.report.analysis import Report
from replaykit.report.arms import COUNT_COLUMNS
from replaykit.report.captions import describe_runs
from replaykit.report.claims import NO_RESULTS
from replaykit.report.results import NotRun, Results
from replaykit.report.scores import compute_score_table

MAX_LISTED_RUNS = 5
MAX_PRINTED_ARMS = 20
MAX_LINE_WIDTH = 100
_LABEL_WIDTH = len("  contradicted  ")
_VERDICT_STYLES = {"supported": "green", "contradicted": "red", "inconclusive": "yellow"}


def print_report(report: Report, console: Console) -> None:
    """Print the verdicts, or else the final scores, then the lost runs and the output paths."""
    results = report.results
    _print_claims(report.claims, report.requested_figure, console)
    for experiment in results.list_experiments():
        _print_experiment(results, experiment, console, with_scores=report.claims.empty)
    if not report.claims.empty:
        console.out(describe_runs(results, results.list_experiments()))
    for name, reason in report.skipped_figures.items():
        console.out(f"Not drawn: {name}, as {reason}")
    console.out(f"Tables: {results.directory}")
    for path in report.figures.values():
        console.out(f"Figure: {path}")


def format_interval(estimate: float, low: float, high: float) -> str:
    """Format as `estimate [low, high]`, omitting the parts that are NaN."""
    if pd.isna(estimate):
        return ""
    interval = "" if pd.isna(low) else f" [{format_number(low)}, {format_number(high)}]"
    return format_number(estimate) + interval


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 1,000."""
    return f"{value:.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"


def _print_experiment(
    results: Results, experiment: str, console: Console, with_scores: bool
) -> None:
    arms = results.get_flagged_arms([experiment])
    if with_scores:
        with suppress(NotRun):
            console.print(_build_score_table(compute_score_table(results, experiment), experiment))
            arms = [arm for arm in arms if arm.version_count > 1]  # The table has the counts.
    if changes := results.get_changes(experiment):
        console.out(f"Changed protocol{experiment and f' of {experiment}'}: {', '.join(changes)}")
    for arm in arms[:MAX_PRINTED_ARMS]:
        console.out(f"Arm: {arm.describe()}")
    if len(arms) > MAX_PRINTED_ARMS:
        console.out(f"Arms: {len(arms) - MAX_PRINTED_ARMS} more, listed in runs.csv")
    incomplete_runs = results.get_incomplete_runs(experiment)
    for run in incomplete_runs.head(MAX_LISTED_RUNS).to_dict("records"):
        identifier = f"seed {run['seed']}" if "seed" in run else run["run_id"]
        console.out(f"Left out, {run['status']}: {run['method']}, {run['task']}, {identifier}")
    if len(incomplete_runs) > MAX_LISTED_RUNS:
        console.out(f"Left out: {len(incomplete_runs) - MAX_LISTED_RUNS} more, listed in runs.csv")


def _print_claims(claims: pd.DataFrame, figure: str | None, console: Console) -> None:
    """Print the `claims` that have results and, if `figure` is given, belong to it."""
    is_requested = claims["figures"].map(
        lambda names: not names or figure in (None, *names.split())
    )
    requested = claims[is_requested.astype(bool)]
    evaluated = requested[requested["note"] != NO_RESULTS]
    for (text, paper, statistic), rows in evaluated.groupby(
        ["group", "paper", "statistic"], sort=False
    ):
        for line in textwrap.wrap(str(text), min(console.width, MAX_LINE_WIDTH)):
            console.print(Text(line, "bold"))
        _print_field("Published", str(paper), console)
        _print_field("Statistic", str(statistic), console)
        for row in rows.to_dict("records"):
            measured = format_interval(row["estimate"], row["ci_low"], row["ci_high"])
            measured += f", {row['n_runs']:,} runs" if measured else ""
            value = ": ".join(filter(None, [row["setting"], measured]))
            _print_field(row["verdict"], "\n".join([value, row["note"]]), console)
        console.out("")
    if skipped_count := len(requested) - len(evaluated):
        console.out(f"Claims not run, for lack of results: {skipped_count}, listed in claims.csv")
    if other_count := len(claims) - len(requested):
        console.out(f"Claims of other figures: {other_count}, listed in claims.csv")


def _print_field(label: str, value: str, console: Console) -> None:
    """Print `label`, and beside it the lines of `value`, wrapped with a hanging indent."""
    width = max(min(console.width, MAX_LINE_WIDTH) - _LABEL_WIDTH, _LABEL_WIDTH)
    lines = [line for part in value.splitlines() for line in textwrap.wrap(part, width)]
    for index, line in enumerate(lines or [""]):
        prefix = f"  {'' if index else label}".ljust(_LABEL_WIDTH)
        console.print(Text.assemble((prefix, _VERDICT_STYLES.get(label, "dim")), line))


def _build_score_table(scores: pd.DataFrame, title: str) -> Table:
    count_columns = [
        column
        for column in COUNT_COLUMNS
        if column in ("n_diverged", "n_failed") or scores[column].any()
    ]
    table = Table(box=box.SIMPLE, title=title or None, collapse_padding=True, pad_edge=False)
    for header in ("Task", "Method", "Final score [95%]"):
        table.add_column(header, overflow="fold")
    for header in ("Runs", *(column.removeprefix("n_").capitalize() for column in count_columns)):
        table.add_column(header, no_wrap=True)
    for row in scores.to_dict("records"):
        score = format_interval(row["estimate"], row["ci_low"], row["ci_high"])
        total = f" of {row['n_total']}" if row["n_runs"] < row["n_total"] else ""
        cells = [row["task"], row["method"], score, f"{row['n_runs']}{total}"]
        table.add_row(*map(Text, [*cells, *(str(row[column]) for column in count_columns)]))
    return table
