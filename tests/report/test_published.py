"""`replaykit plot`, and the consistency of the verdicts in results/ with its CSV files."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import run_cli_in_process

from replaykit.api import plot
from replaykit.core import registry
from replaykit.core.files import write_json
from replaykit.core.tables import read_csv, write_csv
from replaykit.ranking.leaderboard_output import format_page_section
from replaykit.ranking.suite import list_suite_names
from replaykit.report import Report, Results
from replaykit.report.summary import PUBLISHED_SCALES, format_summary

ROOT = Path(__file__).parents[2]
TEXT_COLUMNS = ["note", "setting", "figures"]


def assert_verdicts_match_csv_files(root):
    reports = []
    for study in registry.list_study_names():
        analysis = registry.load_built_in_analysis(study)
        for directory in filter(Path.exists, (root / study / scale for scale in PUBLISHED_SCALES)):
            results = Results(directory)
            assert {
                results.load_metadata(name)["scale"] for name in results.list_experiments()
            } == {directory.name}
            claims = analysis.evaluate_claims(results)
            stored = read_csv(directory / "claims.csv").astype(dict.fromkeys(TEXT_COLUMNS, "str"))
            stored = stored.fillna(dict.fromkeys(TEXT_COLUMNS, ""))
            pd.testing.assert_frame_equal(
                stored,
                claims,
                check_dtype=False,
                rtol=1e-5,
                atol=0,
                obj=str(directory / "claims.csv"),
            )
            image_paths = {name: directory / "figures" / f"{name}.png" for name in analysis.figures}
            drawn = {name: path for name, path in image_paths.items() if path.exists()}
            skipped_figures = {name: "" for name in image_paths if name not in drawn}
            reports.append(Report(results, directory, claims, drawn, skipped_figures))
    page = (root / "README.md").read_text("utf-8")
    suite_directories = filter(Path.exists, (root / name / "desk" for name in list_suite_names()))
    leaderboards = [
        format_page_section(Report(Results(path), path, None, {}, {})) for path in suite_directories
    ]
    assert page == format_summary(reports, root, leaderboards), (
        "README.md is out of date: run `make figures`"
    )


def test_committed_verdicts_match_the_committed_csv_files():
    assert_verdicts_match_csv_files(ROOT / "results")


def test_readme_has_the_tallies_of_the_results_page():
    page, readme = ((ROOT / path).read_text("utf-8") for path in ("results/README.md", "README.md"))
    tallies = dict(re.findall(r"^\| \[(\w+)\]\(#.* \| desk \| (.*) \|$", page, re.MULTILINE))
    assert list(tallies) == registry.list_study_names()
    for study, tally in tallies.items():
        assert f"(results/README.md#{study}) | {tally} |" in readme


ANALYSIS = """
from replaykit.plots import panels
from replaykit.ranking.leaderboard_output import format_page_section
from replaykit.ranking.suite import list_suite_names
from replaykit.report import Analysis, Claim, Drawing
from replaykit.stats import Scores, mean_interval
from replaykit.stats.verdicts import judge

def make_claim(experiment):
    def rule(results):
        scores = Scores.from_frame(results.runs(experiment))
        return judge(mean_interval(scores), *scores.counts, above=0)
    return Claim(f"{experiment} |score|", "found", "mean, above 0", rule, headline=True)

def make_figure(experiment):
    return lambda results: Drawing(panels(1)[0], results.runs(experiment))

ANALYSIS = Analysis({name: make_figure(name) for name in "ab"}, [make_claim("a"), make_claim("b")])
"""


def write_runs(root, name, status="finished", **metadata):
    """Experiment `a` of the study `one`, with the scores 1 to 5."""
    runs = pd.DataFrame({"run_id": list("vwxyz"), "method": "m", "task": "t", "seed": range(5)})
    runs = runs.assign(status=status, score=[1, 2, 3, 4, 5])
    metadata |= {"format": 1, "study": "one", "scale": name.partition("-")[0]}
    write_csv(runs, root / "one" / name / "a" / "runs.csv")
    write_json(root / "one" / name / "a" / "experiment.json", metadata)


@pytest.fixture
def shipped_results(tmp_path, monkeypatch):
    """The results directory of an installation whose studies are `one` and `two`."""
    data_root = tmp_path / "installed"
    for directory, code in (("studies", ""), ("analysis", ANALYSIS)):
        (data_root / directory).mkdir(parents=True)
        for study in ("one", "two"):
            (data_root / directory / f"{study}.py").write_text(code)
    monkeypatch.setattr(registry, "DATA_ROOT", data_root)
    monkeypatch.setattr(plot, "SHIPPED_RESULTS", data_root / "results")
    return data_root / "results"


@pytest.fixture
def published_results(tmp_path, shipped_results):
    write_runs(tmp_path / "results", "desk")
    run_cli_in_process("plot", cwd=tmp_path)
    return tmp_path / "results"


def test_summary_lists_every_claim_including_those_not_run(published_results):
    page = (published_results / "README.md").read_text("utf-8")
    claim = r"\|score\|<br><sub>Paper: found.</sub><br><sub>Statistic: mean, above 0.</sub>"
    for expected in (
        "| [one](#one) |  | desk | agrees: 1; not run: 1 |",
        "| [two](#two) |  | none | not run: 2 |",
        f"| a {claim} | **agrees** | 3 [1.04, 4.96] |",  # 3 ± 2.776 √(2.5 / 5)
        f"| a {claim} |  | 3 [1.04, 4.96] | 5 | **agrees** |",
        f"| b {claim} |  |  |  | **not run**<br><sub>its experiment has no results at this scale",
        "5 runs, all finished.",
        "![a](one/desk/figures/a.png)\n\nNot drawn, for lack of comparable results: `b`.",
    ):
        assert expected in page


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("one/desk/a/runs.csv", "finished,5", "finished,5.01", "claims.csv"),
        ("one/desk/claims.csv", "5,supported", "5,contradicted", "claims.csv"),
        ("one/desk/claims.csv", "1.036", "1.037", "claims.csv"),
        ("one/desk/a/experiment.json", "desk", "quick", "quick"),
        ("README.md", "**agrees**", "**disagrees**", "out of date"),
    ],
)
def test_modified_data_or_verdict_fails_the_consistency_check(
    published_results, file, old, new, message
):
    assert_verdicts_match_csv_files(published_results)
    path = published_results / file
    path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(AssertionError, match=message):
        assert_verdicts_match_csv_files(published_results)


def test_summary_lists_published_scales_and_excludes_quick(tmp_path, shipped_results):
    write_runs(tmp_path / "results", "quick")
    for scale in PUBLISHED_SCALES:
        write_runs(shipped_results, scale)
    before = sorted(shipped_results.rglob("*"))
    run_cli_in_process("plot", cwd=tmp_path)
    page = (tmp_path / "results" / "README.md").read_text("utf-8")
    assert re.findall(r"\| (\w+) \| agrees: 1", page) == ["desk", "paper"]
    assert len(list(tmp_path.glob("results/one/*/claims.csv"))) == 3
    assert sorted(shipped_results.rglob("*")) == before


def test_existing_readme_without_the_marker_is_not_overwritten(tmp_path, shipped_results):
    write_runs(tmp_path / "results", "desk")
    (page := tmp_path / "results" / "README.md").write_text("My notes")
    assert "Not written" in run_cli_in_process("plot", cwd=tmp_path)
    assert page.read_text() == "My notes"


def test_redrawing_is_byte_identical(published_results):
    before = {path: path.read_bytes() for path in published_results.rglob("*.*")}
    for path in (published_results / "README.md", *published_results.rglob("figures/*")):
        path.unlink()
    run_cli_in_process("plot", cwd=published_results.parent)
    assert {path: path.read_bytes() for path in published_results.rglob("*.*")} == before


def test_without_results_claims_are_not_run_and_torch_is_not_imported(tmp_path):
    code = (
        "import pathlib, sys; from replaykit.api import plot;"
        "plot.SHIPPED_RESULTS = pathlib.Path('none'); plot.plot();"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    claims = sum(
        len(registry.load_built_in_analysis(study).claims) for study in registry.list_study_names()
    )
    assert (tmp_path / "results" / "README.md").read_text("utf-8").count(
        "|  |  | **not run**"
    ) == claims


def test_summary_reports_lost_runs_by_arm(tmp_path, shipped_results):
    write_runs(tmp_path / "results", "desk", status=["diverged", "failed", *["finished"] * 3])
    output = run_cli_in_process("plot", cwd=tmp_path)
    page = (tmp_path / "results" / "README.md").read_text("utf-8")
    assert "| [one](#one) |  | desk | inconclusive: 1; not run: 1 |" in page
    arm = "m on t in a (1 diverged, 1 failed of 5 runs)"
    assert f"**inconclusive**<br><sub>withheld for lost runs: {arm}" in page
    assert f"Arm: {arm}" in output


def test_summary_marks_changes_made_inside_a_published_directory(tmp_path, shipped_results):
    write_runs(tmp_path / "results", "desk", changes=["env=<b>"])
    run_cli_in_process("plot", cwd=tmp_path)
    page = (tmp_path / "results" / "README.md").read_text("utf-8")
    assert r"**agrees**<br><sub>changed protocol: env=\<b\></sub>" in page
    assert "| desk, changed |" in page


CHANGED_DIRECTORY = "results/one/desk-steps=9"


@pytest.mark.parametrize(
    "arguments",
    [
        [CHANGED_DIRECTORY],
        ["--results", CHANGED_DIRECTORY],
        ["one", "--results", CHANGED_DIRECTORY],
        ["one", "--scale", "desk-steps=9"],
    ],
)
def test_changed_protocol_is_drawn_when_named(tmp_path, shipped_results, arguments):
    write_runs(tmp_path / "results", "desk")
    write_runs(tmp_path / "results", "desk-steps=9", changes=["steps=9"])
    run_cli_in_process("plot", *arguments, cwd=tmp_path)
    (claims_path,) = tmp_path.glob("results/*/*/claims.csv")
    assert claims_path.parent == tmp_path / CHANGED_DIRECTORY
    assert read_csv(claims_path)["note"][0] == "changed protocol: steps=9"


def test_changed_protocol_is_never_selected_by_default(tmp_path, shipped_results):
    write_runs(tmp_path / "results", "desk-steps=9", changes=["steps=9"])
    assert "pass --scale desk-steps=9" in run_cli_in_process("plot", "one", cwd=tmp_path, expect=2)
    run_cli_in_process("plot", cwd=tmp_path)
    assert "| [one](#one) |  | none |" in (tmp_path / "results" / "README.md").read_text("utf-8")
