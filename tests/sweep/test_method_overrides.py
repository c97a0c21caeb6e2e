"""`--set METHOD:KEY=VALUE`."""

import pytest

from replaykit import Experiment, Study, UsageError
from replaykit.agents.dqn import DQN
from replaykit.cli.options import parse_settings

METHODS = {"uniform": {}, "per, c = 4": {"replay": "per", "gamma": 0.9}}
STUDY = Study("s", Experiment(DQN(), METHODS, {"task": {"pole": {"env": "CartPole-v1"}}}, [0]))


def create_settings(*assignments):
    (experiment,) = STUDY.select_experiments("quick", None, parse_settings(list(assignments)))
    return [run.settings for run in experiment.create_runs()]


def test_only_the_named_method_changes_and_its_value_takes_precedence():
    uniform, per = create_settings(
        "per, c = 4:replay.sampler.alpha=1", "uniform:n_step=2", "n_step=5", "uniform:gamma=0.5"
    )
    assert uniform == DQN(n_step=2, gamma=0.5)
    assert (per.replay.sampler.alpha, per.n_step, per.gamma) == (1, 5, 0.9)


def test_label_may_be_an_assignment():
    assert parse_settings(["alpha=0.5:n_step=3"]) == {"alpha=0.5:n_step": 3}


def test_colon_in_a_value_names_no_method():
    assert parse_settings(["env=module:Id-v0", "x={'a': 1}"]) == {
        "env": "module:Id-v0",
        "x": {"a": 1},
    }


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("replay.sampler.alpha=1", "--set 'METHOD:replay.sampler.alpha=VALUE'"),
        ("unifrm:gamma=1", "did you mean uniform"),
        ("uniform:gama=1", "did you mean gamma"),
        ("uniform:env=Acrobot-v1", "task decides it"),
    ],
)
def test_invalid_override_is_refused(assignment, message):
    with pytest.raises(UsageError, match=message):
        create_settings(assignment)
