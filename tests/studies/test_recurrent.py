import numpy as np
import pandas as pd
import pytest

from replaykit.api.study_loader import load_study
from replaykit.report import Results
from replaykit.sweep.results_writer import write_experiment

STUDY, ANALYSIS, _ = load_study("recurrent")


def write_fake_results(results_directory, scale, discrepancy, returns, lag, fresh=None):
    """Results whose values are functions of the labels. First-half rows are outliers to ignore."""
    rng = np.random.default_rng(0)
    for experiment in STUDY.select_experiments(scale):
        runs = pd.DataFrame([{"run_id": run.id, **run.labels} for run in experiment.create_runs()])
        runs = runs.assign(status="finished", total_steps=100)
        curves = runs.assign(actors=runs.get("actors", 8)).merge(
            pd.DataFrame({"step": [50, 100]}), how="cross"
        )
        probes = curves.merge(pd.DataFrame({"position": [0, 1, 2]}), how="cross")

        def add_noise(rule, rows):
            return np.where(rows["step"] > 50, rule(rows) * rng.normal(1, 0.01, len(rows)), 1e6)

        tables = {
            "runs": runs,
            "curves": curves[["run_id", "step"]].assign(
                eval_return=add_noise(returns, curves), parameter_lag=add_noise(lag, curves)
            ),
            "discrepancy": probes[["run_id", "step", "position"]].assign(
                stored_median=add_noise(discrepancy, probes),
                fresh_median=add_noise(fresh or discrepancy, probes),
            ),
        }
        write_experiment(results_directory / experiment.name, tables, {})
    return Results(results_directory)


def compute_published_discrepancy(rows):
    is_zero, is_plain_zero = rows["method"].str.startswith("zero"), rows["method"] == "zero state"
    level = (1 + is_zero) / (1 + (rows["method"] == "stored + burn-in"))
    return level * np.where(is_plain_zero & (rows["position"] == 0), 5, 1) / rows["actors"]


def compute_published_returns(rows):
    return rows["method"].map({"zero state": 0.2, "zero + burn-in": 0.55}).fillna(0.9)


def test_published_ordering_supports_every_claim_and_draws_every_figure(tmp_path):
    results = write_fake_results(
        tmp_path,
        "quick",
        compute_published_discrepancy,
        returns=compute_published_returns,
        lag=lambda rows: 1000 / rows["actors"],
    )
    claims = ANALYSIS.evaluate_claims(results)
    assert set(claims["verdict"][~claims["limited"]]) == {"supported"}
    limited = claims[claims["limited"]]
    assert set(limited["group"]) == {"Burn-in improves return", "Both together improve return"}
    assert limited["setting"].str.startswith("RepeatPrevious").all()
    # A gain of 0.7 is 0.7/1.5 of RepeatPrevious's range, and the first task is RepeatPrevious.
    expected = [2 * 5 ** (1 / 3), 5, 5, 1, 0.233, 0.467, 2, 0.233, 2, 0.467, 16, 16, 16]
    assert claims.drop_duplicates("group")["estimate"].tolist() == pytest.approx(expected, rel=0.03)
    drawings = [draw(results) for draw in ANALYSIS.figures.values()]
    assert [len(drawing.figure.axes) for drawing in drawings] == [12, 6, 5]


def test_inverted_ordering_contradicts_every_claim(tmp_path):
    def compute_inverted_discrepancy(rows):
        is_reduced = (rows["method"] == "zero + burn-in") & (rows["position"] == 2)
        return np.where(is_reduced, 0.5, 1) / compute_published_discrepancy(rows)

    results = write_fake_results(
        tmp_path,
        "quick",
        compute_inverted_discrepancy,
        returns=lambda rows: 1.1 - compute_published_returns(rows),
        lag=lambda rows: rows["actors"],
    )
    assert set(ANALYSIS.evaluate_claims(results).query("not limited")["verdict"]) == {
        "contradicted"
    }


def test_each_task_and_reference_has_its_own_verdict(tmp_path):
    def compute_fresh_discrepancy(rows):
        return compute_published_discrepancy(rows) ** np.where(rows["task"] == "T-maze", -1, 1)

    results = write_fake_results(
        tmp_path,
        "quick",
        compute_published_discrepancy,
        returns=lambda rows: 1,
        lag=lambda rows: 1,
        fresh=compute_fresh_discrepancy,
    )
    claims = ANALYSIS.evaluate_claims(results).query("group.str.contains('larger discrepancy')")
    assert claims["verdict"].value_counts().to_dict() == {"supported": 10, "contradicted": 2}
    assert claims["setting"][claims["verdict"] == "contradicted"].tolist() == [
        "T-maze, short windows, fresh reference",
        "T-maze, long windows, fresh reference",
    ]


def test_one_lower_arm_contradicts_the_lowest_discrepancy_claim(tmp_path):
    results = write_fake_results(
        tmp_path,
        "quick",
        lambda rows: (
            compute_published_discrepancy(rows) / np.where(rows["method"] == "zero + burn-in", 8, 1)
        ),
        returns=lambda rows: 1,
        lag=lambda rows: 1,
    )
    lowest = ANALYSIS.evaluate_claims(results).query("claim.str.contains('lowest')")
    assert lowest["verdict"].tolist() == ["contradicted"] * 12
    assert lowest["estimate"].tolist() == pytest.approx([0.5] * 12, rel=0.03)


def test_runs_with_zero_discrepancy_are_included(tmp_path):
    results = write_fake_results(
        tmp_path,
        "quick",
        lambda rows: 1.0 * (rows["position"] == 0),
        returns=lambda rows: 1,
        lag=lambda rows: 1,
    )
    claim = ANALYSIS.evaluate_claims(results).query("group.str.contains('shrinks')").iloc[0]
    assert (claim["n_runs"], claim["verdict"]) == (6, "supported")


def test_atari_returns_below_random_play_withhold_the_verdict(tmp_path):
    results = write_fake_results(
        tmp_path,
        "paper",
        compute_published_discrepancy,
        returns=lambda rows: np.where(rows["method"] == "zero state", -40, -30),
        lag=lambda rows: 1 / rows["actors"],
    )
    claims = ANALYSIS.evaluate_claims(results).set_index("claim")
    assert claims["verdict"]["Burn-in improves return (short windows)"] == "not run"
    claim = claims.loc["Burn-in improves return (Pong, long windows)"]
    assert claim["ci_low"] > 0
    assert (claim["verdict"], claim["note"]) == ("inconclusive", "neither arm exceeds 0.1")


def test_update_count_is_independent_of_the_actor_count():
    settings = [
        run.settings
        for run in STUDY.select_experiments("quick", "recurrent-actors")[0].create_runs()
    ]
    assert {(s.steps - s.warmup_steps) * s.updates_per_step for s in settings} == {1_500}
