import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from replaykit.envs.make import get_spaces, make_env
from replaykit.envs.migrations import upgrade_version_1_settings
from replaykit.errors import UsageError

ENV_ID = "Configurable-v0"


class ConfigurableEnv(gym.Env):
    """Its observation counts up from 0 in C order."""

    def __init__(self, shape=(1,), action_space=None, metadata=None):
        self.observation_space = Box(0, 1e6, shape)
        self.action_space = action_space or gym.spaces.Discrete(2)
        self.metadata = metadata or {}

    def reset(self, *, seed=None, options=None):
        return make_image(self.observation_space.shape), {}


def make_image(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.fixture(autouse=True)
def registered_env(monkeypatch):
    monkeypatch.setitem(gym.registry, ENV_ID, EnvSpec(ENV_ID, ConfigurableEnv))


def assert_channel_axis(axis, **options):
    env, image = make_env(ENV_ID, options), make_image(options["shape"])
    expected = np.moveaxis(image, axis, 0)
    np.testing.assert_array_equal(env.reset()[0], expected)
    assert env.observation_space.shape == expected.shape


def upgrade_options(**options):
    return upgrade_version_1_settings({"env_options": options})["env_options"]


@pytest.mark.parametrize(
    "shape", [(84, 84, 1), (210, 160, 3), (10, 10, 7), (6, 7, 2), (72, 96, 12)]
)
def test_unambiguous_channel_axis_is_inferred(shape):
    assert_channel_axis(2, shape=shape)
    assert_channel_axis(0, shape=shape[::-1])


@pytest.mark.parametrize(
    "shape", [(10, 10, 10), (5, 5, 8), (8, 5, 5), (6, 9, 7), (4, 84, 3), (4, 5, 26)]
)
def test_ambiguous_channel_axis_must_be_given(shape):
    with pytest.raises(UsageError, match=r"env_options\.channel_axis=last"):
        make_env(ENV_ID, {"shape": shape})
    assert_channel_axis(0, shape=shape, channel_axis="first")
    assert_channel_axis(2, shape=shape, channel_axis="last")
    assert_channel_axis(2, shape=shape, metadata={"channel_axis": "last"})


def test_invalid_channel_axis_is_rejected():
    with pytest.raises(UsageError, match="unknown channel_axis '0': choose from first, last"):
        make_env(ENV_ID, {"shape": (3, 8, 8), "channel_axis": 0})


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Box(0, 5, (1,), np.int64), "integer actions"),
        (Box(100, 200, (1,), np.uint8), "integer actions"),
        (Box(0, np.inf, (1,)), "unbounded"),
        (Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)), "unbounded"),
        (Box(-1e10, 1, (1,), np.float64), "unbounded"),
    ],
)
def test_integer_and_unbounded_action_boxes_are_rejected(space, message):
    with pytest.raises(UsageError, match=message):
        make_env(ENV_ID, {"action_space": space})


def test_version_1_settings_rebuild_the_original_spaces():
    assert_channel_axis(0, **upgrade_options(shape=(5, 5, 8)))
    assert_channel_axis(2, **upgrade_options(shape=(8, 5, 5)))
    env = make_env(ENV_ID, upgrade_options(action_space=Box(0, 5, (2,), np.int64)))
    assert get_spaces(env).action.shape == (2,)
    assert make_env("Pong-v4", upgrade_options()).observation_space.shape == (3, 210, 160)
    assert make_env("ALE/Pong-v5", upgrade_options()).observation_space.shape == (4, 84, 84)


def test_structured_observations_are_flattened():
    assert get_spaces(make_env("Blackjack-v1")).observation.shape == (32 + 11 + 2,)
