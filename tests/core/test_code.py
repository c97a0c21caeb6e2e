from functools import partial

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformObservation

from replaykit.core.code import Code, to_code
from replaykit.errors import UsageError

LIMIT = 7


def create_wrapper(limit):
    def wrap(env):
        return TimeLimit(env, limit)

    return wrap


def test_text_has_names_arguments_source_and_variables():
    assert Code(TimeLimit).text == "gym.wrappers.TimeLimit"
    limited = partial(TimeLimit, max_episode_steps=5)
    assert Code(limited).text == "gym.wrappers.TimeLimit(max_episode_steps=5)"
    assert Code(create_wrapper(3)).text == "<wrap with limit=3>"
    code = Code(lambda env: TimeLimit(env, LIMIT))
    assert code.text == "<lambda env: TimeLimit(env, LIMIT) with LIMIT=7>"
    assert code.dependencies == [TimeLimit]


def test_lambdas_on_one_line_are_distinguished():
    functions = [
        lambda x: x + 1,
        lambda x: x + 2,
        lambda x: lambda y: 3,
        (lambda x: lambda y: 4)(0),
    ]
    expected = ["lambda x: x + 1", "lambda x: x + 2", "lambda x: lambda y: 3", "lambda y: 4"]
    assert [Code(function).text for function in functions] == expected


def test_loop_variable_keeps_the_value_in_the_text():
    codes = [Code(lambda: k) for k in (1, 2)]  # noqa: B023
    assert [code.text for code in codes] == ["<lambda: k with k=1>", "<lambda: k with k=2>"]
    assert [code() for code in cloudpickle.loads(cloudpickle.dumps(codes))] == [1, 2]


def test_every_element_of_an_array_or_space_counts():
    def describe(middle_bound):
        high = np.ones(5000, np.float32)
        high[2500] = middle_bound
        space = gym.spaces.Box(-high, high)
        return Code(partial(TransformObservation, func=np.tanh, observation_space=space)).text

    assert describe(2) == describe(2) != describe(3)


def test_value_without_a_description_is_rejected():
    rng = np.random.default_rng(0)
    with pytest.raises(UsageError, match="holds a Generator"):
        Code(lambda: rng.random())
    with pytest.raises(UsageError, match="cannot be read"):
        Code(eval("lambda: 1"))


def test_text_names_only_subclasses_of_the_base():
    code = to_code("gym.wrappers.TimeLimit( max_episode_steps = 12 )", gym.Wrapper)
    assert code(gym.make("CartPole-v1")).spec.max_episode_steps == 12
    for text in ("dict()", "gym.wrappers.TimeLimit(max_episode_steps=len('a'))", "lambda e: (e)"):
        with pytest.raises(UsageError, match="is not defined in this process"):
            to_code(text, gym.Wrapper)
