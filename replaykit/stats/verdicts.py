"""The decision rule that converts a confidence interval into a verdict."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from replaykit.stats.intervals import Estimate

type Verdict = Literal["supported", "contradicted", "inconclusive", "not run"]

MIN_RUNS = 5
"""The minimum number of runs per arm for a verdict on a random outcome."""
_NO_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class Finding:
    """The result of a claim's rule."""

    estimate: Estimate
    n_runs: int
    verdict: Verdict
    note: str = ""
    limited: bool = False
    """Whether the protocol cannot test the claim, however many runs it has."""

    def unless(self, doubt: bool, reason: str) -> Self:
        """Return an `inconclusive` copy if `doubt` is true. The first `reason` is the note."""
        if doubt and self.verdict != "not run":
            return replace(self, verdict="inconclusive", note=self.note or reason)
        return self

    def with_limit(self, reason: str) -> Self:
        """Return an `inconclusive` and `limited` copy, with `reason` as its note."""
        if self.verdict == "not run":
            return self
        return replace(self, verdict="inconclusive", note=reason, limited=True)


def not_run(reason: str) -> Finding:
    """Return the finding of a claim whose runs do not exist."""
    return Finding(_NO_ESTIMATE, 0, "not run", reason)


def withhold_verdict(reason: str) -> Finding:
    """Return the finding of a claim whose runs exist, but would give a biased estimate."""
    return Finding(_NO_ESTIMATE, 0, "inconclusive", reason)


def judge(
    estimate: Estimate, *arm_sizes: int, above: float = -np.inf, below: float = np.inf
) -> Finding:
    """Judge the claim that the true value lies in the open range (`above`, `below`).

    It is supported if the interval of `estimate` lies inside the range, and contradicted if the
    two are disjoint. `arm_sizes` are the run counts of the compared arms. An interval that is
    NaN or has zero width gives no verdict.
    """
    if not min(arm_sizes):
        return not_run("an arm has no finished runs")
    if estimate.low == estimate.high:
        estimate = Estimate(estimate.value, np.nan, np.nan)
    verdict: Verdict = "inconclusive"
    if above < estimate.low and estimate.high < below:
        verdict = "supported"
    elif estimate.high < above or below < estimate.low:
        verdict = "contradicted"
    has_no_interval = bool(np.isnan(estimate.low) and np.isfinite(estimate.value))
    return (
        Finding(estimate, sum(arm_sizes), verdict)
        .unless(min(arm_sizes) < MIN_RUNS, f"under {MIN_RUNS} runs in an arm")
        .unless(has_no_interval, "no interval, as scores do not vary between runs")
    )


def exact(value: float, holds: bool, n_runs: int = 1) -> Finding:
    """Return the finding of a deterministic check, which needs no interval."""
    verdict: Verdict = "supported" if holds else "contradicted"
    return Finding(Estimate(value, np.nan, np.nan), n_runs, verdict, "exact")
