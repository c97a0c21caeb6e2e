import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete
from support import (
    add_random_steps,
    assert_pack_matches_alone,
    assert_resumes_exactly,
    start_job,
    train_pack,
)

from replaykit import UsageError
from replaykit.agents import get_agent
from replaykit.methods import method_named
from replaykit.methods.hindsight import Hindsight
from replaykit.replay import ReplayBuffer, ReplayMethod

HER = method_named("her")
ORIGINAL_GOAL = 99
SHORT_RUN = {"steps": 120, "warmup_steps": 60, "hidden": [8], "batch_size": 16, "eval_episodes": 2}


class Counter(gym.Env):
    """The achieved goal counts 0, 1, 2, 3. Its reward function takes only single goals."""

    observation_space = Dict(dict.fromkeys(("achieved_goal", "desired_goal"), Box(0, 999, (1,))))
    action_space = Discrete(2)

    def __init__(self, goal=ORIGINAL_GOAL, start=0, crashes=False):
        self.goal, self.start, self.crashes = goal, start, crashes

    def reset(self, *, seed=None, options=None):
        self.position = self.start
        return self.observe(), {}

    def step(self, action):
        self.position += 1
        is_last = self.position == self.start + 3
        terminated = is_last and (self.crashes or self.position == self.goal)
        return self.observe(), float(self.position == self.goal) - 1, terminated, is_last, {}

    def observe(self):
        return {
            "achieved_goal": np.float32([self.position]),
            "desired_goal": np.float32([self.goal]),
        }

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.linalg.norm(achieved_goal - desired_goal) < 0.5) - 1


class TerminatingCounter(Counter):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)


class DiscreteCounter(TerminatingCounter):
    observation_space = Dict(achieved_goal=Discrete(100), desired_goal=Discrete(100))

    def observe(self):
        return {"achieved_goal": self.position, "desired_goal": self.goal}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal == desired_goal


class InfoCounter(Counter):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["cost"]


def fill_buffer(env, step_count=30, method=HER, capacity=100, **options):
    buffer = ReplayBuffer.from_env(env, capacity, method=method, gamma=0.5, **options)
    observation, _ = env.reset()
    add_random_steps(buffer, env, observation, step_count)
    return buffer


def sample_outcomes(buffer):
    """The distinct (position, goal, reward, discount) of a large batch."""
    batch = buffer.sample(600)
    goals = batch.observation["desired_goal"]
    np.testing.assert_array_equal(batch.next_observation["desired_goal"], goals)
    columns = batch.observation["achieved_goal"], goals, batch.reward, batch.discount
    return set(map(tuple, np.column_stack(columns).tolist()))


def select_relabeled(outcomes):
    return {outcome for outcome in outcomes if outcome[1] != ORIGINAL_GOAL}


def create_run(agent, **changes):
    options = {"bits": 4, "continuous": agent != "dqn"}
    base = get_agent(agent).replace(env="replaykit/BitFlip-v0", env_options=options, replay="her")
    return base.replace(**SHORT_RUN | changes)


def test_batch_of_256_has_204_relabeled_items_and_storage_is_unchanged():
    buffer = fill_buffer(Counter())
    for _ in range(3):
        assert (buffer.sample(256).observation["desired_goal"] != ORIGINAL_GOAL).sum() == 204


def test_future_goal_is_uniform_over_the_rest_of_the_episode():
    batch = fill_buffer(Counter()).sample(30_000)
    batch = batch[batch.observation["desired_goal"][:, 0] != ORIGINAL_GOAL]
    positions = batch.observation["achieved_goal"][:, 0]
    actual = [(batch.reward[positions == position] == 0).mean() for position in range(3)]
    assert actual == pytest.approx([1 / 3, 1 / 2, 1], abs=0.02)
    assert set(batch.discount) == {0.5}  # Without compute_terminated, no termination is added.


def test_reaching_the_new_goal_terminates():
    expected = {(t, j, -(j > t + 1), 0.5 * (j > t + 1)) for t in range(3) for j in range(t + 1, 4)}
    assert select_relabeled(sample_outcomes(fill_buffer(TerminatingCounter()))) == expected
    assert select_relabeled(sample_outcomes(fill_buffer(DiscreteCounter()))) == expected
    wrapped_around = fill_buffer(TerminatingCounter(), step_count=32, capacity=7)
    assert select_relabeled(sample_outcomes(wrapped_around)) == expected


def test_n_step_return_is_recomputed_at_every_step():
    # From position 0, goal 1 pays 0; goal 2 pays −1 + 0.5 · 0; goal 3 pays −1 − 0.5 and bootstraps.
    expected = {(0, 1, 0, 0), (0, 2, -1, 0), (0, 3, -1.5, 0.25), (1, 2, 0, 0), (1, 3, -1, 0)}
    actual = select_relabeled(sample_outcomes(fill_buffer(TerminatingCounter(), n_step=2)))
    assert actual == expected | {(2, 3, 0, 0)}


def test_termination_remains_only_if_the_original_goal_did_not_cause_it():
    class ToleranceCounter(Counter):
        def compute_terminated(self, achieved_goal, desired_goal, info):
            return desired_goal[..., 0] == ORIGINAL_GOAL

    assert (2, 3, 0, 0) in sample_outcomes(fill_buffer(Counter(crashes=True)))
    assert (2, 3, 0, 0.5) in sample_outcomes(fill_buffer(ToleranceCounter(crashes=True)))


def test_final_strategy_takes_the_last_goal():
    method = ReplayMethod(transforms=(Hindsight(strategy="final"),))
    outcomes = sample_outcomes(fill_buffer(Counter(), method=method))
    assert {goal for _, goal, _, _ in outcomes} == {3, ORIGINAL_GOAL}


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode)[:2])
def test_goals_stay_within_their_environment(mode):
    factories = [partial(TerminatingCounter, start=start) for start in (0, 10)]
    buffer = fill_buffer(gym.vector.SyncVectorEnv(factories, autoreset_mode=mode))
    actual = {(position, goal) for position, goal, *_ in select_relabeled(sample_outcomes(buffer))}
    assert actual == {(s + t, s + j) for s in (0, 10) for t in range(3) for j in range(t + 1, 4)}


def test_buffer_continues_after_save_and_after_pickle(tmp_path):
    buffer, loaded = fill_buffer(Counter()), fill_buffer(Counter(), step_count=0)
    buffer.save(tmp_path / "buffer.npz")
    loaded.load(tmp_path / "buffer.npz")
    copies = [buffer, loaded, pickle.loads(pickle.dumps(buffer))]
    assert len({copy.sample(32).observation["desired_goal"].tobytes() for copy in copies}) == 1


def test_buffer_rejects_other_rewards_and_a_missing_environment():
    with pytest.raises(UsageError, match="paid -10 where compute_reward"):
        fill_buffer(gym.wrappers.TransformReward(Counter(), lambda r: 10 * r)).sample(32)
    with pytest.raises(UsageError, match=r"ReplayBuffer\.from_env"):
        ReplayBuffer(10, Counter.observation_space, method=HER)
    with pytest.raises(UsageError, match="info is not stored"):
        fill_buffer(InfoCounter())


@pytest.mark.parametrize("env_class", [TerminatingCounter, DiscreteCounter])
def test_flat_observations_are_relabeled_and_rewards_clipped(env_class, monkeypatch):
    env_id = f"{env_class.__name__}-v0"
    monkeypatch.setitem(gym.registry, env_id, EnvSpec(env_id, env_class))
    job = start_job([create_run("dqn", env=env_id, env_options={}, reward_clip=0.25)])
    for _ in range(30):
        job.advance()
    batch = job.agent.replay.sample(200)[0]
    is_reached = np.equal(*np.split(batch.next_observation, 2, axis=1)).all(axis=1)
    assert 50 < is_reached.sum() < 150
    np.testing.assert_array_equal(batch.reward, np.where(is_reached, 0, -0.25))
    np.testing.assert_array_equal(batch.discount == 0, is_reached)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env": "CartPole-v1", "env_options": {}}, "needs a goal environment"),
        ({"wrappers": lambda env: gym.wrappers.ClipReward(env, -0.5, 0)}, "paid -0.5 where"),
        (
            {"wrappers": (gym.wrappers.FlattenObservation, gym.wrappers.NormalizeObservation)},
            "after the wrapper NormalizeObservation",
        ),
    ],
)
def test_unsupported_environment_is_rejected_before_training(changes, message):
    with pytest.raises(UsageError, match=message):
        create_run("dqn", **changes).check("cpu")


@pytest.mark.parametrize("agent", ["dqn", "sac", "td3"])
def test_packs_match_single_runs_and_resume_exactly(agent, tmp_path):
    base = create_run(agent, envs=2)
    prioritized = method_named("per").replace(transforms=HER.transforms)
    runs = [base, base.replace(replay=prioritized, n_step=3), base.replace(replay="uniform")]
    assert_resumes_exactly(runs, tmp_path)
    assert_pack_matches_alone(runs)


def test_solves_bit_flipping_where_uniform_replay_does_not():
    settings = {"hidden": [128], "gamma": 0.9, "batch_size": 128, "updates_per_step": 0.25}
    settings |= {"target_period": 100, "epsilon": 0.1, "epsilon_steps": 2000, "learning_rate": 3e-3}
    settings |= {"steps": 7000, "warmup_steps": 500, "log_every": 7000, "eval_episodes": 32}
    base = create_run("dqn", env_options={"bits": 12}, **settings)
    hindsight, uniform = train_pack([base, base.replace(replay="uniform")], [1000, 1000])
    assert hindsight.scores["success_rate"] > 0.7
    assert uniform.scores["success_rate"] < 0.2
