import importlib

import numpy as np
import pandas as pd
import pytest

from replaykit.api.study_loader import load_study
from replaykit.report import Results
from replaykit.stats import Scores, mean_difference
from replaykit.sweep.results_writer import write_experiment

STUDY, ANALYSIS, _ = load_study("raer")
STEPS = np.arange(1, 25) * 200


def import_analysis_module(name):
    package = ANALYSIS.figures["raer-3"].__module__.rpartition(".")[0]
    return importlib.import_module(f"{package}.{name}")


def list_runs(scale, figure=None):
    return [
        run
        for experiment in STUDY.select_experiments(scale, figure)
        for run in experiment.create_runs()
    ]


def list_main_runs(scale):
    full_size_ids = {run.id for run in list_runs("desk", "raer-full-size")}
    return [run for run in list_runs(scale) if run.id not in full_size_ids]


def write_fake_results(
    results_directory,
    level,
    dip_size=lambda labels: 0,
    random_return=0,
    step_factor=250,
    seed_count=5,
    metadata=None,
    scale="quick",
):
    """The arms of `scale` with constant returns, except for a dip at every other step.

    `level` and `dip_size` map a run's labels to that constant and to the size of the dip.
    Seeds multiply it by factors whose geometric mean is 1. Runs have 4,800 × `step_factor` steps.
    """
    for experiment in STUDY.select_experiments(scale, seeds=range(seed_count)):
        runs, curves = [], []
        for run in experiment.create_runs():
            runs.append({"run_id": run.id, "seed": run.seed, "status": "finished", **run.labels})
            dips = dip_size(run.labels) * (STEPS % 400 > 0) * (STEPS < 4_000)
            columns = {"run_id": run.id, "step": STEPS * step_factor, "updates": STEPS - 200}
            seed_factor = 1.001 ** (run.seed - (seed_count - 1) / 2)
            columns |= {"eval_return": level(run.labels) * seed_factor - dips}
            curves.append(pd.DataFrame(columns | {"train_return": random_return}))
        episodes = pd.DataFrame(runs)[["run_id"]].merge(
            pd.Series([1, 2, 3], name="episode"), "cross"
        )
        tables = {"runs": pd.DataFrame(runs), "curves": pd.concat(curves)}
        tables["episodes"] = episodes.assign(**{"return": episodes["episode"] % 3})
        write_experiment(results_directory / experiment.name, tables, metadata or {})
    return Results(results_directory)


def test_paper_scale_matches_the_published_protocol():
    runs = list_runs("paper", "raer-2")
    assert len(runs) == 5 * 6 * 10
    assert {run.labels["task"] for run in runs if run.settings.steps == 2_000_000} == {
        *("HalfCheetah", "Humanoid", "Swimmer")
    }
    by_method = {run.labels["method"]: run.settings for run in list_runs("paper", "raer-6") + runs}
    for method, name in {"RAER": "raer", "RAER†": "raer-dagger", "ReMERT": "remert"}.items():
        assert by_method[method].replay == by_method[method].replace(replay=name).replay


@pytest.mark.parametrize("scale", ["quick", "desk", "paper"])
def test_arms_have_one_batch_size_and_buffers_proportional_to_the_steps(scale):
    runs = list_main_runs(scale)
    assert len({run.settings.batch_size for run in runs}) == 1
    walker = {r.labels["method"]: r.settings for r in runs if r.labels["task"] == "Walker2d"}
    tenth, (raer,) = walker["SAC"].steps // 10, walker["RAER"].replay.weights
    assert walker["SEM"].capacity == walker["small FIFO"].capacity == tenth
    assert walker["LFIW"].replay.weights[0].recent == tenth
    assert raer.memory * raer.episode_steps == pytest.approx(tenth / 2, rel=0.05)
    assert walker["matched LFIW"].replay.weights[0].recent == raer.memory * raer.episode_steps


def test_full_size_runs_differ_from_the_paper_scale_only_in_evaluation():
    def get_settings(runs):
        walker_runs = [run for run in runs if run.labels["task"] == "Walker2d"]
        return {
            r.labels["method"]: r.settings.replace(log_every=1, eval_episodes=1)
            for r in walker_runs
        }

    actual = get_settings(list_runs("desk", "raer-full-size"))
    expected = get_settings(list_runs("paper", "raer-2") + list_runs("paper", "raer-6"))
    assert actual == {method: expected[method] for method in ("SAC", "RAER", "matched LFIW")}


def test_full_size_claims_state_the_larger_network_or_are_not_run(tmp_path):
    levels = {"RAER": 150, "matched LFIW": 300}
    options = {"level": lambda run: levels.get(run["method"], 100), "metadata": {"scale": "desk"}}
    question = "Q1. With the paper's agent"
    claims = select_claims(write_fake_results(tmp_path, scale="desk", **options), question)
    assert claims["estimate"].tolist() == pytest.approx([1.5, 0.5])
    assert claims["verdict"].tolist() == ["supported", "contradicted"]
    assert set(claims["note"]) == {"256×256 networks"}
    claims = select_claims(write_fake_results(tmp_path / "quick", **options), question)
    assert claims["verdict"].tolist() == ["not run"] * 2


def test_experiments_reuse_identical_runs():
    assert len({run.id for run in list_runs("quick")}) == 5 * (9 * 2 + 4 + 6)
    assert len({run.id for run in list_runs("desk")}) == 10 * 9 * 3 + 5 * (4 + 6) + 6 * 3


def test_verdicts_follow_the_data_in_either_direction(tmp_path):
    levels = {"SAC": 100, "RAER": 150, "AER": 200, "RAER†": 120, "ReMERT": 120, "matched LFIW": 300}
    results = write_fake_results(
        tmp_path,
        level=lambda run: levels.get(run["method"], 100) * run.get("memory", 50) / 50,
        dip_size=lambda run: {"SAC": 48, "AER": 0}.get(run["method"], 24),
        seed_count=25,
    )
    claims = ANALYSIS.evaluate_claims(results).set_index("claim")
    expected = {
        "Q1. RAER beats SAC": (1.5, "supported"),
        "Q1. RAER beats AER (on-policiness)": (0.75, "contradicted"),
        "Q1. RAER beats LFIW (on-policiness) (LFIW's own buffer)": (1.5, "supported"),
        "Q1. RAER beats LFIW (on-policiness) (RAER's buffer)": (0.5, "contradicted"),
        # Nine of the 24 evaluations fall below an earlier one, and the first is itself a dip.
        "Q2. RAER is more stable (against SAC)": (9 * 48 / 2352 - 9 * 24 / 3576, "supported"),
        "Q2. RAER is more stable (against AER)": (-9 * 24 / 3576, "contradicted"),
        "Q3. RAER is insensitive to M (M=10)": (0.2, "contradicted"),
        "Q3. RAER is insensitive to M (M=40)": (0.8, "inconclusive"),
        "Q4. RAER helps in place of LFIW in ReMERT": (1, "inconclusive"),
        "Q5. Under reward noise of 0.01, RAER† beats SAC": (1.2, "supported"),
        "Q5. Reward noise of 0.01 costs RAER† little": (1, "supported"),
    }
    for claim, (estimate, verdict) in expected.items():
        actual = claims.loc[claim, ["estimate", "verdict"]].tolist()
        assert actual == [pytest.approx(estimate, rel=1e-3), verdict], claim


def test_pooled_ratio_is_the_geometric_mean_of_the_tasks_ratios(tmp_path):
    def get_level(run):
        return {"Walker2d": 800, "Hopper": 50}[run["task"]] if run["method"] == "RAER" else 100

    results = write_fake_results(tmp_path, get_level)
    claims = select_claims(results, "Q1. RAER beats SAC")
    assert claims["setting"].tolist() == ["", "Walker2d", "Hopper"]
    assert claims["estimate"].tolist() == pytest.approx([2, 8, 0.5])
    assert claims["verdict"].tolist() == ["supported", "supported", "contradicted"]
    table = ANALYSIS.figures["raer-ratios"](results).numbers.query("rival == 'SAC'")
    assert table["estimate"].tolist() == pytest.approx([8, 0.5, 2])
    published = [5750 / 4450, 3050 / 2600]
    assert table["published"].tolist() == pytest.approx([*published, np.prod(published) ** 0.5])


@pytest.mark.parametrize(
    ("options", "claim", "verdict", "note"),
    [
        ({"metadata": {"scale": "desk"}}, "Q1. RAER beats SAC", "supported", "64×64 networks"),
        (
            {"metadata": {"scale": "desk", "changes": ["hidden=[8]"]}},
            "Q1. RAER beats SAC",
            "supported",
            "changed protocol: hidden=",
        ),
        ({"step_factor": 200}, "Q1. RAER beats SAC", "inconclusive", "early learning only"),
        ({}, "Q1. RAER beats AER", "inconclusive", "a final return is not positive"),
        ({}, "Q3", "inconclusive", "descriptive: 5 seeds have 20% power"),
    ],
)
def test_note_states_the_network_size_or_why_there_is_no_verdict(
    tmp_path, options, claim, verdict, note
):
    levels = {"RAER": 150, "AER": -5}
    results = write_fake_results(tmp_path, lambda run: levels.get(run["method"], 100), **options)
    actual = select_claims(results, claim).iloc[0]
    assert actual["verdict"] == verdict
    assert actual["note"].startswith(note)


@pytest.mark.parametrize("scale", ["quick", "desk", "paper"])
def test_stated_network_size_is_that_of_the_runs(scale):
    sizes = {"×".join(map(str, run.settings.hidden)) for run in list_main_runs(scale)}
    assert sizes == {import_analysis_module("contrasts").NETWORK_SIZES[scale]}


@pytest.mark.parametrize(("ratio", "above", "below"), [(1.12, 1, np.inf), (0.97, 0.8, 1.2)])
def test_power_equals_the_simulated_rate_of_support(ratio, above, below):
    power = import_analysis_module("power")
    rng, sds, trial_count, support_count = np.random.default_rng(0), power.LOG_RETURN_SD, 1_000, 0
    for _ in range(trial_count):
        first, second = (
            Scores({task: rng.normal(mean, sd, 10) for task, sd in sds.items()})
            for mean in (np.log(ratio), 0)
        )
        _, low, high = np.exp(mean_difference(first, second))
        support_count += above < low and high < below
    expected = power.compute_power(ratio, list(sds), 10, above, below)
    assert support_count / trial_count == pytest.approx(expected, abs=0.04)


def test_baseline_figure_has_the_published_returns_at_the_evaluated_steps(tmp_path):
    results = write_fake_results(tmp_path, lambda run: 100)
    table = ANALYSIS.figures["raer-baseline"](results).numbers
    rows = table.query("task == 'Walker2d' and step == 1_000_000").set_index("method")
    expected = {"SAC": 100, "SimbaV2, published": 4536, "Dopamine, published": 4808}
    assert rows["estimate"].to_dict() == pytest.approx(expected, rel=1e-4)
    assert rows.loc["SimbaV2, published", "ci_high"] == pytest.approx(4536 + 354, abs=1)


def test_verdicts_are_withheld_if_no_arm_beats_random_play(tmp_path):
    results = write_fake_results(
        tmp_path, lambda run: 100 + 50 * (run["method"] == "RAER"), random_return=500, scale="desk"
    )
    assert set(ANALYSIS.evaluate_claims(results)["verdict"]) == {"inconclusive"}


def select_claims(results, question):
    claims = ANALYSIS.evaluate_claims(results)
    return claims[claims["claim"].str.startswith(question)]


def test_drawdown_is_invariant_to_the_scale_of_returns(tmp_path):
    def get_level(run):
        return 1_000 if run["method"] == "RAER" else 4_000

    claims = select_claims(
        write_fake_results(tmp_path, get_level, lambda run: get_level(run) / 4), "Q2"
    )
    assert claims["estimate"].tolist() == pytest.approx([0] * 9, abs=1e-5)


def test_stability_verdict_is_withheld_if_one_arm_does_not_learn(tmp_path):
    results = write_fake_results(
        tmp_path,
        level=lambda run: 20 if run["method"] == "RAER" else 100,
        dip_size=lambda run: 0 if run["method"] == "RAER" else 30,
        random_return=20,
        scale="desk",
    )
    assert set(select_claims(results, "Q1")["verdict"]) == {"contradicted"}
    assert set(select_claims(results, "Q2")["verdict"]) == {"inconclusive"}


@pytest.mark.parametrize(
    ("table", "change", "note"),
    [
        ("curves", lambda t: t.assign(eval_return=t["eval_return"].where(t["updates"] > 0)), ""),
        ("curves", lambda t: t.sort_values("eval_return", ascending=False), ""),
        ("curves", lambda t: t[t["updates"] > 0], "no row was logged in the warm-up"),
    ],
    ids=["warm-up not evaluated", "rows reordered", "warm-up not logged"],
)
def test_verdict_requires_warmup_rows_but_not_their_evaluation_or_order(
    tmp_path, table, change, note
):
    write_fake_results(tmp_path, lambda run: 100 + 50 * (run["method"] == "RAER"), lambda run: 30)
    path = tmp_path / "comparison" / f"{table}.csv"
    change(pd.read_csv(path)).to_csv(path, index=False)
    claim = select_claims(Results(tmp_path), "Q1. RAER beats SAC").iloc[0]
    assert claim["estimate"] == pytest.approx(1.5)
    assert claim["verdict"] == ("inconclusive" if note else "supported")
    assert claim["note"].startswith(note)


def test_figure_tables_have_the_expected_statistics(tmp_path):
    results = write_fake_results(
        tmp_path, lambda run: 100 + 50 * (run["method"] == "RAER"), lambda run: 30
    )

    def query_figure(figure, query):
        return ANALYSIS.figures[figure](results).numbers.query(query)

    final = query_figure("raer-2", "panel == 'final' and method == 'RAER'")
    assert final["estimate"].tolist() == pytest.approx([150, 150])
    # Each run's first stage is 70, 100 and 70, plus a constant.
    stage = query_figure("raer-3", "stage == 1 and method == 'SAC'").iloc[0]
    assert stage["estimate"] == pytest.approx(300**0.5)
    assert query_figure("raer-4", "step == 1 and method == 'RAER'")[
        "estimate"
    ].item() == pytest.approx(1.5)
    assert query_figure("raer-5", "episode > 0 and method == 'M=10'")["estimate"].tolist() == [
        0,
        1,
        0,
    ]
    assert query_figure("raer-7", "panel == 'final'")["method"].nunique() == 7


@pytest.mark.parametrize(("step_factor", "expected"), [(1, []), (250, [5750, 3050])])
def test_published_returns_are_drawn_only_beside_runs_of_a_million_steps(
    tmp_path, step_factor, expected
):
    results = write_fake_results(tmp_path, lambda run: 100, step_factor=step_factor)
    drawing = ANALYSIS.figures["raer-2"](results)
    published = drawing.numbers.query("method == 'RAER'").reindex(columns=["published"])
    assert published["published"].dropna().tolist() == expected
    assert drawing.note.startswith("Early learning") == (not expected)


def test_ratio_and_baseline_figures_of_short_runs_have_no_published_values(tmp_path):
    results = write_fake_results(tmp_path, lambda run: 100, step_factor=1)
    for name in ("raer-ratios", "raer-baseline"):
        table = ANALYSIS.figures[name](results).numbers
        assert table["estimate"].notna().all()
        assert "published" not in table.to_csv()
