"""Published logs through the command line, against values worked out without replaykit."""

import numpy as np
import pytest
from pytest import approx


@pytest.fixture
def logs(reference):
    return reference / "logs"


def get_estimates(tables, method, column="estimate"):
    """IQM, median, mean and optimality gap."""
    table = tables["aggregates"]
    return table.loc[table["method"] == method, column].tolist()


def get_intervals(tables, method):
    return np.transpose([get_estimates(tables, method, end) for end in ("ci_low", "ci_high")])


def get_improvement(tables, method, other):
    return tables["improvement"].set_index(["method", "versus"]).loc[(method, other), "estimate"]


def get_run_values(tables, column="score", **labels):
    table = tables["scores"]
    for name, label in labels.items():
        table = table[table[name] == label]
    return table[column].tolist()


def test_diamond(command, logs):
    tables = command(logs / "diamond", "--normalize", "atari", "--reps", 50_000)
    assert get_estimates(tables, "DIAMOND") == approx([0.6408, 0.3734, 1.4590, 0.4802], abs=5e-5)
    expected = np.array([[0.578, 0.708], [0.309, 0.490], [1.356, 1.567]])
    assert get_intervals(tables, "DIAMOND")[:3] == approx(expected, abs=0.01)
    assert (tables["scores"].groupby("task")["normalised"].mean() > 1).sum() == 11
    fractions = tables["profile"].set_index("threshold")["estimate"]
    assert (130 * fractions.loc[[0, 0.5, 1]]).tolist() == approx([126, 60, 55])
    assert [file.endswith("LICENSE") for file in tables["skipped"]["file"]] == [True]


def test_unequal_run_counts(command, logs):
    paths = logs / "atari100k-100runs", logs / "diamond"
    tables = command(*paths, "--normalize", "atari", "--reps", 2_000)
    spr, der = "atari_100k_SPR", "atari_100k_DER"
    assert get_estimates(tables, spr) == approx([0.3366, 0.3956, 0.6158, 0.5773], abs=5e-5)
    assert get_estimates(tables, der) == approx([0.1832, 0.1894, 0.3503, 0.6975], abs=5e-5)
    assert get_intervals(tables, spr)[0] == approx([0.326, 0.348], abs=0.002)
    assert get_improvement(tables, spr, der) == approx(0.685840, abs=5e-7)
    assert get_improvement(tables, "DIAMOND", spr) == approx(0.707231, abs=5e-7)


def test_numpy_curves(command, logs):
    tables = command(logs / "primacy-bias/spr", "--pattern", "{method}_{task}.npy", "--reps", 2_000)
    assert set(tables["per_task"]["n_runs"]) == {32, 49}
    assert get_estimates(tables, "SPR+resets")[:3] == approx([0.4779, 0.5140, 0.9112], abs=5e-5)
    published = np.array([[0.46, 0.51], [0.42, 0.57], [0.84, 1.00]])
    assert get_intervals(tables, "SPR+resets")[:3] == approx(published, abs=0.015)
    assert get_estimates(tables, "SPR")[:3] == approx([0.3816, 0.4569, 0.5827], abs=5e-5)
    assert get_improvement(tables, "SPR+resets", "SPR") == approx(0.594817, abs=5e-7)


def test_headerless_text(command, logs):
    source = logs / "primacy-bias/sac", "--pattern", "{method}/{task}/{seed}.txt"
    tables = command(*source, "--final", "at:1M", "--reps", 10_000)
    assert get_estimates(tables, "sac")[:3] == approx([500.988, 504.785, 484.404], abs=5e-4)
    assert get_intervals(tables, "sac")[0] == approx([473, 527], abs=3)
    assert get_estimates(command(*source), "sac")[0] == approx(577.594, abs=5e-4)


def test_gzipped_runs(command, logs):
    tables = command(logs / "dreamerv3", "--normalize", "atari")
    points, ends = get_run_values(tables, "points"), get_run_values(tables, "last_step")
    assert (len(points), sum(points), min(points), max(points)) == (130, 15_293, 30, 364)
    assert (min(ends), max(ends)) == (326_392, 399_988)
    assert tables["per_task"]["mean"][:3].tolist() == approx([1278.0, 120.2, 740.6])
    assert get_estimates(tables, "dreamerv3")[::2] == approx([0.5406, 1.2823], abs=5e-5)

    tables = command(logs / "dreamerv3", "--final", "window:390000:400000")
    assert tables["per_task"]["mean"][:3].tolist() == approx([1117.667, 97.45, 683.467], abs=5e-4)
    assert np.isnan(get_run_values(tables)).sum() == 8
    assert np.isnan(get_run_values(tables, task="atari_up_n_down")).sum() == 4
    assert tables["notes"]["note"].str.contains("no final score").sum() == 8


def test_crafter(command, logs):
    tables = command(logs / "crafter")
    assert tables["per_task"].iloc[0, 2:5].tolist() == approx([50.5273, 7.5889, 5], abs=5e-5)
    assert np.std(get_run_values(tables)) == approx(6.7877, abs=5e-5)


@pytest.mark.parametrize(
    ("directory", "flags", "expected"),
    [
        ("a2c", "--metric r --final last:100", [500.0, 1549, 498_512]),
        ("dqn", "--metric r --final last:100", [158.39, 500, 50_111]),
        ("her", "--metric r --final last:100", [-1.56, 400]),
        ("her", "--metric is_success --final last:100", [1.0]),
        ("dqn", "--metric results", [171.1]),
        ("dqn", "--metric results --final best", [500.0]),
        ("her", "--metric results", [-1.4]),
        ("ars", "", [-119.8]),
    ],
)
def test_stable_baselines_zoo(command, logs, directory, flags, expected):
    tables = command(
        logs / "sb3-zoo" / directory, "--pattern", "{method}/{task}_{seed}", *flags.split()
    )
    assert len(tables["scores"]) == 1
    row = tables["scores"].loc[0, ["score", "points", "last_step"]].tolist()
    assert row[: len(expected)] == approx(expected)


def test_monitor_beside_evaluations_is_ambiguous(command, logs):
    assert "choose with --metric" in command(logs / "sb3-zoo/dqn")


def test_stable_baselines_progress(command, logs):
    row = command(logs / "sb3-progress")["scores"].iloc[0]
    assert (row["metric"], row["step"]) == ("rollout/ep_rew_mean", "time/total_timesteps")
    assert [row["score"], row["points"], row["last_step"]] == approx([-12.21, 25, 51_200], abs=5e-3)


def test_tensorboard(command, logs):
    pytest.importorskip("tensorboard")
    source = logs / "tensorboard-rainbow", "--pattern", "{method}_env_{task}_number_*_seed_{seed}"
    rainbow, without = "Rainbow_DQN", "DQN_Double_Dueling_Noisy_N_steps"
    tables = command(*source, "--final", "last:10")
    assert tables["scores"][["points", "first_step", "last_step"]].to_numpy().tolist() == (
        [[401, 0, 400_000]] * 6
    )
    assert get_run_values(tables, method=rainbow) == approx([274.296, 267.270, 262.928], abs=5e-4)
    assert get_run_values(tables, method=without) == approx([210.776, 215.739, 167.136], abs=5e-4)
    assert get_improvement(tables, rainbow, without) == 1
    tables = command(*source)
    assert get_run_values(tables, method=rainbow) == approx([274.041, 292.368, 121.151], abs=5e-4)
    assert get_run_values(tables, method=without) == approx([171.910, 229.103, 217.332], abs=5e-4)
    assert get_improvement(tables, rainbow, without) == approx(2 / 3)


def test_spinning_up(command, logs):
    source = logs / "spinup-her", "--pattern", "*_random_{method}_{task:[^_]+}_s{seed}"
    assert "EpRet, TestEpRet, TestSuccess" in command(*source)
    tables = command(*source, "--metric", "TestSuccess", "--final", "last:10")
    assert get_run_values(tables, method="SAC") == approx([0.07, 0.99, 0.99])
    assert get_run_values(tables, method="SAC_AUTO") == approx([1.00, 0.05, 0.93])
    assert tables["scores"][["points", "first_step", "last_step"]].to_numpy().tolist() == (
        [[500, 2_500, 1_250_000]] * 6
    )


def test_wandb_history(command, logs):
    source = logs / "wandb-history", "--metric", "eval/reward/episode_reward_mean"
    row = command(*source)["scores"].iloc[0]
    assert (row["points"], row["last_step"]) == (26, 34_560_000)
    assert row["score"] == approx(0.0111296, abs=5e-8)
    assert get_run_values(command(*source, "--step", "_step"), "last_step") == [249]


def test_dopamine(command, logs):
    tables = command(logs / "dopamine", "--final", "at:198")
    assert get_run_values(tables, "points", task="pong") == [199] * 30
    means = tables["per_task"].set_index("method")["mean"]
    assert means[["DQN", "C51", "IQN", "Rainbow"]].tolist() == approx(
        [16.6097, 19.3416, 20.1265, 20.1795], abs=5e-5
    )


def test_tdmpc2(command, logs):
    tables = command(logs / "tdmpc2", "--pattern", "{method}/{task}.csv", "--final", "at:1000000")
    means = tables["per_task"].pivot(index="task", columns="method", values="mean")
    means = means[["tdmpc2", "sac", "dreamerv3"]]
    assert means.loc["cheetah-run"].tolist() == approx([844.367, 730.100, 638.233], abs=5e-4)
    assert means.loc["mw-assembly"].tolist() == approx([0.667, 0.333, 0], abs=5e-4)
    assert sorted(get_run_values(tables, "points", method="dreamerv3", task="cheetah-run")) == [
        37,
        38,
        40,
    ]
