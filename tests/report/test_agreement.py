import pytest

from replaykit.report import Analysis, Claim, Results
from replaykit.report.agreement import add_agreements
from replaykit.report.claim_tables import format_headline_table, format_tally
from replaykit.stats import Estimate
from replaykit.stats.verdicts import judge, not_run

POSITIVE, NEGATIVE, NULL = (judge(Estimate(x, x - 1, x + 1), 5, above=0) for x in (2, -2, 0))
LIMITED = POSITIVE.with_limit("too short")


def evaluate_findings(results, findings, **options):
    """The table of one claim whose settings 0, 1, ... have `findings`."""

    def get_findings(results):
        for experiment in results.list_experiments():
            results.runs(experiment)
        return {str(index): finding for index, finding in enumerate(findings)}

    claims = [Claim("It helps", "found", "gain", get_findings, **options)]
    return add_agreements(Analysis(claims=claims).evaluate_claims(results), claims)


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        ([POSITIVE] * 4, "agrees"),
        ([POSITIVE, NULL], "agrees in part"),
        ([POSITIVE, NULL, NEGATIVE], "depends on the setting"),
        ([NULL, NEGATIVE], "disagrees in part"),
        ([NEGATIVE, LIMITED, not_run("")], "disagrees"),
        ([NULL, LIMITED], "inconclusive"),
        ([LIMITED, not_run("")], "not tested"),
    ],
)
def test_claim_is_counted_once_for_all_its_settings(tmp_path, findings, expected):
    assert format_tally(evaluate_findings(Results(tmp_path), findings)) == f"{expected}: 1"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["agrees", "disagrees", "inconclusive"]),
        ({"contradicted_in_paper": True}, ["disagrees", "agrees", "inconclusive"]),
        ({"kind": "own"}, ["supported", "contradicted", "inconclusive"]),
    ],
)
def test_agreement_is_relative_to_the_verdict_of_the_paper(tmp_path, options, expected):
    table = evaluate_findings(Results(tmp_path), [POSITIVE, NEGATIVE, NULL], **options)
    assert table["agreement"].tolist() == expected


def test_limit_withholds_the_verdict(runs, write_results):
    table = evaluate_findings(write_results(runs), [NEGATIVE], limit="too short")
    actual = table.loc[0, ["estimate", "verdict", "note", "agreement"]].tolist()
    assert actual == [-2, "inconclusive", "too short", "not tested"]


def test_headline_names_the_exceptions_and_states_the_limit(tmp_path):
    table = evaluate_findings(Results(tmp_path), [POSITIVE] * 3 + [NEGATIVE, LIMITED])
    assert format_headline_table(table).endswith(
        "| **depends on the setting**<br><sub>too short</sub> | agrees in 3 of 5 settings: 2 to 2"
        "<br>disagrees (3): -2 [-3, -1]<br>not tested (4): 2 [1, 3] |"
    )
