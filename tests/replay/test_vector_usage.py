"""Loops over vector environments that differ from the documented one are correct or refused."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList
from vector_cases import CountingEnv, assert_same_batches, gather_all, iter_steps, make_vector_env

from replaykit.errors import UsageError
from replaykit.replay import Field, ReplayBuffer


def fill_buffer(envs, convert=lambda *step: step, **options):
    buffer = ReplayBuffer.from_env(envs, 1000, **options)
    for step in iter_steps(envs, 40):
        buffer.add(*convert(*step))
    return buffer


def assert_holds_same_step_transitions(buffer):
    expected = fill_buffer(make_vector_env(AutoresetMode.SAME_STEP))
    assert_same_batches(gather_all(buffer), gather_all(expected))


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_overwritten_observation_array_is_refused(mode):
    envs = make_vector_env(mode, (0.02, 0.02))
    envs.copy = False
    with pytest.raises(UsageError, match="copy each observation"):
        fill_buffer(envs)


def test_observation_that_hides_reset_steps_is_refused():
    """As when a loop normalizes each observation twice, with statistics that change in between."""
    envs = make_vector_env(AutoresetMode.NEXT_STEP)
    with pytest.raises(UsageError, match="previous next_observation unchanged"):
        fill_buffer(envs, lambda observation, *rest: (2 * observation, *rest))


def test_only_one_step_transitions_may_come_in_any_order():
    one_step, two_step = (
        ReplayBuffer(99, Field(), num_envs=2, autoreset_mode="disabled", n_step=n) for n in (1, 2)
    )
    steps = [([t, -t], [0, 0], [1, 1], [t + 0.5, t]) for t in range(1, 9)]
    for step in steps:
        one_step.add(*step)
    assert gather_all(one_step).next_observation[::2].tolist() == [t + 0.5 for t in range(1, 9)]
    for step in steps[:4]:
        two_step.add(*step)
    with pytest.raises(UsageError, match="repeatedly differs"):
        two_step.add(*steps[4])


def test_a_different_environment_may_reset_at_every_step():
    buffer, observation = ReplayBuffer(99, Field(), num_envs=3, n_step=2), np.zeros(3)
    for t in range(12):
        observation[t % 3] = 0
        buffer.add(observation, [0] * 3, [1] * 3, observation + 1, [False] * 3, [False] * 3)
        observation += 1
    assert set(gather_all(buffer).next_observation) == {1, 2, 3}


def test_info_as_a_list_gives_final_observations():
    envs = DictInfoToList(make_vector_env(AutoresetMode.SAME_STEP))
    assert_holds_same_step_transitions(fill_buffer(envs))


def test_torch_tensors_are_stored():
    def convert(*step):
        rows = step[-1].get("final_obs", ())
        info = {"final_obs": [row if row is None else torch.tensor(row) for row in rows]}
        return *map(torch.tensor, step[:-1]), info

    assert_holds_same_step_transitions(
        fill_buffer(make_vector_env(AutoresetMode.SAME_STEP), convert)
    )


def test_disabled_mode_keeps_the_callers_final_observation():
    buffer = ReplayBuffer(10, Field(), num_envs=1, autoreset_mode="disabled")
    buffer.add([0.25], [0], [1], [0.5], [False], [True], {"final_obs": [128]})
    assert buffer.sample(1).next_observation.tolist() == [0.5]


@pytest.mark.parametrize("prefix", ["", "single_"])
def test_undeclared_autoreset_mode_must_be_given(prefix):
    names = "observation_space", "action_space"
    spaces = {prefix + name: getattr(CountingEnv, name) for name in names}
    envs = SimpleNamespace(num_envs=2, reset=None, **spaces)
    with pytest.raises(UsageError, match="declares no autoreset mode"):
        ReplayBuffer.from_env(envs, 10)
    assert ReplayBuffer.from_env(envs, 10, autoreset_mode="disabled").num_envs == 2
