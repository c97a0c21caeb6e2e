from collections import Counter

import numpy as np
import pandas as pd
import pytest

from replaykit.api.study_loader import load_study
from replaykit.report import Results
from replaykit.sweep.results_writer import write_experiment

STUDY, ANALYSIS, _ = load_study("triad")


def list_grid_runs(scale):
    return list(STUDY.select_experiments(scale, "triad-2")[0].create_runs())


def write_fake_results(results_directory, figure, peak, score=0, status="finished", last=1):
    """The desk experiment of `figure`, with outcomes that are functions of its labels.

    |Q| reaches `peak` in the middle of a run, and ends at `last`.
    """
    (experiment,) = STUDY.select_experiments("desk", figure)
    runs = pd.DataFrame([{"run_id": run.id, **run.labels} for run in experiment.create_runs()])
    runs = runs.assign(max_abs_q=peak, last_max_abs_q=last, score=score, status=status)
    runs["score"] += np.random.default_rng(0).normal(size=len(runs))
    logged = {10: 1, 30: runs["max_abs_q"], 50: runs["last_max_abs_q"]}
    curves = pd.concat(runs[["run_id"]].assign(step=t, max_abs_q=q) for t, q in logged.items())
    tables = {"runs": runs.assign(target_copies=1, total_steps=50), "curves": curves}
    write_experiment(results_directory / experiment.name, tables, {"axes": list(experiment.grid)})
    return Results(results_directory)


def judge_fake_results(results_directory, *outcomes, figure="triad-2", **options):
    return ANALYSIS.evaluate_claims(
        write_fake_results(results_directory, figure, *outcomes, **options)
    ).set_index("claim")


def get_claim(claims, prefix):
    return claims[claims.index.str.startswith(prefix)].iloc[0]


def test_desk_has_the_complete_grid_with_independent_random_streams():
    runs = list_grid_runs("desk")
    assert len({repr(run.settings.replace(stream=0)) for run in runs}) == 336 * 3
    assert len({run.entropy for run in runs}) == 336 * 3


@pytest.mark.parametrize("factor", ["method", "task", "n_step", "size", "priority"])
def test_quick_covers_each_factor_evenly(factor):
    counts = Counter(run.labels[factor] for run in list_grid_runs("quick"))
    assert counts.keys() == {run.labels[factor] for run in list_grid_runs("desk")}
    assert max(counts.values()) - min(counts.values()) <= 1


@pytest.mark.parametrize(
    ("claim", "outcome", "higher"),
    [
        ("H2.", "peak", "method in ['Q', 'inverse double Q']"),
        ("H3.", "peak", "method in ['Q', 'target Q']"),
        ("H4.", "peak", "n_step == 1"),
        ("H5.", "peak", "size in ['small', 'medium']"),
        ("H6.", "peak", "priority in ['P 1', 'UP 1', 'P 2', 'UP 2']"),
        ("Importance correction diverges", "peak", "priority.str.startswith('UP')"),
        ("Soft divergence goes", "score", "method != 'Q'"),
        ("Larger networks score", "score", "size in ['large', 'extra-large']"),
        ("Longer returns score", "score", "n_step == 10"),
        ("Strong prioritisation", "score", "priority in ['uniform', 'P 0.5', 'UP 0.5']"),
        ("Importance correction helps", "score", "priority.str.startswith('P')"),
    ],
)
def test_each_comparison_follows_the_data_in_either_direction(tmp_path, claim, outcome, higher):
    rule, figure = next(c.rule for c in ANALYSIS.claims if c.text.startswith(claim)), "triad-2"
    for verdict, values in {"supported": (101, 100), "contradicted": (100, 101)}.items():

        def assign_outcomes(runs, values=values):
            return np.where(runs.eval(higher), *values)

        if outcome == "peak":
            finding = rule(write_fake_results(tmp_path, figure, assign_outcomes))
            assert abs(finding.estimate.value) == 1
        else:
            peak = lambda runs: 100 + (runs["method"] == "Q")  # noqa: E731
            finding = rule(
                write_fake_results(tmp_path, figure, peak, lambda runs: 20 * assign_outcomes(runs))
            )
        assert finding.verdict == verdict


@pytest.mark.parametrize(("figure", "setting"), [("triad-2", "grid"), ("triad-long", "long runs")])
@pytest.mark.parametrize(
    ("diverging_targets", "expected"),
    [
        (["Q"], ["inconclusive", "inconclusive"]),
        (["Q", "inverse double Q"], ["supported", "inconclusive"]),
        (["Q", "target Q"], ["inconclusive", "supported"]),
        (["Q", "double Q"], ["contradicted", "contradicted"]),
    ],
)
def test_h2_and_h3_require_both_pairwise_contrasts(
    tmp_path, figure, setting, diverging_targets, expected
):
    claims = judge_fake_results(
        tmp_path, lambda runs: 100 + runs["method"].isin(diverging_targets), figure=figure
    )
    claims = claims[claims["setting"] == setting]
    assert [get_claim(claims, name)["verdict"] for name in ("H2", "H3")] == expected


@pytest.mark.parametrize(
    ("last", "rarity_verdict", "recovery_verdict"),
    [
        (100, "supported", "supported"),
        (400, "supported", "contradicted"),
        (600, "inconclusive", "contradicted"),
    ],
)
def test_runs_that_end_near_their_peak_withhold_the_boundedness_verdict(
    tmp_path, last, rarity_verdict, recovery_verdict
):
    claims = judge_fake_results(tmp_path, 1000, last=last)
    assert get_claim(claims, "H1")["verdict"] == rarity_verdict
    assert get_claim(claims, "Soft-diverged values")["verdict"] == recovery_verdict


def test_long_figure_has_rates_for_the_first_fifth_and_the_complete_run(tmp_path):
    results = write_fake_results(tmp_path, "triad-long", lambda runs: 100 + (runs["method"] == "Q"))
    rates = ANALYSIS.figures["triad-long"](results).numbers.query("panel == 'span'")
    assert rates["level"].tolist() == ["first fifth"] * 4 + ["whole run"] * 4
    assert rates["estimate"].tolist() == [0, 0, 0, 0, 1, 0, 0, 0]


def test_figure_4_has_a_point_for_each_setting_at_its_median_over_games(tmp_path):
    peaks = {"Seaquest": 1, "Alien": 7, "Frostbite": np.inf}
    results = write_fake_results(tmp_path, "triad-4", lambda runs: runs["task"].map(peaks))
    assert ANALYSIS.figures["triad-4"](results).numbers["max_abs_q"].tolist() == [7] * 336


def test_score_verdicts_are_withheld_under_a_tenth_of_the_human_score(tmp_path):
    # 800 is well above random play in each game, and 0.09 of the human score on average.
    claims = judge_fake_results(tmp_path, 1, lambda runs: 800 * runs["size"].str.contains("large"))
    larger = get_claim(claims, "Larger networks score")
    assert larger["ci_low"] > 0
    assert (larger["verdict"], larger["note"]) == (
        "inconclusive",
        "neither group exceeds 0.1 of the human score",
    )


def test_diverged_runs_are_data_for_divergence_claims_and_withhold_score_claims(tmp_path):
    def select_by_n_step(one_step, multi_step):
        return lambda runs: np.where(runs["n_step"] == 1, one_step, multi_step)

    peak, status = select_by_n_step(np.inf, 1), select_by_n_step("diverged", "finished")
    claims = judge_fake_results(tmp_path, peak, 1000, status, last=peak)
    columns = ["estimate", "n_runs", "n_diverged", "verdict"]
    assert get_claim(claims, "H1")[columns].tolist() == [1 / 3, 1008, 336, "contradicted"]
    assert get_claim(claims, "H4")[columns].tolist() == [1, 672, 336, "supported"]
    score_claims = claims[claims["statistic"].str.startswith("human-normalised score")]
    assert set(score_claims["verdict"]) == {"inconclusive"}
    assert score_claims["estimate"].isna().all()


def test_failed_run_withholds_divergence_claims(tmp_path):
    claims = judge_fake_results(
        tmp_path, 1, 0, lambda runs: np.where(runs.index == 0, "failed", "finished")
    )
    assert get_claim(claims, "H1")[["n_failed", "verdict"]].tolist() == [1, "inconclusive"]


def test_rate_figure_counts_lost_runs_at_their_level_only(tmp_path):
    results = write_fake_results(
        tmp_path, "triad-3", 1, 0, lambda runs: np.where(runs.index == 0, "failed", "finished")
    )
    path = ANALYSIS.write(results, tmp_path, "triad-3").figures["triad-3"]
    rows = pd.read_csv(path.with_suffix(".csv")).query("n_failed > 0")
    expected = [["Q", "1", 1], ["Q", "small", 1], ["Q", "uniform", 1]]
    assert rows[["method", "level", "n_failed"]].to_numpy().tolist() == expected
