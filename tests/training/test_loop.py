import gymnasium as gym
import numpy as np
import pytest
from support import assert_pack_matches_alone, run_to_completion, start_job, train_pack

from replaykit.agents.dqn import DQN
from replaykit.envs.make import EnvWrapper
from replaykit.errors import UsageError
from replaykit.replay import ReplayMethod, Uniform
from replaykit.training.probes import Probe

SMALL = DQN(steps=120, warmup_steps=20, hidden=(8,), log_every=30, eval_episodes=1)


class BurstSampler(Uniform):
    updates_in_bursts = True


class ConstantReward(EnvWrapper):
    reward: float
    in_evaluation = False

    def wrap(self, env):
        return gym.wrappers.TransformReward(env, lambda _: self.reward)


class FailingReward(EnvWrapper):
    def wrap(self, env):
        return gym.wrappers.TransformReward(env, lambda reward: reward / 0)


def test_runs_with_different_update_schedules_match_the_same_runs_alone():
    assert_pack_matches_alone(
        [
            SMALL,
            SMALL.replace(updates_per_step=0.25, warmup_steps=50, eval_every=45),
            SMALL.replace(replay=ReplayMethod(sampler=BurstSampler())),
            SMALL.replace(episodes=3, updates_per_step=2),
        ]
    )


@pytest.mark.parametrize(("rate", "updates"), [(1, 100), (0.1, 10), (2.5, 250)])
def test_update_count_equals_steps_times_updates_per_step(rate, updates):
    assert train_pack([SMALL.replace(updates_per_step=rate)])[0].curves["updates"][-1] == updates


def test_burst_updates_run_at_episode_ends():
    settings = SMALL.replace(
        replay=ReplayMethod(sampler=BurstSampler()), log_every=1, eval_episodes=0, log_episodes=True
    )
    result = train_pack([settings])[0]
    update_steps = np.flatnonzero(np.diff(result.curves["updates"])) + 2
    assert set(update_steps) == {
        step for step in result.tables["episodes"]["step"] if step > 20
    } | {120}


def test_episode_limit_ends_the_run():
    result = train_pack([SMALL.replace(steps=10_000, episodes=4, log_episodes=True)])[0]
    lengths = result.tables["episodes"]["length"]
    assert len(lengths) == 4
    assert result.scores["total_steps"] == sum(lengths)


def test_reward_clipping_and_training_wrappers_do_not_affect_reported_returns():
    job = start_job(
        [SMALL.replace(wrappers=[ConstantReward(reward=-7)], reward_clip=1, log_episodes=True)]
    )
    result = run_to_completion(job)[0]
    episodes = result.tables["episodes"]
    assert episodes["return"] == [-7 * length for length in episodes["length"]]
    assert set(job.agent.replay.store.columns["reward"][0, :120]) == {-1}
    assert result.scores["score"] == result.curves["eval_return"][-1] > 0


def test_evaluation_does_not_change_training():
    evaluated, unevaluated = (train_pack([SMALL.replace(eval_episodes=n)])[0] for n in (20, 0))
    np.testing.assert_equal(evaluated.policy, unevaluated.policy)


def test_max_eval_steps_truncates_an_endless_episode():
    settings = SMALL.replace(env="CliffWalking-v1", max_eval_steps=5, steps=30)
    assert -500 <= train_pack([settings])[0].scores["score"] <= -5


def test_every_run_logs_replay_diagnostics_and_its_probes():
    class ItemCountProbe(Probe):
        def measure(self, agent, run):
            return {"item_count": agent.replay.items.size[run]}

    curves = train_pack([SMALL.replace(capacity=50, probes=[ItemCountProbe()])])[0].curves
    assert curves["item_count"] == [30, 50, 50, 50]
    assert curves["replay_age"][-1] == pytest.approx(24.5, rel=0.1)
    assert curves["replay_count"][-1] == pytest.approx(16, rel=0.25)  # Half of 32 samples per step.
    assert 50 < curves["replay_ess"][-1] < 80
    assert curves["replay_weight_ess"][-1] == 1


class HalvingProbe(Probe):
    def measure(self, agent, run):
        agent.optimizer.learning_rate /= 2
        return {"learning_rate": agent.optimizer.learning_rate}


def test_probe_cannot_change_the_learning_rate_of_other_runs():
    run = SMALL.replace(learning_rate=0.16, probes=[HalvingProbe()])
    assert train_pack([run])[0].curves["learning_rate"] == [0.08, 0.04, 0.02, 0.01]
    with pytest.raises(UsageError, match=r"HalvingProbe\.measure changed 'learning_rate'"):
        train_pack([run.replace(probes=[]), run])


def test_environment_exception_fails_only_its_run():
    finished, failed = train_pack([SMALL, SMALL.replace(wrappers=[FailingReward()])])
    assert (finished.status, failed.status) == ("finished", "failed")
    assert "ZeroDivisionError" in failed.notes[0]


def test_method_capacity_limits_the_replay_and_changes_the_pack_key():
    uniform, sem = (DQN(steps=10**6, replay=name) for name in ("uniform", "sem"))
    assert [run.get_item_capacity() for run in (uniform, sem, sem.replace(capacity=9))] == [
        10**6,
        10**5,
        9,
    ]
    assert uniform.get_pack_key() != sem.get_pack_key()
