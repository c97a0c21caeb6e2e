"""Whether verdicts agree with the paper, for one setting and for a claim under all its settings."""

from collections.abc import Collection, Sequence

import pandas as pd

from replaykit.report.claims import Claim

AGREEMENTS = (
    "agrees",
    "agrees in part",
    "depends on the setting",
    "disagrees in part",
    "disagrees",
    "inconclusive",
    "not tested",
    "not run",
)
"""In the order in which they are listed."""


def add_agreements(table: pd.DataFrame, claims: Sequence[Claim]) -> pd.DataFrame:
    """Return `table`, the claims.csv of `claims`, with each row's `agreement`.

    A check of our own has nothing published to agree with, so it keeps its verdict.
    """
    refuted = {claim.text for claim in claims if claim.contradicted_in_paper}
    agrees = (table["verdict"] == "supported") != table["group"].isin(refuted)
    is_compared = table["verdict"].isin(["supported", "contradicted"]) & (table["kind"] != "own")
    agreement = table["verdict"].mask(is_compared, agrees.map({True: "agrees", False: "disagrees"}))
    is_refuted_again = is_compared & agrees & (table["verdict"] == "contradicted")
    return table.assign(
        agreement=agreement.mask(table["limited"], "not tested"),
        note=table["note"].mask(is_refuted_again & (table["note"] == ""), "contradicted here too"),
    )


def combine_agreements(agreements: Collection[str]) -> str:
    """Return the agreement of a claim whose settings have `agreements`."""
    present = set(agreements)
    if {"agrees", "disagrees"} <= present:
        return "depends on the setting"
    agreement = min(present, key=AGREEMENTS.index)
    is_partial = agreement in ("agrees", "disagrees") and "inconclusive" in present
    return f"{agreement} in part" if is_partial else agreement
