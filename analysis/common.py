"""Table operations and verdict rules that several analyses use."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from replaykit.report import NotRun, Results
from replaykit.stats.verdicts import Finding

CONTROL_COLOR = "#777777"
MIN_NORMALIZED_SCORE = 0.1
"""Scores are judged only above this, where random play is 0 and human or perfect play is 1."""
_VERDICTS_BY_FAVOR = ("contradicted", "not run", "inconclusive", "supported")


def select_rows(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    """The rows of `table` whose columns equal `labels`. Raises `NotRun` if there are none."""
    rows = table[np.logical_and.reduce([table[name] == value for name, value in labels.items()])]
    if rows.empty:
        raise NotRun(f"no run has {', '.join(f'{name}={value}' for name, value in labels.items())}")
    return rows


def select_finished(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `table` from finished runs, for statistics that a diverged run would bias."""
    return select_rows(table, status="finished")


def clear_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with NaN for `ci_low` and `ci_high`, so that plots draw no band or error bar."""
    return table.assign(ci_low=np.nan, ci_high=np.nan)


def load_final_scores(
    results: Results,
    experiment: str,
    rule: Callable[[pd.DataFrame], float],
    table_name: str = "curves",
) -> pd.Series:
    """The `final_score` of each finished run of `experiment`, indexed by run id.

    Runs exported before runs.csv had that column are scored by applying the study's `rule` to
    their rows of the table `table_name`.
    """
    runs = results.runs(experiment).query("status == 'finished'").drop_duplicates("run_id")
    scores = runs.set_index("run_id").reindex(columns=["final_score"])["final_score"]
    if scores.notna().all():
        return scores
    rows_by_run = results.read_table(table_name, experiment).groupby("run_id")
    return scores.fillna({run_id: rule(rows) for run_id, rows in rows_by_run})


def select_least_favorable(
    findings: Iterable[Finding], tie_breaker: Callable[[Finding], float]
) -> Finding:
    """The finding of a claim that needs all `findings` to be supported.

    Among equal verdicts, it is the one with the lowest `tie_breaker`.
    """
    return min(
        findings,
        key=lambda finding: (_VERDICTS_BY_FAVOR.index(finding.verdict), tie_breaker(finding)),
    )
