"""Claims, and the checks that withhold a verdict on lost or incomparable runs.

A rule is arbitrary code, so the arms that it reads are detected by experiment. It is evaluated on
results in which every lost run is a copy of a finished one, and again with an arm removed, made
the best and made the worst. It reads that arm if any finding differs. None of them is reported.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from replaykit.report.arms import FlaggedArm, describe_arms
from replaykit.report.results import NotRun, Results
from replaykit.report.views import impute_lost_runs, remove_arms, shift_metrics
from replaykit.stats.verdicts import Finding, not_run, withhold_verdict

NO_RESULTS = "its experiment has no results at this scale"
MAX_PROBED_ARMS = 16
"""With more flagged arms, a rule that reads any of them is treated as reading all."""

type Findings = Mapping[str, Finding]
"""Setting, such as a task's name -> the finding under it."""
type Rule = Callable[[Results], Finding | Findings]
type Outcome = Finding | Findings | Exception
type Kind = Literal["paper", "sensitivity", "own"]


@dataclass(frozen=True)
class Claim:
    """A statement about a study's results, and the rule that decides it."""

    text: str
    paper: str
    """The published finding."""
    statistic: str
    """The estimated quantity, and the range in which it lies if the claim holds."""
    rule: Rule
    _: KW_ONLY
    if_diverged: str = ""
    """How `rule` scores diverged runs. If empty, a diverged run withholds the verdict."""
    if_failed: str = ""
    """How `rule` scores failed and missing runs. If empty, such a run withholds the verdict."""
    setting: str = ""
    """Distinguishes the `Claim`s with equal `text`, which are reported as one claim."""
    figures: Collection[str] = ()
    """The figures that the verdict is printed with. If empty, it is printed with every figure."""
    kind: Kind = "paper"
    """A paper's claim, that claim under another choice of ours, or a question of our own."""
    headline: bool = False
    """List the claim at the top of results/README.md."""
    contradicted_in_paper: bool = False
    """The paper refuted this hypothesis, so the verdict `contradicted` agrees with the paper."""
    limit: str = ""
    """Why the protocol cannot test the claim. It withholds the verdict."""


def evaluate_claim(claim: Claim, results: Results) -> tuple[Findings, list[FlaggedArm]]:
    """Return the findings of `claim` on `results`, and the flagged arms that its rule reads."""
    view = results.create_view()
    outcome = _apply_rule(claim.rule, view)
    experiments = view.accessed_experiments
    read_arms: list[FlaggedArm] = []
    if results.get_flagged_arms(experiments):
        outcome, read_arms = _find_read_arms(claim.rule, results, outcome, experiments)
    if conflict := results.find_conflict(experiments):
        return {"": withhold_verdict(conflict)}, read_arms
    if reason := _find_blocking_reason(claim, read_arms):
        return {"": withhold_verdict(f"{reason}: {describe_arms(read_arms)}")}, read_arms
    if isinstance(outcome, NotRun):
        return {"": not_run(describe_arms(read_arms) or NO_RESULTS)}, read_arms
    if isinstance(outcome, Exception):
        raise outcome
    findings = {"": outcome} if isinstance(outcome, Finding) else outcome
    if claim.limit:
        findings = {name: finding.with_limit(claim.limit) for name, finding in findings.items()}
    notes = _describe_scoring(claim, read_arms)
    if experiments and (changes := results.get_changes(min(experiments))):
        notes.append(f"changed protocol: {', '.join(changes)}")
    return {
        name: replace(finding, note="; ".join(filter(None, [finding.note, *notes])))
        for name, finding in findings.items()
    }, read_arms


def _find_blocking_reason(claim: Claim, arms: Sequence[FlaggedArm]) -> str | None:
    if any(arm.version_count > 1 for arm in arms):
        return "runs of different code are not pooled"
    has_diverged, has_failed = _detect_losses(arms)
    if (has_diverged and not claim.if_diverged) or (has_failed and not claim.if_failed):
        return "withheld for lost runs"
    return None


def _describe_scoring(claim: Claim, arms: Sequence[FlaggedArm]) -> list[str]:
    has_diverged, has_failed = _detect_losses(arms)
    return [
        describe_arms(arms),
        f"diverged runs: {claim.if_diverged}" if has_diverged else "",
        f"failed runs: {claim.if_failed}" if has_failed else "",
    ]


def _detect_losses(arms: Sequence[FlaggedArm]) -> tuple[bool, bool]:
    """Return whether `arms` have diverged runs, and whether they have failed or missing runs."""
    return (
        any(arm.counts["n_diverged"] for arm in arms),
        any(arm.counts["n_failed"] or arm.counts["n_missing"] for arm in arms),
    )


def _apply_rule(rule: Rule, results: Results) -> Outcome:
    try:
        return rule(results)
    except Exception as error:  # A rule may fail in any way when an arm or a score is absent.
        return error


def _is_equal(first: Outcome, second: Outcome) -> bool:
    return repr(first) == repr(second)  # Compared as text, since NaN != NaN.


def _find_read_arms(
    rule: Rule, results: Results, outcome: Outcome, experiments: set[str]
) -> tuple[Outcome, list[FlaggedArm]]:
    """Return the outcome of `rule` without the flagged arms that it ignores, and those it reads.

    `outcome` is its outcome on all of `results`. Experiments that it reads only once lost runs
    no longer make it raise are added to `experiments`.
    """
    imputed = impute_lost_runs(results)
    reference = _apply_rule(rule, imputed)
    experiments |= imputed.accessed_experiments
    arms = results.get_flagged_arms(experiments)
    if isinstance(reference, Exception):
        # If the rule raises on complete results too, lost runs are not the cause.
        is_complete = not imputed.get_flagged_arms(experiments)
        return (
            (reference, []) if is_complete and isinstance(outcome, Exception) else (outcome, arms)
        )

    def reads_any(candidates: list[FlaggedArm]) -> bool:
        # Removal alone misses a rule that takes a maximum or a minimum over arms.
        views = [shift_metrics(imputed, candidates, sign) for sign in (1, -1)]
        with np.errstate(all="ignore"):  # A shifted metric may have no logarithm.
            outcomes = (_apply_rule(rule, v) for v in (remove_arms(imputed, candidates), *views))
            return not all(_is_equal(probed, reference) for probed in outcomes)

    read_arms = arms
    if len(arms) <= MAX_PROBED_ARMS:
        read_arms = [arm for arm in arms if reads_any([arm])]
    elif not reads_any(arms):
        read_arms = []
    if not (ignored_arms := [arm for arm in arms if arm not in read_arms]):
        return outcome, arms
    reduced_outcome = _apply_rule(rule, remove_arms(results, ignored_arms))
    # Imputation hides a dependence on divergence itself, so confirm on the actual runs.
    if reads_any(ignored_arms) or (
        not isinstance(outcome, Exception) and not _is_equal(outcome, reduced_outcome)
    ):
        return outcome, arms
    return reduced_outcome, read_arms
