"""The built-in analyses on the committed desk results, and on edited copies of them."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from replaykit.api.study_loader import load_study
from replaykit.core import registry
from replaykit.core.tables import read_csv, write_csv
from replaykit.report import Results

RESULTS_ROOT = registry.DATA_ROOT / "results"


def copy_results(study, output_directory, edit_runs):
    """Copy the desk results of `study`, with `edit_runs` applied to each runs.csv."""
    shutil.copytree(
        RESULTS_ROOT / study / "desk", output_directory, ignore=shutil.ignore_patterns("figures")
    )
    for path in output_directory.rglob("runs.csv"):
        write_csv(edit_runs(read_csv(path)), path)
    return Results(output_directory)


@pytest.mark.parametrize(
    ("study", "expected_names"),
    [
        ("curious", ["crafter"]),
        ("dyna", []),
        ("raer", ["comparison", "memory", "replacement", "noise"]),
        ("recurrent", ["short", "long", "baselines", "actors"]),
        ("triad", []),
    ],
)
def test_final_score_column_equals_the_rule_of_the_study(study, expected_names):
    results, names = Results(RESULTS_ROOT / study / "desk"), []
    for experiment in load_study(study)[0].select_experiments("desk"):
        if experiment.name not in results.list_experiments():
            continue
        runs = results.runs(experiment.name).set_index("run_id")
        assert ("final_score" in runs) == bool(experiment.final_score)
        if experiment.final_score:
            names.append(experiment.name)
            groups = results.read_table(experiment.final_score_table, experiment.name)
            expected = {
                run_id: experiment.final_score(rows) for run_id, rows in groups.groupby("run_id")
            }
            assert runs["final_score"].to_dict() == pytest.approx(expected, rel=1e-5)
    assert names == expected_names


@pytest.mark.parametrize(
    ("study", "figure"),
    [("raer", "raer-2"), ("recurrent", "recurrent-returns"), ("curious", "curious-crafter")],
)
def test_results_without_the_final_score_column_give_the_same_numbers(tmp_path, study, figure):
    analysis, current = load_study(study)[1], Results(RESULTS_ROOT / study / "desk")
    old = copy_results(
        study, tmp_path / study, lambda runs: runs.drop(columns="final_score", errors="ignore")
    )
    pd.testing.assert_frame_equal(analysis.evaluate_claims(old), analysis.evaluate_claims(current))
    draw = analysis.figures[figure]
    pd.testing.assert_frame_equal(draw(old).numbers, draw(current).numbers)


def test_figures_read_the_final_score_column(tmp_path):
    results = copy_results(
        "raer", tmp_path / "raer", lambda runs: runs.assign(final_score=runs["seed"])
    )
    table = load_study("raer")[1].figures["raer-2"](results).numbers
    assert set(table.query("panel == 'final'")["estimate"]) == {2}


@pytest.mark.parametrize(
    ("status", "method", "figure", "claim", "unaffected_claim"),
    [
        ("diverged", "SEM", "raer-4", "Q1. RAER beats SEM", "Q1. RAER beats AER"),
        ("failed", "SEM", "raer-2", "Q1. RAER beats SEM", "Q1. RAER beats AER"),
        ("diverged", "zero state", "recurrent-returns", "Burn-in improves", "More actors lower"),
        ("diverged", "Rainbow", "dyna-atari100k", "Rainbow with replay", "Lookahead helps"),
        ("diverged", "replay", "dyna-1", "More updates help replay (random", "Lookahead helps"),
        ("diverged", "curious", "curious-control", "It loses nothing", "It adapts better on"),
    ],
)
def test_lost_run_is_counted_and_withholds_only_the_claims_on_its_arm(
    tmp_path, status, method, figure, claim, unaffected_claim
):
    def lose_first_run(runs):
        is_first = (runs["method"] == method) & ((runs["method"] == method).cumsum() == 1)
        is_first &= runs["task"] != "cheetah-run, constrained"
        return runs.assign(status=runs["status"].mask(is_first, status))

    study = figure.partition("-")[0]
    results = copy_results(study, tmp_path / study, lose_first_run)
    report = load_study(study)[1].write(results, tmp_path / "output", figure)
    claims = report.claims
    withheld = claims[claims["claim"].str.startswith(claim)].iloc[0]
    assert (withheld["verdict"], withheld[f"n_{status}"]) == ("inconclusive", 1)
    assert np.isnan(withheld["estimate"])

    committed = read_csv(RESULTS_ROOT / study / "desk" / "claims.csv")
    actual, expected = (
        table["estimate"][table["claim"].str.startswith(unaffected_claim)].iloc[0]
        for table in (claims, committed)
    )
    assert actual == pytest.approx(expected, rel=1e-5)

    table = read_csv(report.figures[figure].with_suffix(".csv"))
    assert set(table["method"][table[f"n_{status}"] > 0]) == {method}


@pytest.mark.parametrize(
    ("figure", "steps", "has_published"),
    [
        ("curious-crafter", 40_000, False),
        ("curious-crafter", 1_000_000, True),
        ("dyna-atari100k", 4_000, False),
        ("dyna-atari100k", 100_000, True),
    ],
)
def test_published_scores_are_drawn_only_beside_runs_of_their_length(
    tmp_path, figure, steps, has_published
):
    study = figure.partition("-")[0]
    results = copy_results(study, tmp_path / study, lambda runs: runs.assign(total_steps=steps))
    table = registry.load_built_in_analysis(study).figures[figure](results).numbers
    assert ("published" in table.to_csv()) == has_published


def test_adaptation_figure_shows_the_estimates_of_the_claims():
    results = Results(RESULTS_ROOT / "curious" / "desk")
    table = (
        registry.load_built_in_analysis("curious").figures["curious-adaptation"](results).numbers
    )
    means = table.query("panel == 'mean' and method == 'curious' and task == 'broad rays'")
    claims = read_csv(results.directory / "claims.csv").query("setting == 'broad rays'")
    gain, _, forgetting = claims["estimate"]
    assert means["estimate"].tolist()[:2] == pytest.approx([-gain, forgetting], rel=1e-5)


def test_atari_verdicts_are_withheld_on_a_subset_of_the_games(tmp_path):
    shutil.copytree(RESULTS_ROOT / "dyna" / "desk" / "atari", tmp_path / "atari")
    runs = read_csv(tmp_path / "atari" / "runs.csv")
    games = ["MsPacman", "BankHeist", "DemonAttack", "Freeway"]
    write_csv(runs[runs["task"].isin(games)], tmp_path / "atari" / "runs.csv")
    (tmp_path / "atari" / "curves.csv").unlink()
    claims = load_study("dyna")[1].evaluate_claims(Results(tmp_path))
    claim = claims[claims["claim"].str.endswith("on most games")].iloc[0]
    assert claim["verdict"] == "inconclusive"
    assert claim["note"] == "only 4 of the 26 games, and the paper's Rainbow leads on 4 of those"


def test_verdicts_on_raers_early_learning_are_withheld():
    claims = read_csv(RESULTS_ROOT / "raer" / "desk" / "claims.csv")
    claims = claims[claims["kind"] != "own"]
    claims = claims[claims["verdict"] != "not run"]
    assert set(zip(claims["verdict"], claims["limited"], strict=True)) == {("inconclusive", True)}


@pytest.mark.parametrize("study", registry.list_study_names())
def test_claims_and_overview_name_figures_of_their_analysis(study):
    analysis = registry.load_built_in_analysis(study)
    assert all(claim.figures for claim in analysis.claims)
    names = {name for claim in analysis.claims for name in claim.figures}
    assert names | {analysis.overview.figure} <= analysis.figures.keys()


def test_loading_an_analysis_adds_no_generic_module_name():
    path = list(sys.path)
    for study in registry.list_study_names():
        assert registry.load_built_in_analysis(study).claims
    assert sys.path == path
    assert not {"analysis", "common", *registry.list_study_names()} & sys.modules.keys()
