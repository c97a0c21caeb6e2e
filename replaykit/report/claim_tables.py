"""The Markdown tables of results/README.md. Each takes rows of claims.csv, with `agreement`."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from replaykit.report.agreement import AGREEMENTS, combine_agreements
from replaykit.report.markdown import escape_markdown, format_table
from replaykit.report.printing import format_interval, format_number

MAX_NAMED_SETTINGS = 2


def format_tally(claims: pd.DataFrame) -> str:
    """Count `claims` by agreement, each once however many settings it has."""
    counts = Counter(claims.groupby("group")["agreement"].agg(combine_agreements))
    return "; ".join(f"{name}: {counts[name]}" for name in AGREEMENTS if counts[name])


def format_headline_table(claims: pd.DataFrame) -> str:
    """Return a table with a row for each claim, which summarizes its settings."""
    table_rows = []
    for _, rows in claims.groupby("group", sort=False):
        agreement = combine_agreements(rows["agreement"])
        if agreement != "not run":
            rows = rows[rows["agreement"] != "not run"]
        measurements = [
            _summarize_settings(rows[rows["agreement"] == name], len(rows))
            for name in sorted(set(rows["agreement"]), key=AGREEMENTS.index)
        ]
        notes = rows["note"][rows["limited"] | (rows["kind"] == "paper")].unique()
        result = _format_cell([f"**{agreement}**"], notes)
        table_rows.append([_format_claim(rows), result, _format_cell(measurements)])
    return format_table(["Claim", "Agreement with the paper", "Measured [95%]"], table_rows)


def format_detail_table(claims: pd.DataFrame) -> str:
    """Return a table with a row for each setting of each claim."""
    table_rows = []
    for _, rows in claims.groupby(["group", "paper", "statistic"], sort=False):
        for index, row in enumerate(rows.to_dict("records")):
            table_rows.append(
                [
                    "" if index else _format_claim(rows),
                    escape_markdown(row["setting"]),
                    format_interval(row["estimate"], row["ci_low"], row["ci_high"]),
                    f"{row['n_runs']:,}" if row["n_runs"] else "",
                    _format_cell([f"**{row['agreement']}**"], [row["note"]]),
                ]
            )
    return format_table(["Claim", "Setting", "Measured [95%]", "Runs", "Result"], table_rows)


def _summarize_settings(rows: pd.DataFrame, setting_count: int) -> str:
    """Describe `rows`, those of a claim's `setting_count` settings that have one agreement."""
    first = rows.iloc[0]
    measured = format_interval(first["estimate"], first["ci_low"], first["ci_high"])
    if len(rows) > 1:
        measured = " to ".join(map(format_number, rows["estimate"].agg(["min", "max"]).dropna()))
    if len(rows) == setting_count:
        return measured + (
            f", in {setting_count} settings" if setting_count > 1 and measured else ""
        )
    scope = f"in {len(rows)} of {setting_count} settings"
    if len(rows) <= MAX_NAMED_SETTINGS:
        scope = f"({escape_markdown('; '.join(rows['setting']))})"
    return ": ".join(filter(None, [f"{first['agreement']} {scope}", measured]))


def _format_claim(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    published = "" if first["kind"] == "own" else f"Paper: {first['paper']}."
    return _format_cell(
        [escape_markdown(first["group"])], [published, f"Statistic: {first['statistic']}."]
    )


def _format_cell(lines: Iterable[str], notes: Iterable[str] = ()) -> str:
    """Join the Markdown `lines`, and the plain-text `notes` in small type."""
    return "<br>".join([*lines, *(f"<sub>{escape_markdown(note)}</sub>" for note in notes if note)])
