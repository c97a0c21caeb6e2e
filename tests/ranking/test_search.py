import pytest

from replaykit import Experiment, Range, UsageError
from replaykit.agents.dqn import DQN
from replaykit.cli.options import parse_settings
from replaykit.ranking.search import collect_spaces, plan_search

EXPERIMENT = Experiment(
    DQN(),
    {"uniform": {}, "per": {"replay": "per"}},
    {"n_step": [1, 3]},
    where=lambda labels: labels["method"] == "uniform" or labels["n_step"] == 3,
    independent=True,
)


def plan(*flags, budget=40, trials=4):
    space = collect_spaces({}, parse_settings(list(flags)), ["per"])["per"]
    return plan_search(EXPERIMENT, "per", space, budget, trials)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("replay.sampler.alpha=0..1", [0, 0.33, 0.67, 1]),
        ("per:replay.sampler.alpha=0.3,0.6", [0.3, 0.6]),
        ("learning_rate=1e-5..1e-2:log", [1e-5, 1e-4, 1e-3, 1e-2]),
        ("batch_size=10 .. 20", [10, 13, 17, 20]),
        ("batch_size=1..2", [1, 2]),
        ("target=q, double", ["q", "double"]),
        ("hidden=[(8,), (8, 8)]", [(8,), (8, 8)]),
        ("hidden=32..256:log", [32, 64, 128, 256]),
    ],
)
def test_trials_of_one_setting(flag, expected):
    assert [value for trial in plan(flag).trials.values() for value in trial.values()] == expected


def test_hypercube_has_one_trial_in_each_quarter_of_each_range():
    trials = plan("gamma=0..1", "epsilon=0..1").trials.values()
    for name in ("gamma", "epsilon"):
        assert sorted(int(4 * trial[name]) for trial in trials) == [0, 1, 2, 3]


@pytest.mark.parametrize("flag", ["gamma=0.5,0.9", "gamma=0..1"])
def test_budget_is_the_same_for_any_number_of_trials(flag):
    search = plan(flag)
    runs = list(search.experiment.create_runs())
    assert len(runs) == 40 and min(run.seed for run in runs) == 1_000
    for run in runs:
        assert run.settings.gamma == search.trials[run.labels["method"]]["gamma"]
        assert (run.settings.replay.sampler.alpha, run.settings.n_step) == (0.6, 3)
        assert run.settings.stream == 0


@pytest.mark.parametrize(
    ("flag", "options", "message"),
    [
        ("batch_size=1,2,3,4,5", {}, "has 5 values, but trials=4"),
        ("gamma=0.5", {}, "at least two values"),
        ("gamma=1..0", {}, "low < high"),
        ("gamma=0..1:log", {}, "0 < low"),
        ("gamma=0..2", {}, "gamma=1.33"),
        ("gama=0..1", {}, "did you mean gamma"),
        ("replay.sampler.alfa=0..1", {}, "did you mean alpha"),
        ("n_step=1,2", {}, "axis of the study"),
        ("gamma=0..1", {"budget": 7}, "must be from 8"),
        ("gamma=0..1", {"trials": 10**9}, "from 2 to 1,000"),
    ],
)
def test_invalid_search_is_refused(flag, options, message):
    with pytest.raises(UsageError, match=message):
        plan(flag, **options)


def test_flag_adds_to_a_files_search():
    spaces = collect_spaces({"a": {"x": Range(0, 1)}}, {"a:y": (1, 2), "b:x": "1..2"}, ["a", "b"])
    assert spaces == {"a": {"x": Range(0, 1), "y": [1, 2]}, "b": {"x": Range(1, 2)}}
