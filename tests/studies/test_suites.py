"""The built-in suites, and their shipped baselines."""

import numpy as np
import pytest

import replaykit
from replaykit import Study
from replaykit.agents.sac import SAC
from replaykit.api.rank import check_baselines
from replaykit.envs.make import make_env
from replaykit.ranking.baseline_check import validate_baseline_settings, validate_short_runs
from replaykit.ranking.suite import Suite, SuiteTask, list_suite_names, load_suite
from replaykit.report import Results


@pytest.mark.parametrize("name", list_suite_names())
def test_shipped_baselines_are_comparable_with_this_code(name, tmp_path):
    suite = load_suite(name)
    validate_baseline_settings(suite, Results(suite.results_directory))
    check_baselines(suite, tmp_path, workers=1)
    repeated = Results(tmp_path / "results" / "rank" / f"check-{name}").runs("check")
    assert set(repeated["method"]) == set(suite.baselines)


def test_plot_reports_the_baselines_scores_but_not_those_of_the_check(tmp_path, capsys):
    replaykit.plot("continuous", results=load_suite("continuous").results_directory, out=tmp_path)
    assert capsys.readouterr().out.count("Final score") == 1
    assert [path.name for path in tmp_path.rglob("*.tex")] == ["scores.tex"]


def test_check_of_a_mujoco_suite_tolerates_other_rounding(tmp_path):
    pytest.importorskip("mujoco")
    agent = SAC(hidden=(64, 64), batch_size=64, learning_rate=1e-3, precision="float32")
    tasks = {"HalfCheetah": SuiteTask("HalfCheetah-v5", 1_000, 0, 1)}
    suite = Suite("mujoco", agent, tasks, {"uniform": {}}, range(5))
    study = Study("mujoco", suite.check_experiment)
    captured, eager = (
        replaykit.run(study, out=tmp_path / str(is_eager), eager=is_eager, workers=1, quiet=True)
        for is_eager in (False, True)
    )
    validate_short_runs(suite, captured.results, eager.results)


def test_frozen_lake_bounds_are_the_exact_random_and_optimal_returns():
    task = load_suite("discrete").tasks["FrozenLake"]
    outcomes_by_state = make_env(task.env).unwrapped.P
    for reduce, expected in [(np.mean, task.random_return), (max, task.reference_return)]:
        values = [0.0] * 64
        for _ in range(task.time_limit):
            values = [
                reduce(
                    [
                        sum(
                            p * (reward + values[state] * (not done))
                            for p, state, reward, done in row
                        )
                        for row in outcomes.values()
                    ]
                )
                for outcomes in outcomes_by_state.values()
            ]
        assert round(values[0], 3) == expected
