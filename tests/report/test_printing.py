import pytest
from rich.console import Console

from replaykit.report import Analysis, Claim, Report, Results
from replaykit.report.printing import format_interval, print_report
from replaykit.stats import Estimate
from replaykit.stats.verdicts import judge, not_run


def test_claims_without_results_are_counted_and_other_claims_are_printed(tmp_path):
    claims = [
        Claim("Absent", "", "", lambda results: results.runs("elsewhere")),
        Claim("Withheld", "", "", lambda results: not_run("too short")),
    ]
    console = Console(record=True)
    print_report(Analysis(claims=claims).write(Results(tmp_path), tmp_path), console)
    output = console.export_text()
    assert "Withheld" in output
    assert "Absent" not in output
    assert "for lack of results: 1," in output
    assert "Absent" in (tmp_path / "claims.csv").read_text("utf-8")


def format_verdicts(claims, results_directory, figure=None):
    results, console = Results(results_directory), Console(record=True, width=80)
    table = Analysis(claims=claims).evaluate_claims(results)
    print_report(Report(results, results_directory, table, {}, {}, figure), console)
    return console.export_text()


def judge_positive(results):
    return judge(Estimate(2, 1, 3), 5, 5, above=0)


@pytest.mark.parametrize(
    ("figure", "expected"),
    [("a", ["First", "Any"]), ("a-2", ["Second", "Any"]), (None, ["First", "Second", "Any"])],
)
def test_only_the_claims_of_the_requested_figure_are_printed(tmp_path, figure, expected):
    figures = {"First": ["a", "b"], "Second": ["a-2"], "Any": []}
    claims = [Claim(text, "", "", judge_positive, figures=names) for text, names in figures.items()]
    output = format_verdicts(claims, tmp_path, figure)
    assert [text for text in figures if text in output] == expected
    assert ("Claims of other figures: 1," in output) == bool(figure)


def test_settings_are_printed_under_one_claim_and_wrapped_at_80_columns(tmp_path):
    def judge_tasks(results):
        finding = judge_positive(results)
        return {"[red]": finding, "maze": finding.with_limit("word " * 15)}

    claim = Claim("It helps", "found", "gain, above 0", judge_tasks, setting="n=1")
    assert format_verdicts([claim], tmp_path).splitlines()[:7] == [
        "It helps",
        "  Published     found",
        "  Statistic     gain, above 0",
        "  supported     [red], n=1: 2 [1, 3], 10 runs",
        "  inconclusive  maze, n=1: 2 [1, 3], 10 runs",
        15 * " " + 13 * " word",
        15 * " " + 2 * " word",
    ]


def test_value_that_rounds_to_a_thousand_has_no_exponent():
    assert format_interval(1000, 999.9, 1000.1) == "1000 [1000, 1000]"
