import numpy as np
import pandas as pd
import pytest

from replaykit.api.study_loader import load_study
from replaykit.report import Results
from replaykit.sweep.results_writer import write_experiment

STUDY, ANALYSIS, _ = load_study("curious")


def write_fake_results(results_directory, name, scale="desk", **tables):
    """Write the experiment `name`. Each of `tables` maps a run's row to that table's columns."""
    (experiment,) = [e for e in STUDY.select_experiments(scale, seeds=range(5)) if e.name == name]
    runs = pd.DataFrame(
        {"run_id": f"r{i}", "seed": run.seed, "status": "finished", "total_steps": 1, **run.labels}
        for i, run in enumerate(experiment.create_runs())
    )
    frames = {
        table: pd.concat(
            pd.DataFrame(make_columns(run)).assign(run_id=run.run_id) for run in runs.itertuples()
        )
        for table, make_columns in tables.items()
    }
    if "runs" in frames:
        runs = runs.drop(columns=frames["runs"].columns.drop("run_id"), errors="ignore")
        runs = runs.merge(frames["runs"], on="run_id")
    write_experiment(results_directory / name, frames | {"runs": runs}, {})


def get_claim(results_directory, text):
    claims = ANALYSIS.evaluate_claims(Results(results_directory))
    (claim,) = claims[claims["claim"].str.contains(text, regex=False)].itertuples()
    return claim


def load_figure_table(results_directory, figure):
    report = ANALYSIS.write(Results(results_directory), results_directory, figure)
    return pd.read_csv(report.figures[figure].with_suffix(".csv"))


def test_adaptation_is_paired_by_seed_and_ablation_takes_the_least_favorable_verdict(tmp_path):
    def make_curves(run):
        gain = {"curious": 2, "count": 3}.get(run.method, 0) * (1 if "broad" in run.task else -1)
        loss = 100 * run.seed - gain * (1 + run.seed / 100)  # Seeds differ far more than methods.
        return {"step": [0, 1], "ball_loss": [np.nan, loss], "no_ball_loss": [np.nan, 0]}

    write_fake_results(tmp_path, "adaptation", "quick", curves=make_curves)
    claim = get_claim(tmp_path, "faster with Curious Replay (broad rays)")
    assert (claim.verdict, claim.estimate) == ("supported", pytest.approx(2.04))
    assert get_claim(tmp_path, "faster with Curious Replay (thin rays)").verdict == "contradicted"
    assert get_claim(tmp_path, "faster with Curious Replay (camera").verdict == "not run"
    assert get_claim(tmp_path, "either alone (broad").verdict == "contradicted"


def test_forgetting_is_relative_to_the_loss_when_the_ball_appears(tmp_path):
    def make_curves(run):
        start, rise = (9, 2 if "broad" in run.task else 0) if run.method == "curious" else (1, 1)
        rise += (run.seed - 2) / 100 * (run.method == "curious")
        return {"step": [0, 1, 2], "no_ball_loss": [np.nan, start, start + rise]}

    write_fake_results(tmp_path, "adaptation", "quick", curves=make_curves)
    broad, thin = (get_claim(tmp_path, f"empty arena ({design}") for design in ("broad", "thin"))
    assert (broad.estimate, broad.verdict) == (pytest.approx(0.5), "supported")
    assert (thin.estimate, thin.verdict) == (pytest.approx(-0.5), "contradicted")


@pytest.mark.parametrize(("random", "verdict"), [(None, "supported"), (100, "inconclusive")])
def test_run_without_a_fifth_interaction_is_censored_at_the_last_step(tmp_path, random, verdict):
    def make_interactions(run):
        fifth_step = {"curious": 200, "TD": 200, "independent random": random}.get(run.method)
        steps = [0, 1, 2, 3, 4, *([fifth_step + run.seed] if fifth_step else [])]
        return {"step": [*steps, 1000], "interactions": [*range(len(steps)), len(steps) - 1]}

    path = {name: [0, 1] for name in ("step", "x", "y", "ball_x", "ball_y")}
    write_fake_results(
        tmp_path, "interaction", interactions=make_interactions, path=lambda run: path
    )
    claim = get_claim(tmp_path, "new object sooner")
    assert (claim.estimate, claim.verdict) == (1000 - 202, verdict)
    assert get_claim(tmp_path, "TD priorities").verdict == "inconclusive"
    expected = "contradicted" if random else "supported"
    assert get_claim(tmp_path, "independent random actions").verdict == expected
    if not random:
        censored = load_figure_table(tmp_path, "curious-interaction").dropna(subset="censored")
        assert set(censored["method"][~censored["censored"].astype(bool)]) == {"curious", "TD"}


def test_familiar_ball_is_observed_over_the_last_steps_only(tmp_path):
    def make_interactions(run):
        if run.task == "ball appears":
            fifth_step = run.seed + {"curious": 200}.get(run.method, 900)
            return {"step": [0, fifth_step, 1000], "interactions": [0, 5, 5]}
        # Nine interactions precede the last 1,000 steps, so the fifth of those is the fourteenth.
        fifth_step = run.seed + {"curious": 2_400}.get(run.method, 2_500)
        return {"step": [0, 1_500, 2_100, fifth_step, 3_000], "interactions": [0, 9, 13, 14, 14]}

    write_fake_results(tmp_path, "interaction", interactions=make_interactions)
    claim = get_claim(tmp_path, "if the object is new")
    assert (claim.estimate, claim.verdict) == (700 - 100, "supported")


def test_run_that_diverged_before_its_fifth_interaction_is_censored(tmp_path):
    def make_interactions(run):
        if run.method == "curious" and run.seed < 2:  # One ended before the ball, and one after.
            return {"step": [0, 50][: 2 * run.seed], "interactions": [0, 0][: 2 * run.seed]}
        return {"step": [0, 500, 1000], "interactions": [0, 5, 5]}

    def make_runs(run):
        return {"status": ["diverged" if run.method == "curious" and run.seed < 2 else "finished"]}

    write_fake_results(tmp_path, "interaction", interactions=make_interactions, runs=make_runs)
    claim = get_claim(tmp_path, "new object sooner")
    assert (claim.estimate, claim.n_runs) == (500 - (2 * 1000 + 3 * 500) / 5, 10)
    assert claim.n_diverged == 2 and "censored" in claim.note


@pytest.mark.parametrize(("steps", "verdict"), [(40_000, "not run"), (1_000_000, "supported")])
def test_crafter_claim_is_judged_only_at_one_million_steps(tmp_path, steps, verdict):
    def make_episodes(run):
        successes = {"random": 1, "uniform": 20, "curious": 40}[run.method] + run.seed
        return {"achievement_wake_up": (np.arange(100) < successes).astype(int)}

    write_fake_results(
        tmp_path,
        "crafter",
        "paper",
        episodes=make_episodes,
        runs=lambda _: {"total_steps": [steps]},
    )
    assert get_claim(tmp_path, "Crafter").verdict == verdict


@pytest.mark.parametrize(("deficit", "verdict"), [(30, "supported"), (70, "contradicted")])
@pytest.mark.parametrize(
    ("scale", "experiments"), [("quick", ["control"]), ("desk", ["control", "constrained"])]
)
def test_control_claims_use_the_margin_and_episodes_after_the_change(
    tmp_path, deficit, verdict, scale, experiments
):
    def make_runs(run):
        mean_return = {"random": 100, "uniform": 500, "curious": 500 - deficit}[run.method]
        return {"train_return": [(0 if "constrained" in run.task else mean_return) + run.seed]}

    def make_episodes(run):
        returns = {"random": [0, 0], "uniform": [900, 100], "curious": [0, 200]}[run.method]
        return {"changes": [0, 1], "return": np.add(returns, run.seed)}

    for name in experiments:
        write_fake_results(tmp_path, name, scale, runs=make_runs, episodes=make_episodes)
    assert get_claim(tmp_path, "unchanging").verdict == verdict
    assert get_claim(tmp_path, "(constrained)").estimate == pytest.approx(100)
    assert get_claim(tmp_path, "(background swap)").verdict == "not run"


def test_non_inferiority_is_withheld_if_no_arm_beats_random_by_the_margin(tmp_path):
    def make_runs(run):
        return {"train_return": [(140 if run.method == "uniform" else 100) + run.seed]}

    write_fake_results(tmp_path, "control", runs=make_runs)
    claim = get_claim(tmp_path, "unchanging")
    assert claim.ci_low > -50 and claim.verdict == "inconclusive"


@pytest.mark.parametrize(("changes", "expected"), [(0, -20), (1, np.nan)], ids=["before", "after"])
def test_divergence_scores_zero_before_the_change_and_withholds_after(tmp_path, changes, expected):
    def has_diverged(run):
        return run.method == "curious" and run.seed == 0

    def make_runs(run):
        return {"train_return": [100], "status": ["diverged" if has_diverged(run) else "finished"]}

    def make_episodes(run):
        return {"changes": [changes if has_diverged(run) else 1], "return": [100]}

    write_fake_results(tmp_path, "constrained", runs=make_runs, episodes=make_episodes)
    assert get_claim(tmp_path, "(constrained)").estimate == pytest.approx(expected, nan_ok=True)


def test_paper_scale_has_the_published_train_ratio_and_releases_at_500k_control_steps():
    runs = {e.name: list(e.create_runs()) for e in STUDY.select_experiments("paper", seeds=[0])}
    crafter = runs["crafter"][0].settings
    assert crafter.updates_per_step * crafter.batch_size * crafter.batch_length == 512
    options = [r.settings.env_options for r in runs["control"] if "constrained" in r.labels["task"]]
    assert {option["release_at"] * option["action_repeat"] for option in options} == {500_000}
