"""`rank` and `tune` on a tiny suite, whose baselines the fixture trains."""

import json
import re
import shlex
import shutil

import pandas as pd
import pytest
from support import run_cli_in_process

from replaykit.core.tables import read_csv, write_csv
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.pool import LocalPool

SUITE = """
from replaykit.agents.dqn import DQN
from replaykit.ranking.suite import Suite, SuiteTask

AGENT = DQN(steps=300, warmup_steps=100, capacity=150, log_every=50, eval_episodes=1, hidden=(8,))
TASKS = {"pole": SuiteTask("CartPole-v1", 30, 10, 30)}
SUITE = Suite("tiny", AGENT, TASKS, {"uniform": {}, "per": {"replay": "per"}}, range(5))
"""
METHODS = """
from replaykit import Range
from replaykit.replay import ReplayMethod, Sampler

class Recent(Sampler):
    window: int = 20

    def sample(self, replay, batch_size):
        return replay.newest(replay.rng.integers(min(self.window, replay.size), size=batch_size))

METHODS = {"<mine>": ReplayMethod(sampler=Recent()), "PER": "per"}
SEARCH = {"<mine>": {"replay.sampler.window": Range(1, 100, log=True)}}
"""
STUDY = """
from replaykit import Experiment, Study
from replaykit.agents.dqn import DQN

AGENT = DQN(steps=60, warmup_steps=20, eval_episodes=0, log_every=60)
METHODS = {"a": {}, "b": {"replay": "per"}}
# The score is the number of updates, so the best updates_per_step is known.
STUDY = Study("s", Experiment(AGENT, METHODS, seeds=[0], final_score=lambda c: c["updates"].max()))
"""


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """All commands share one worker, as starting one costs more than these runs."""
    directory, pool = tmp_path_factory.mktemp("suite"), LocalPool(1)
    for name, text in {"tiny.py": SUITE, "mine.py": METHODS, "study.py": STUDY}.items():
        (directory / name).write_text(text)
    with pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "close", lambda: None)
        patch.setattr(ExecutionConfig, "create_executor", lambda *_: pool)
        run_cli_in_process("run", "tiny.py", cwd=directory)
        shutil.rmtree(directory / "runs")  # As for a user of the shipped results.
        yield directory


@pytest.fixture
def directory(trained_directory, tmp_path):
    return shutil.copytree(trained_directory, tmp_path / "copy")


def rank(directory, *arguments, expect=0):
    return run_cli_in_process("rank", *arguments, "--suite=tiny.py", cwd=directory, expect=expect)


def test_rank_trains_only_the_new_method_and_reports_it_among_the_baselines(directory):
    output = rank(directory, "mine.py")
    assert "Training 5 of 5 runs" in output and "PER is per" in output
    report = directory / "rankings" / "tiny-mine"
    table = read_csv(report / "leaderboard.csv").query("score == 'final'").set_index("method")
    assert table["is_baseline"].to_dict() == {"<mine>": False, "per": True, "uniform": True}

    def compute_final_score(path, method):
        runs = read_csv(directory / path / "runs.csv").query("method == @method")
        curves = read_csv(directory / path / "curves.csv").merge(runs[["run_id"]])
        return (curves.query("step > 100")["eval_return"].mean() - 10) / 20

    mine = compute_final_score("results/rank/tiny-mine", "<mine>")
    uniform = compute_final_score("results/tiny/desk", "uniform")
    assert table.loc["<mine>", "estimate"] == pytest.approx(mine)
    assert table.loc["<mine>", "vs_uniform"] == pytest.approx(mine - uniform)
    assert set(read_csv(report / "aggregates.csv")["method"]) == set(table.index)
    assert list(read_csv(report / "costs.csv")["method"]) == ["uniform", "<mine>"]
    page = (report / "report.html").read_text("utf-8")
    assert "<mine>" not in page and "&lt;mine&gt;" in page and 'alt="replay"' in page
    assert "<pre>&lt;mine&gt;\n  Area under the curve: rank " in page


def test_tune_hands_its_winners_to_rank_on_other_seeds(directory):
    arguments = "mine.py --suite tiny.py --budget 6 --trials 3 --search per:gamma=0.5,0.9"
    output = run_cli_in_process("tune", *arguments.split(), cwd=directory)
    trials = read_csv(directory / "results/tune/tiny-mine/trials.csv")
    assert trials.groupby("method")["n_seeds"].sum().to_dict() == {"<mine>": 6, "per": 6}
    best = trials.groupby("method")["estimate"].max()
    assert trials.query("is_winner").set_index("method")["estimate"].to_dict() == best.to_dict()
    assert "Training" not in run_cli_in_process("tune", *arguments.split(), cwd=directory)

    command = shlex.split(re.search(r"fresh seeds: replaykit (.*)", output)[1])
    output = run_cli_in_process(*command, cwd=directory)
    assert "Training 10 of 10 runs" in output and "the best of 3 trials of 2 seeds" in output
    (path,) = directory.glob("rankings/tiny-mine-tuned-*/leaderboard.csv")
    is_baseline = read_csv(path).set_index("method")["is_baseline"].to_dict()
    assert is_baseline == {
        "<mine> (tuned)": False,
        "per (tuned)": True,
        "per": True,
        "uniform": True,
    }


def test_tune_in_a_study_selects_the_highest_final_score_and_run_applies_it(directory):
    arguments = ["tune", "study.py", "--budget", "6", "--search", "b:updates_per_step=0.25,0.5,0.1"]
    run_cli_in_process(*arguments, cwd=directory)
    arguments = ["run", "study.py", "--tuned", "results/tune/s-quick/tuned.json"]
    assert "tuned on seed 1001" in run_cli_in_process(
        *arguments, "--seeds=1001", cwd=directory, expect=2
    )
    run_cli_in_process(*arguments, cwd=directory)
    (path,) = directory.glob("results/s/quick-*/runs.csv")
    assert read_csv(path).set_index("method")["final_score"].to_dict() == {"a": 40, "b": 20}


@pytest.mark.parametrize(("seed_count", "status"), [(1, 0), (2, 2)])
def test_baselines_are_refused_if_most_short_runs_of_an_arm_moved(directory, seed_count, status):
    check = directory / "results/tiny/desk/check"
    runs, curves = read_csv(check / "runs.csv"), read_csv(check / "curves.csv")
    moved_ids = runs.query("method == 'per' and seed < @seed_count")["run_id"]
    factors = pd.Series(1.0001, curves.index).mask(curves["run_id"].isin(moved_ids), 1.01)
    write_csv(curves.assign(max_abs_q=curves["max_abs_q"] * factors), check / "curves.csv")
    output = rank(directory, "cer", "--workers=1", expect=status)
    assert ("short runs of per on pole have moved" in output) == bool(status)
    assert (directory / "results/rank/tiny-cer").exists() != bool(status)


def test_baselines_of_several_code_versions_are_refused(directory):
    runs = read_csv(path := directory / "results/tiny/desk/runs.csv")
    write_csv(runs.assign(code_version=runs["code_version"].mask(runs["seed"] == 0, "c0")), path)
    assert "several code versions" in rank(directory, "cer", expect=2)


def test_class_with_the_name_of_a_baselines_is_not_taken_for_it(directory):
    (directory / "edited.py").write_text(
        "from replaykit import replay\n"
        "class Proportional(replay.Proportional): ...\n"
        "METHODS = {'mine': {'replay': 'per', 'replay.sampler': Proportional(alpha=0.6)}}"
    )
    assert "different classes called Proportional" in rank(directory, "edited.py", expect=2)


def test_baselines_are_refused_if_a_setting_or_a_default_changed(directory):
    path = directory / "results/tiny/desk/experiment.json"
    metadata = json.loads(path.read_text())
    metadata["defaults"]["DQN"]["target_period"] = 7
    path.write_text(json.dumps(metadata))
    assert "DQN.target_period is 250, and was 7" in rank(directory, "cer", expect=2)
    (directory / "tiny.py").write_text(SUITE.replace("capacity=150", "capacity=151"))
    assert "no stored run has the settings" in rank(directory, "cer", expect=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mine.py --set <mine>:steps=9", "part of the suite's protocol"),
        ("mine.py --set gamma=0.5", "must name its method"),
        ("mine.py --set mine:gamma=0.5", "did you mean <mine>"),
        ("mine.py --seeds 3-9", "paired by seed"),
        ("mine.py --tuned mine.py", "is not a valid tuned.json"),
        ("tiny.py", "must define METHODS"),
        ("her", "goal"),
        ("pre", "unknown replay method"),
    ],
)
def test_invalid_input_is_refused_before_training(directory, arguments, message):
    assert message in rank(directory, *arguments.split(), expect=2)
    assert not (directory / "runs" / "records").exists()
