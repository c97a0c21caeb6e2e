import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from support import run_cli, run_cli_in_process

import replaykit
from replaykit.api.policies import load_policy
from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError, import_optional
from replaykit.report import Results

SHORT_RUN_FLAGS = (
    "--steps",
    300,
    "--set",
    "warmup_steps=50",
    "--set",
    "eval_episodes=2",
    "--workers",
    1,
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reproduce traid", "unknown study or figure 'traid': did you mean triad"),
        ("reproduce triad-9", "did you mean triad-"),
        ("reproduce triad-2 --scale dsek", "did you mean desk"),
        ("reproduce triad-2 --set stpes=5", "unknown setting 'stpes': did you mean steps"),
        ("reproduce triad-2 --set target=q", "method decides it"),
        ("reproduce triad-2 --seeds 4-1", "such as 0-4"),
        ("reproduce triad-2 --seeds 1,1", "distinct"),
        ("reproduce triad-2 --seeds 0-99999999999999999999", "limit of 100,000 seeds"),
        ("reproduce triad-2 --seeds 1-60000,70001-130000", "limit of 100,000 seeds"),
        ("reproduce triad-2 --workers 0", "workers=0"),
        ("reproduce triad-2 --shard 5/2", "write it as I/N"),
        ("reproduce triad-2 --cluster somewhere", "tcp://HOST:PORT"),
        ("reproduce triad-2 --sclae desk", "--scale"),
        ("run absent.py", "there is no file"),
        ("train --env CartPol-v1", "did you mean CartPole-v1"),
        ("train --env Pendulum-v1", "DQN needs discrete actions, but Pendulum-v1's are continuous"),
        ("train --env PongDeterministic-v4", "PongDeterministic-v4: use Pong-v4"),
        ("train --env ALE/Pong-ram-v5", "use ALE/Pong-v5 with env_options.obs_type=ram"),
        ("train --agent dqm", "did you mean dqn"),
        ("train --replay unifrom", "did you mean uniform"),
        ("train --set gamma=1.5", "gamma=1.5: input should be less than or equal to 1"),
        ("train --set gamma=nan", "gamma"),
        ("train --set target=duble", "'double'"),
        ("train --set gamma", "KEY=VALUE"),
        ("train --set env_options.colour=1", "colour"),
        ("train --env FrozenLake-v1 --set env_options.map_name=5x5", "5x5"),
        ("train --steps 500", "ends within warmup_steps=1000"),
        ("train --steps many", "--steps"),
        ("train --steps 100000000000000000000000", "steps=100000000000000000000000: "),
        ("train --set batch_size=1000000000", "batch_size=1000000000: 1,000,000,000 exceeds"),
        ("train --set hidden=(1000000,1000000)", "hidden=(1000000, 1000000): 1,000,000 exceeds"),
        ("train --device tpu", "unknown device"),
        ("status nowhere", "holds no runs"),
        ("plot triad-2 --results nowhere", "has no results for triad-2"),
    ],
)
def test_invalid_input_prints_one_line_before_training(arguments, message, tmp_path):
    (line,) = run_cli_in_process(*arguments.split(), cwd=tmp_path, expect=2).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_help_loads_no_large_library():
    code = "import sys, replaykit.cli.main; print({'numpy', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert "reproduce" in run_cli("--help").stdout


def test_list_reports_run_counts_per_scale():
    counts = replaykit.list_studies(quiet=True).set_index("figure").loc["triad-2"]
    assert (counts["quick"], counts["desk"], counts["paper"]) == (48, 336 * 3, 57_456)


def test_dry_run_prints_cost_and_writes_nothing(tmp_path):
    output = run_cli_in_process(
        "train", "--dry-run", "--seeds", "0-2", *SHORT_RUN_FLAGS, cwd=tmp_path
    )
    assert all(word in output for word in ("3 to do of 3", "steps:   900", "GB a worker", "time:"))
    assert not list(tmp_path.iterdir())


def test_train_writes_results_record_and_policy_that_reproduces_the_score(tmp_path):
    run_cli_in_process(
        "train", "--replay", "per", "--seeds", "0-1", "--out", tmp_path, *SHORT_RUN_FLAGS
    )
    (results_directory,) = tmp_path.glob("results/train/dqn-per-CartPole-v1-*")
    runs, curves = (
        pd.read_csv(results_directory / "runs.csv"),
        pd.read_csv(results_directory / "curves.csv"),
    )
    assert list(runs.columns[:6]) == ["run_id", "method", "task", "seed", "status", "score"]
    assert runs["score"].tolist() == curves.query("step == 300")["eval_return"].tolist()
    assert (curves.groupby("run_id")["replay_weight_ess"].last() < 1).all()
    assert (results_directory / "figures" / "curves.png").exists()
    assert (results_directory / "figures" / "replay.png").exists()
    run_id = runs["run_id"][1]
    record = json.loads((tmp_path / "runs" / "records" / f"{run_id}.json").read_text())
    assert (record["seed"], record["numerics"], record["settings"]["steps"]) == (1, "float32", 300)

    policy = load_policy(run_id, tmp_path)
    episodes = BatchedRNG([(1, 0, 300)], "evaluation episodes").generators[0]
    total = 0
    with policy.make_env() as env:
        for _ in range(2):
            observation, done = env.reset(seed=int(episodes.integers(2**31)))[0], False
            while not done:
                observation, reward, *done_flags, _ = env.step(policy(observation))
                total, done = total + reward, any(done_flags)
    assert total / 2 == runs["score"][1]


@pytest.fixture(scope="module")
def triad(tmp_path_factory):
    """The triad study on a subset of its quick scale."""
    out = tmp_path_factory.mktemp("triad")
    subset_flags = ("--set", "steps=500", "--set", "warmup_steps=100", "--set", "size=small")
    return out, run_cli_in_process(
        "reproduce", "triad", "--workers", 1, "--out", out, *subset_flags
    )


def test_reproduce_writes_figures_figure_data_and_verdicts(triad):
    out, output = triad
    (results_directory,) = out.glob("results/triad/quick-*")
    assert results_directory.name in output
    claims = pd.read_csv(results_directory / "claims.csv")
    assert ",".join(claims.columns[:7]) == "claim,paper,estimate,ci_low,ci_high,n_runs,verdict"
    assert claims["verdict"][[0, 6]].tolist() == ["inconclusive", "not run"]
    assert "inconclusive" in output
    runs = Results(results_directory).runs()
    assert (len(runs), runs["task"].nunique()) == (12, 3)
    assert (results_directory / "figures" / "replay.png").exists()
    figure_data = pd.read_csv(results_directory / "figures" / "triad-2.csv").query(
        "panel == 'peak'"
    )
    assert sorted(figure_data["estimate"]) == pytest.approx(sorted(runs["max_abs_q"]), rel=1e-5)


def test_plot_reproduces_output_from_csvs_without_torch(triad, tmp_path):
    shutil.copytree(
        triad[0] / "results", tmp_path / "copy", ignore=shutil.ignore_patterns("figures")
    )
    (scale,) = [path.name for path in (tmp_path / "copy/triad").iterdir()]
    code = (
        "import sys, replaykit;"
        f"replaykit.plot('triad-3', scale={scale!r}, results='copy', out='again');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    for name in ("claims.csv", "figures/triad-3.csv", "figures/triad-3.png"):
        first, second = (
            out / "results/triad" / scale / name for out in (triad[0], tmp_path / "again")
        )
        assert first.read_bytes() == second.read_bytes()


def test_mujoco_command_prints_nothing_at_exit(tmp_path):
    pytest.importorskip("mujoco")
    arguments = ["train", "--agent", "sac", "--env", "Hopper-v5", "--steps", "20"]
    (line,) = run_cli(*arguments, cwd=tmp_path, expect=2).stderr.splitlines()
    assert "warmup_steps" in line


def test_missing_extra_reports_install_command():
    with pytest.raises(UsageError, match=r"is not installed: run \S+ -m pip") as error:
        import_optional("absent_module", "control")
    dependencies, package = str(error.value).split(" && ")
    assert {"dm-env", "dm-tree", "lxml"} <= set(dependencies.split())
    assert package.endswith("pip install --no-deps dm_control")
