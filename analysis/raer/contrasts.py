"""The comparison of two arms, pooled over tasks or on each task."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from replaykit.report import NotRun, Results
from replaykit.stats import Estimate, Scores, mean_difference, mean_interval
from replaykit.stats.verdicts import Finding, judge, withhold_verdict

from .data import is_early_learning, load_curves, select_evaluations, summarize_runs
from .power import MIN_POWER, compute_power
from .published import compute_published_ratio

EARLY_LEARNING = "early learning only, where the paper ranks the methods after 1M steps or more"
NETWORK_SIZES = {"quick": "64×64", "desk": "64×64", "paper": "256×256"}
FULL_SIZE = "full-size"
"""The `desk` experiment that has the `paper` scale's agent."""


def beats_random_play(runs: pd.DataFrame, curves: pd.DataFrame) -> bool:
    """Whether on every task the final score of `runs` exceeds the warm-up return in `curves`."""
    random_returns = curves[curves["updates"] == 0].groupby("task")["train_return"].mean()
    return all(
        mean_interval(Scores({task: rows["final_score"]})).low > random_returns.get(task, np.nan)
        for task, rows in runs.groupby("task")
    )


@dataclass(frozen=True)
class Contrast:
    """The hypothesis that `first` over `second` lies between `above` and `below`.

    For `final_score` the statistic is the ratio of geometric means, with Welch's t on the
    logarithms. For `drawdown` it is the difference of means. Tasks weigh equally.
    """

    first: str
    second: str
    experiments: Sequence[str]
    _: KW_ONLY
    metric: Literal["final_score", "drawdown"] = "final_score"
    above: float = 1
    below: float = np.inf
    needs_power: bool = False
    """Give no verdict unless the seeds have `MIN_POWER` for the published ratio."""
    needs_published_length: bool = True

    def judge_pooled(self, results: Results) -> Finding:
        """The finding over all tasks."""
        return self._judge_curves(self._load_curves(results), results)

    def judge_each_task(self, results: Results) -> dict[str, Finding]:
        """The finding on each task."""
        groups = self._load_curves(results).groupby("task", sort=False)
        return {str(task): self._judge_curves(curves, results) for task, curves in groups}

    def describe_ratio(self) -> str:
        """The ratio of final returns, and the bounds within which the hypothesis holds."""
        is_two_sided = np.isfinite(self.below)
        bounds = f"between {self.above} and {self.below}" if is_two_sided else f"above {self.above}"
        return f"final return, {self.first} over {self.second}, {bounds}"

    def compute_power(self, tasks: Sequence[str], seed_count: int) -> float:
        """The probability of the verdict `supported`, if the published ratio on `tasks` holds."""
        ratio = compute_published_ratio(self.first, self.second, tasks)
        return compute_power(ratio, tasks, seed_count, self.above, self.below)

    def _load_curves(self, results: Results) -> pd.DataFrame:
        curves = load_curves(results, *self.experiments)
        curves = curves[curves["method"].isin([self.first, self.second])]
        if curves.empty:
            raise NotRun(f"{self.first} and {self.second} have no runs")
        return curves

    def _judge_curves(self, curves: pd.DataFrame, results: Results) -> Finding:
        runs = summarize_runs(select_evaluations(curves))
        arms = [runs[runs["method"] == method] for method in (self.first, self.second)]
        if any(set(arm["task"]) != set(curves["task"]) for arm in arms):
            raise NotRun(f"{self.first} and {self.second} need runs on every task")
        finding = self._judge_arms(arms)
        has_learned = [beats_random_play(arm, curves) for arm in arms]
        withholding_reasons = {
            "no row was logged in the warm-up, which gives random play": curves["updates"].all(),
            "neither arm beats random play on every task": not any(has_learned),
            # An agent that never learns has no drawdown.
            "an arm does not beat random play on every task": (
                self.metric == "drawdown" and not all(has_learned)
            ),
        }
        for reason, applies in withholding_reasons.items():
            finding = finding.unless(bool(applies), reason)
        if self.needs_published_length and is_early_learning(curves):
            finding = finding.with_limit(EARLY_LEARNING)
        notes = [finding.note, self._describe_networks(results)]
        return replace(finding, note="; ".join(filter(None, notes)))

    def _judge_arms(self, arms: Sequence[pd.DataFrame]) -> Finding:
        if self.metric == "drawdown":
            a, b = (Scores.from_frame(arm, "drawdown") for arm in arms)
            estimate = mean_difference(a, b)
        elif any((arm["final_score"] <= 0).any() for arm in arms):
            return withhold_verdict("a final return is not positive, and has no logarithm")
        else:
            a, b = (
                Scores.from_frame(arm.assign(log_score=np.log(arm["final_score"])), "log_score")
                for arm in arms
            )
            estimate = Estimate(*np.exp(mean_difference(a, b)).tolist())
        finding = judge(estimate, *a.counts, *b.counts, above=self.above, below=self.below)
        if not self.needs_power:
            return finding
        seed_count = min(*a.counts, *b.counts)
        power = self.compute_power(list(a), seed_count)
        reason = f"descriptive: {seed_count} seeds have {power:.0%} power for the published ratio"
        return finding.unless(power < MIN_POWER, reason)

    def _describe_networks(self, results: Results) -> str:
        """The scale's network size, unless `--set` changed it, which the verdict then states."""
        experiment = self.experiments[0]
        scale = (
            "paper" if experiment == FULL_SIZE else results.load_metadata(experiment).get("scale")
        )
        size = NETWORK_SIZES.get(scale or "")
        is_changed = any("hidden" in change for change in results.get_changes(experiment))
        return f"{size} networks" if size and not is_changed else ""


def make_raer_contrast(rival: str) -> Contrast:
    """The hypothesis that RAER ends above the method `rival`."""
    is_replacement = rival.endswith("LFIW")
    return Contrast(
        "RAER", rival, ["comparison", "replacement"] if is_replacement else ["comparison"]
    )


RIVAL_CONTRASTS = {
    rival: make_raer_contrast(rival) for rival in ("SAC", "AER", "SEM", "LFIW", "matched LFIW")
}
REPLACEMENT_CONTRAST = Contrast("RAER†", "ReMERT", ["replacement"])
FULL_SIZE_CONTRASTS = [Contrast("RAER", rival, [FULL_SIZE]) for rival in ("SAC", "matched LFIW")]
