import numpy as np
import pandas as pd
import pytest

from replaykit.api.study_loader import load_study
from replaykit.report import Results
from replaykit.stats.atari import get_game_name, load_published_scores
from replaykit.stats.intervals import estimate_weighted_means
from replaykit.sweep.results_writer import write_experiment

STUDY, ANALYSIS, _ = load_study("dyna")


def get_experiment(scale, name):
    return next(e for e in STUDY.select_experiments(scale) if e.name == name)


def judge_fake_results(results_directory, name, scale="desk", seeds=None, **columns):
    """The verdicts on the runs of `name`, whose `columns` are functions of their labels."""
    rows = [
        {"run_id": r.id, "seed": r.seed, **r.labels}
        for r in get_experiment(scale, name).apply_overrides({}, seeds).create_runs()
    ]
    runs = pd.DataFrame(rows).assign(status="finished", **columns)
    for column in columns.keys() & {"total_steps", "final_length"} if name != "atari" else ():
        runs[column] *= np.random.default_rng(0).lognormal(0, 0.05, len(runs))
    write_experiment(results_directory / name, {"runs": runs}, {})
    claims = ANALYSIS.evaluate_claims(Results(results_directory))
    return claims[claims["verdict"] != "not run"]


@pytest.mark.parametrize(("scale", "run_count"), [("desk", 52), ("paper", 130)])
def test_atari_has_all_26_games(scale, run_count):
    experiment = get_experiment(scale, "atari")
    assert {get_game_name(task) for task in experiment.grid["task"]} == set(
        load_published_scores().dropna().index
    )
    assert (experiment.count_runs(), experiment.base.steps) == (run_count, 100_000)


@pytest.mark.parametrize("scale", ["quick", "desk", "paper"])
def test_every_figure_has_an_experiment(scale):
    assert {name for e in STUDY.select_experiments(scale) for name in e.figures} == set(
        ANALYSIS.figures
    )


def test_maze_estimates_are_ratios_of_the_extreme_update_rates(tmp_path):
    def compute_steps(runs):
        return 4_000 * runs["updates_per_step"] ** np.where(runs["method"] == "replay", -0.4, 0.2)

    claims = judge_fake_results(tmp_path, "maze", total_steps=compute_steps, total_episodes=25)
    # The last is replay over Dyna: the mean of log₂ rate is 2.5.
    expected = [4, 0.5, 8, 2 ** (-0.6 * 2.5)]
    assert claims["estimate"].tolist() == pytest.approx(expected, rel=0.1)
    assert claims["verdict"].tolist() == ["supported", "contradicted", "contradicted", "supported"]
    assert set(claims["kind"]) == {"sensitivity"}


def test_effect_of_the_update_rate_does_not_widen_the_ratio_of_methods(tmp_path):
    def compute_steps(runs):
        return 20_000 / runs["updates_per_step"] * np.where(runs["method"] == "replay", 1.2, 1)

    claims = judge_fake_results(
        tmp_path, "maze-warmup", total_steps=compute_steps, total_episodes=25
    )
    ratio = claims.iloc[-1]
    assert (ratio["kind"], ratio["verdict"], ratio["n_runs"]) == ("paper", "supported", 360)
    assert (ratio["ci_low"], ratio["ci_high"]) == pytest.approx((1.2, 1.2), abs=0.03)


def test_model_that_beats_replay_contradicts_non_inferiority(tmp_path):
    def compute_steps(runs):
        return np.where(runs["method"] == "replay", 3_000.0, 2_000.0)

    claims = judge_fake_results(tmp_path, "maze", total_steps=compute_steps, total_episodes=25)
    assert claims["verdict"].iloc[-1] == "contradicted"


@pytest.mark.parametrize(("finished", "verdict"), [(25, "supported"), (5, "inconclusive")])
def test_censored_maze_runs_widen_the_interval(tmp_path, finished, verdict):
    claims = judge_fake_results(
        tmp_path,
        "maze",
        total_steps=lambda runs: np.where(runs["updates_per_step"] == 32, 5_000.0, 10_000.0),
        total_episodes=lambda runs: np.where(runs["updates_per_step"] == 32, finished, 25),
    )
    gain = claims.iloc[0]
    assert gain["verdict"] == verdict
    assert gain["ci_low"] < 10_000 / (5_000 + (25 - finished) * 2_000) < gain["ci_high"]


def test_maze_interval_has_nominal_coverage_with_a_bimodal_arm():
    """Ten runs an arm. In one arm, 40% of the runs have dead ReLUs."""
    rng = np.random.default_rng(0)
    slow = rng.normal(np.log(5_000), 0.7, (2_000, 10))
    fast = rng.normal(np.log(1_300), 0.4, slow.shape)
    fast[rng.random(slow.shape) < 0.4] = np.log(38_000)
    true_value = np.log(5_000) - 0.6 * np.log(1_300) - 0.4 * np.log(38_000)
    estimates = [
        estimate_weighted_means([(1, a), (-1, b)]) for a, b in zip(slow, fast, strict=True)
    ]
    assert np.mean([low < true_value < high for _, low, high in estimates]) > 0.93


def test_maze_verdicts_are_withheld_if_no_arm_beats_random_play(tmp_path):
    def compute_steps(runs):
        return 50_000 * runs["updates_per_step"] ** -0.1

    claims = judge_fake_results(tmp_path, "maze", total_steps=compute_steps, total_episodes=25)
    assert claims["ci_low"].iloc[0] > 1
    assert set(claims["verdict"]) == {"inconclusive"}


def test_each_step_size_and_prior_has_a_separate_verdict(tmp_path):
    def compute_steps(runs):
        return 5_000 * np.where(runs["step_size"] == 0.1, 2.0, 0.5) ** runs["search_depth"]

    claims = judge_fake_results(
        tmp_path, "lookahead", total_steps=compute_steps, total_episodes=100
    )
    assert claims["verdict"].tolist() == ["supported", "contradicted", "supported", "supported"]
    assert "step size 0.1" in claims["claim"].iloc[1]


def test_rooms_verdicts_are_withheld_if_no_arm_beats_random_play(tmp_path):
    def compute_steps(runs):
        return 400_000 * 0.8 ** runs["search_depth"]

    claims = judge_fake_results(
        tmp_path, "lookahead", total_steps=compute_steps, total_episodes=100
    )
    assert (claims["ci_low"] > 1).all()
    assert set(claims["verdict"]) == {"inconclusive"}


def test_rooms_claims_select_their_task_and_arms(tmp_path):
    def compute_lengths(runs):
        worse = (runs["method"] == "forward Dyna") & (runs["task"] == "stochastic")
        return np.where(worse, 15.0, 10.0)

    def compute_steps(runs):
        faster = (runs["method"] == "backward Dyna") & (runs["task"] == "deterministic")
        return np.where(faster, 1e4, 3e4)

    claims = judge_fake_results(
        tmp_path,
        "rooms",
        total_steps=compute_steps,
        final_length=compute_lengths,
        total_episodes=4_000,
    )
    assert claims["estimate"].tolist() == pytest.approx(
        [3] * 4 + [1.5] * 4 + [1] * 4 + [1.5] * 4, rel=0.1
    )
    assert (
        claims["verdict"].tolist() == ["supported"] * 4 + ["contradicted"] * 4 + ["supported"] * 8
    )


def scale_published_scores(column, factor):
    """A function of runs: `factor` times the published gain over random play, ±1% by seed."""

    def compute_scores(runs):
        games = load_published_scores().loc[runs["task"].map(get_game_name)].reset_index()
        factors = factor * np.where(runs["seed"] % 2, 1.01, 0.99)
        return games["random"] + factors * (games[column] - games["random"])

    return compute_scores


@pytest.mark.parametrize(
    ("column", "factor", "estimates", "verdicts"),
    [
        # The paper's table: ahead on 16 games and on the median, and behind on the mean.
        ("der", 1, [16 / 26, 1.639, 1, 0.783], "inconclusive inconclusive supported contradicted"),
        ("simple", 1.1, [25 / 26, 1.1, 1.405, 1.1], "supported inconclusive supported supported"),
        (
            "simple",
            0.5,
            [1 / 26, 0.5, 0.639, 0.5],
            "contradicted inconclusive" + " contradicted" * 2,
        ),
    ],
)
def test_rainbow_is_compared_with_the_published_scores(
    tmp_path, column, factor, estimates, verdicts
):
    scores = scale_published_scores(column, factor)
    claims = judge_fake_results(tmp_path, "atari", score=scores, total_steps=100_000)
    assert claims["estimate"].tolist() == pytest.approx(estimates, abs=1e-3)
    assert claims["verdict"].tolist() == verdicts.split()


@pytest.mark.parametrize(
    ("scale", "factor", "steps", "note"),
    [
        ("desk", 2, 4_000, "published scores are at 100,000 steps"),
        ("quick", 2, 100_000, "under 5 runs in an arm"),
        ("desk", 0.2, 100_000, "Rainbow is under 0.1 of the human score"),
    ],
)
def test_atari_verdicts_need_the_whole_benchmark_and_learning(tmp_path, scale, factor, steps, note):
    scores = scale_published_scores("simple", factor)
    claims = judge_fake_results(tmp_path, "atari", scale, score=scores, total_steps=steps)
    assert set(claims["verdict"]) == {"inconclusive"}
    assert claims["note"].iloc[0] == note


def test_atari_verdicts_need_two_seeds(tmp_path):
    scores = scale_published_scores("simple", 2)
    claims = judge_fake_results(tmp_path, "atari", seeds=[100], score=scores, total_steps=100_000)
    assert set(claims["verdict"]) == {"inconclusive"}
    assert claims["note"].iloc[0] == "one seed gives no interval for the score"


def test_exact_claims_hold_on_the_theory_experiments(tmp_path):
    for experiment in STUDY.select_experiments("quick", "dyna-stability"):
        runs, tables = [], {}
        for run in experiment.create_runs():
            result = run.settings.compute(run.entropy)
            runs.append({"run_id": run.id, "status": "finished", **run.labels, **result.scores})
            for name, table in result.tables.items():
                tables.setdefault(name, []).append(pd.DataFrame(table).assign(run_id=run.id))
        tables = {name: pd.concat(parts) for name, parts in tables.items()}
        write_experiment(tmp_path / experiment.name, {"runs": pd.DataFrame(runs), **tables}, {})
    claims = ANALYSIS.evaluate_claims(Results(tmp_path))
    assert claims["verdict"][claims["note"] == "exact"].tolist() == ["supported"] * 4
