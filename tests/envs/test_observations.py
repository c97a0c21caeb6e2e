import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, Text
from support import (
    assert_resumes_exactly,
    assert_same_result,
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit import UsageError
from replaykit.agents import get_agent
from replaykit.api.policies import TrainedPolicy
from replaykit.core.execution_mode import use_eager_mode
from replaykit.envs.make import get_spaces, make_env
from replaykit.envs.migrations import upgrade_version_1_settings
from replaykit.replay import ReplayBuffer

ENV_ID = "ImageGoal-v0"
IMAGE = Box(0, 255, (5, 5, 3), np.uint8)  # Its 75 bytes need padding before a float field.
SHORT_RUN = {"steps": 100, "warmup_steps": 60, "hidden": [8], "batch_size": 8, "eval_episodes": 2}


class ImageGoalEnv(gym.Env):
    """Four steps of random images, of which the goals are two."""

    observation_space = Dict(
        achieved_goal=IMAGE,
        desired_goal=IMAGE,
        sensors=Dict(mode=Discrete(3), state=Box(-1, 1, (2,), np.float64)),
    )

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.goal = 0, self.sample_image()
        return self.observe(), {}

    def step(self, action):
        self.step_count += 1
        return self.observe(), -1.0, False, self.step_count == 4, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal.shape[-3:] == IMAGE.shape
        return (achieved_goal == desired_goal).all(axis=(-3, -2, -1)) - 1.0

    def sample_image(self):
        return self.np_random.integers(256, size=IMAGE.shape, dtype=np.uint8)

    def observe(self):
        sensors = {"mode": self.step_count % 3, "state": self.np_random.uniform(-1, 1, 2)}
        return {"sensors": sensors, "desired_goal": self.goal, "achieved_goal": self.sample_image()}


@pytest.fixture(autouse=True)
def registered_env(monkeypatch):
    monkeypatch.setitem(gym.registry, ENV_ID, EnvSpec(ENV_ID, ImageGoalEnv))


def create_run(agent, **changes):
    base = get_agent(agent).replace(env=ENV_ID, env_options={"continuous": agent != "dqn"})
    return base.replace(**SHORT_RUN, convolutions=[(4, 3, 1)], **changes)


def test_images_keep_their_fields_and_other_values_are_vectors():
    env, raw = make_env(ENV_ID), ImageGoalEnv().reset(seed=0)[0]
    observation, dtype = env.reset(seed=0)[0], get_spaces(env).observation.dtype
    assert [(name, dtype[name].base.name, dtype[name].shape) for name in dtype.names] == [
        ("achieved_goal", "uint8", (3, 5, 5)),
        ("desired_goal", "uint8", (3, 5, 5)),
        ("sensors/mode", "float32", (3,)),
        ("sensors/state", "float32", (2,)),
    ]
    np.testing.assert_array_equal(observation["desired_goal"][2], raw["desired_goal"][..., 2])
    assert observation["sensors/mode"].tolist() == [1, 0, 0]


def test_version_1_policies_get_one_flat_vector():
    env = make_env(ENV_ID, upgrade_version_1_settings({"env_options": {}})["env_options"])
    expected = gym.wrappers.FlattenObservation(ImageGoalEnv()).reset(seed=0)[0]
    np.testing.assert_array_equal(env.reset(seed=0)[0], expected)


def test_unsupported_agent_and_space_name_the_wrapper_to_use(monkeypatch):
    with pytest.raises(UsageError, match="FlattenObservation"):
        get_agent("r2d2").replace(env=ENV_ID).check("cpu")
    monkeypatch.setattr(ImageGoalEnv, "observation_space", gym.spaces.Sequence(Text(3)))
    with pytest.raises(UsageError, match="FilterObservation"):
        make_env(ENV_ID)


@pytest.mark.parametrize("agent", ["dqn", "sac", "td3"])
def test_hindsight_and_prior_data_on_fields_resume_exactly_and_match_eager(agent, tmp_path):
    env = ImageGoalEnv(continuous=agent != "dqn")
    buffer = ReplayBuffer.from_env(env, 10)
    buffer.add(env.reset(seed=0)[0], env.action_space.sample(), -1.0, env.step(0)[0])
    buffer.save(tmp_path / "prior.npz")
    run = create_run(agent, replay="her", n_step=2, envs=2, prior_data=tmp_path / "prior.npz")
    assert_resumes_exactly([run], tmp_path)
    with use_eager_mode():
        (eager_result,) = train_pack([run])
    assert_same_result(train_pack([run])[0], eager_result, 1e-3)


def test_stored_episodes_are_not_split_by_padding_bytes():
    job = start_job([create_run("dqn", envs=2)])
    run_to_completion(job)
    assert set(job.agent.replay.store.get_episode_returns(0)) == {-4}


def test_trained_policy_acts_on_dicts():
    settings = create_run("sac")
    policy = TrainedPolicy(settings, train_pack([settings])[0].policy, seed=0)
    env = policy.make_env()
    first, second = (env.reset(seed=seed)[0] for seed in (0, 1))
    assert policy(first) == policy(dict(reversed(first.items())))
    for name in ("achieved_goal", "sensors/state"):
        assert policy(first) != policy(first | {name: second[name]})
