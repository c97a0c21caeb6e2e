"""RAER's claims, numbered as the paper's questions are."""

from dataclasses import replace
from typing import Any

from replaykit.report import Claim

from .contrasts import FULL_SIZE_CONTRASTS, REPLACEMENT_CONTRAST, RIVAL_CONTRASTS, Contrast
from .published import DESK_TASKS, PUBLISHED_RETURNS, compute_published_ratio

MIN_RATIO, MAX_RATIO = 0.8, 1.2
"""The ratios of returns between which a method counts as unaffected."""
NOISY_ARM = "RAER†, n=0.01"


def make_pooled_claims(
    text: str, paper: str, statistic: str, contrast: Contrast, **options: Any
) -> list[Claim]:
    """The claim that `contrast` holds over all tasks, and its check on each task."""
    claim = Claim(text, paper, statistic, contrast.judge_pooled, **options)
    by_task = replace(
        claim,
        text=f"{text}, by task",
        rule=contrast.judge_each_task,
        kind="own" if claim.kind == "own" else "sensitivity",
        headline=False,
    )
    return [claim, by_task]


def make_return_claims(
    text: str, contrast: Contrast, figures: list[str], **options: Any
) -> list[Claim]:
    """The claims that the first arm of `contrast` ends above the second, as `figures` show."""
    second = contrast.second.removeprefix("matched ")  # The paper's LFIW buffer size is unknown.
    overall, on_desk_tasks = (
        compute_published_ratio(contrast.first, second, tasks)
        for tasks in (PUBLISHED_RETURNS, DESK_TASKS)
    )
    paper = (
        f"supported: {overall:.2f} on its six tasks and {on_desk_tasks:.2f} on desk's three, read "
        "from plots"
    )
    statistic, figures = contrast.describe_ratio(), [*figures, "raer-ratios"]
    return make_pooled_claims(text, paper, statistic, contrast, figures=figures, **options)


def make_rival_claims(rival: str, family: str, **options: Any) -> list[Claim]:
    """The claims that RAER ends above `rival`, a method of the `family`."""
    text = f"Q1. RAER beats {rival.removeprefix('matched ')}{family}"
    return make_return_claims(text, RIVAL_CONTRASTS[rival], ["raer-2", "raer-4"], **options)


def make_full_size_claim(contrast: Contrast) -> Claim:
    """The claim that `contrast` holds with the paper's agent on Walker2d."""
    rival = contrast.second.removeprefix("matched ")
    return Claim(
        f"Q1. With the paper's agent, RAER beats {contrast.second} on Walker2d",
        f"supported: {compute_published_ratio('RAER', rival, ['Walker2d']):.2f}, read from a plot",
        f"{contrast.describe_ratio()}; the task was chosen for its large published gap",
        contrast.judge_pooled,
        figures=["raer-full-size"],
        kind="sensitivity",
    )


def make_stability_claims(rival: str) -> list[Claim]:
    """The claims that RAER has a lower drawdown than `rival`."""
    return make_pooled_claims(
        "Q2. RAER is more stable",
        "found",
        "drop from a run's best so far as a share of that best, the rival minus RAER, above 0",
        Contrast(rival, "RAER", ["comparison"], metric="drawdown", above=0),
        setting=f"against {rival}",
        figures=["raer-3"],
        headline=True,
    )


def make_sweep_claim(text: str, contrast: Contrast, **options: Any) -> Claim:
    """A claim on the Walker2d sweep that `contrast` reads."""
    ratio = compute_published_ratio(contrast.first, contrast.second, ["Walker2d"])
    return Claim(
        text,
        f"supported: {ratio:.2f}, read from a plot",
        contrast.describe_ratio(),
        replace(contrast, needs_power=True).judge_pooled,
        figures=[{"memory": "raer-5", "noise": "raer-7"}[contrast.experiments[0]]],
        **options,
    )


CLAIMS = [
    *make_rival_claims("SAC", "", headline=True),
    *make_rival_claims("AER", " (on-policiness)"),
    *make_rival_claims("LFIW", " (on-policiness)", headline=True, setting="LFIW's own buffer"),
    *make_rival_claims(
        "matched LFIW", " (on-policiness)", setting="RAER's buffer", kind="sensitivity"
    ),
    *make_rival_claims("SEM", " (diversity)", headline=True),
    *map(make_full_size_claim, FULL_SIZE_CONTRASTS),
    *(claim for rival in ("SAC", "AER", "SEM") for claim in make_stability_claims(rival)),
    *(
        make_sweep_claim(
            "Q3. RAER is insensitive to M",
            Contrast(arm, "M=50", ["memory"], above=MIN_RATIO, below=MAX_RATIO),
            setting=arm,
        )
        for arm in ("M=10", "M=20", "M=30", "M=40")
    ),
    *make_return_claims(
        "Q4. RAER helps in place of LFIW in ReMERT", REPLACEMENT_CONTRAST, ["raer-6"]
    ),
    *(
        make_sweep_claim(
            f"Q5. Under reward noise of 0.01, RAER† beats {rival}",
            Contrast(NOISY_ARM, f"{rival}, n=0.01", ["noise"]),
        )
        for rival in ("SAC", "ReMERT")
    ),
    make_sweep_claim(
        "Q5. Reward noise of 0.01 costs RAER† little",
        Contrast(NOISY_ARM, "RAER†, n=0", ["noise"], above=MIN_RATIO),
    ),
    *make_pooled_claims(
        "SEM beats first in, first out at equal capacity",
        "our own check",
        "final return, SEM over small FIFO, above 1",
        Contrast("SEM", "small FIFO", ["comparison"], needs_published_length=False),
        figures=["raer-2", "raer-4"],
        kind="own",
    ),
]
