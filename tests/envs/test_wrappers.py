from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from support import (
    assert_pack_matches_alone,
    assert_resumes_exactly,
    run_to_completion,
    start_job,
    train_pack,
)

import replaykit
from replaykit import Experiment, UsageError
from replaykit.agents.dqn import DQN
from replaykit.core.registry import load_file
from replaykit.sweep.fingerprint import Sources

BASE = DQN(steps=300, warmup_steps=100, log_every=100, eval_episodes=2, hidden=(8,))
NORMALIZED = BASE.replace(wrappers=(wrappers.NormalizeObservation, wrappers.NormalizeReward))


class DecayingBonus(gym.Wrapper):
    step_count = 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.step_count += 1
        return observation, reward + 1 / self.step_count, *rest


class SavedBonus(DecayingBonus):
    def state_dict(self):
        return {"step_count": self.step_count}

    def load_state_dict(self, state):
        self.step_count = state["step_count"]


class Curriculum(gym.Wrapper):
    level = 0

    def reset(self, **keywords):
        self.level += 1
        return self.env.reset(**keywords)


class LastAction(gym.Wrapper):
    def step(self, action):
        self.last_action = action
        return self.env.step(action)


def test_classes_partials_and_lambdas_apply_in_order():
    settings = BASE.replace(
        wrappers=(
            partial(wrappers.TimeLimit, max_episode_steps=4),
            wrappers.TimeAwareObservation,
            lambda env: wrappers.FrameStackObservation(env, 2),
            LastAction,
        )
    )
    assert settings.get_spaces().observation.shape == (2, 5)
    assert train_pack([settings])[0].curves["eval_return"] == [4, 4, 4]


def test_returns_are_measured_beneath_plain_wrappers():
    scaled = BASE.replace(
        wrappers=(
            partial(wrappers.TimeLimit, max_episode_steps=4),
            lambda env: wrappers.RepeatAction(env, 2),
            lambda env: wrappers.TransformReward(env, lambda reward: 10 * reward),
        )
    )
    job = start_job([scaled])
    curves = run_to_completion(job)[0].curves
    assert curves["eval_return"] == curves["train_return"] == [4, 4, 4]
    assert set(job.agent.replay.sample(8).reward.flat) == {20}


@pytest.mark.parametrize("settings", [NORMALIZED, BASE.replace(wrappers=SavedBonus)])
def test_stateful_wrappers_resume_exactly_and_stay_within_their_run(settings, tmp_path):
    assert_resumes_exactly([settings.replace(envs=2)] * 2, tmp_path)
    assert_pack_matches_alone([settings] * 2)


def test_evaluation_uses_frozen_training_statistics():
    job = start_job([NORMALIZED])
    run_to_completion(job)
    expected = job.envs.envs[0].get_wrapper_attr("obs_rms")
    assert expected.count > 300
    for env in job.evaluator.envs[0]:
        actual = env.get_wrapper_attr("obs_rms")
        assert (actual.count, actual.mean.tolist()) == (expected.count, expected.mean.tolist())


def test_stored_policy_has_the_final_statistics(tmp_path):
    replaykit.train(NORMALIZED, out=tmp_path, quiet=True, workers=1)
    (status,) = replaykit.status(tmp_path, quiet=True)
    env = replaykit.load_policy(status.run_id, tmp_path).make_env()
    statistics = env.get_wrapper_attr("obs_rms")
    raw_observation = gym.make("CartPole-v1").reset(seed=3)[0]
    expected = (raw_observation - statistics.mean) / np.sqrt(statistics.var + 1e-8)
    np.testing.assert_allclose(env.reset(seed=3)[0], expected, rtol=1e-5)
    assert statistics.count > 300


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (DecayingBonus, "DecayingBonus gives different episodes"),
        (Curriculum, "Curriculum accumulates its attribute `level`"),
        (
            lambda env: wrappers.TransformReward(env, lambda r: r + np.random.rand()),  # noqa: NPY002
            "TransformReward gives different episodes",
        ),
        (wrappers.TimeLimit, "raised TypeError: .*max_episode_steps"),
        (wrappers.ClipAction, "ClipAction` raised"),
        (lambda env: None, "must return a Gymnasium wrapper"),
        ("gym.wrappers.Missing", "is not defined"),
        (3, "not a class or a function"),
    ],
)
def test_invalid_wrapper_is_rejected_before_training(wrapper, message):
    with pytest.raises(UsageError, match=message):
        BASE.replace(wrappers=(wrapper,)).check("cpu")


def test_observation_wrapper_stores_whole_frame_stacks():
    atari = BASE.replace(env="ALE/Pong-v5", wrappers=wrappers.ClipReward)
    clipped = atari.replace(wrappers=partial(wrappers.ClipReward, min_reward=-1, max_reward=1))
    assert clipped.get_spaces().frame_stack == 4
    assert atari.replace(wrappers=wrappers.NormalizeObservation).get_spaces().frame_stack == 1


def test_arms_that_share_a_loop_variable_are_rejected():
    late = {k: {"wrappers": lambda env: wrappers.TimeLimit(env, k)} for k in (5, 9)}  # noqa: B023
    with pytest.raises(UsageError, match="Bind a loop variable"):
        list(Experiment(BASE, grid={"limit": late}).create_runs())
    bound = {k: {"wrappers": lambda env, k=k: wrappers.TimeLimit(env, k)} for k in (5, 9)}
    runs = Experiment(BASE, grid={"limit": bound}, seeds=[0]).create_runs()
    assert len({run.id for run in runs}) == 2


def test_fingerprint_follows_only_the_code_that_a_wrapper_names(tmp_path):
    def compute_fingerprint(scale, unrelated):
        (path := tmp_path / "study.py").write_text(
            f"import gymnasium as gym\nUNRELATED = {unrelated}\n"
            f"class Scale(gym.RewardWrapper):\n    def reward(self, r): return {scale} * r\n"
            "wrap = lambda env: Scale(env)\n"
        )
        settings = BASE.replace(wrappers=load_file(path).wrap)
        return Sources().compute_fingerprint(settings.get_code_dependencies())

    assert compute_fingerprint(2, 0) == compute_fingerprint(2, 10) != compute_fingerprint(300, 0)
