"""The Q-values and actions that a replay method can request from its agent."""

import numpy as np
import pytest
import torch
from agent_cases import MIXED_PACKS
from support import advance_to_update, assert_same_result, start_job, train_pack

from replaykit.errors import UsageError
from replaykit.replay import LossWeight, ReplayMethod
from replaykit.training.queries import RunNetworks

AGENT_NAMES = ["dqn", "rainbow", "sac", "td3"]


class QueryingWeight(LossWeight):
    """Queries a different number of slots at each update, and gives every item the weight 1."""

    needs = frozenset({"q_values", "policy_actions"})
    is_querying: bool = True

    def weights(self, replay, batch):
        if self.is_querying:
            slots = batch.slots[: 1 + batch.slots[0] % 7]
            replay.compute_q_values(slots, replay.compute_policy_actions(slots))
        return np.ones(len(batch.slots))


def create_runs(name, **options):
    method = ReplayMethod(weights=(QueryingWeight(**options),))
    return [MIXED_PACKS[name][0].replace(replay=method)] * 2


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_queries_match_the_current_networks_of_the_pack(name):
    job = start_job([run.replace(reset_interval=45) for run in create_runs(name)])
    agent, run_networks = job.agent, [RunNetworks(job.agent, run) for run in range(2)]
    for update_count in (2, 12):  # The reset lies between.
        batch = advance_to_update(job, update_count).agent.replay.sample(1_100)
        observation, action = torch.tensor(batch.observation), torch.tensor(batch.action)
        with torch.no_grad():
            if name in ("sac", "td3"):
                expected_q = agent.compute_q(agent.critics, observation, action).mT
                expected_action = agent.select_action(batch.observation)
            else:
                q = agent.policy_network(observation)
                expected_q, expected_action = q.gather(2, action[..., None]), q.argmax(2)
        for run, networks in enumerate(run_networks):
            actual_q = networks.compute_critic_values(batch.observation[run], batch.action[run])
            np.testing.assert_allclose(actual_q, expected_q[run], atol=1e-5)
            actual_action = networks.compute_policy_actions(batch.observation[run])
            np.testing.assert_allclose(actual_action, expected_action[run], atol=1e-5)
    assert agent.reset_count == 1


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_queries_do_not_change_training(name):
    expected = train_pack(create_runs(name, is_querying=False))
    for results in zip(train_pack(create_runs(name)), expected, strict=True):
        assert_same_result(*results)


@pytest.mark.parametrize("name", ["dqn", "sac", "td3"])
def test_query_within_a_captured_update_returns_the_values_of_its_loss(name):
    differences = []

    class ComparingWeight(LossWeight):
        needs = frozenset({"q_values", "critic_errors"})

        def weights(self, replay, batch):
            td_target = replay.compute_critic_values(batch.slots) + batch.critic_errors
            differences.append(abs(td_target - batch.reward[:, None]).max())
            return np.ones(len(batch.slots))

    method = ReplayMethod(weights=(ComparingWeight(),))
    advance_to_update(
        start_job([run.replace(replay=method, gamma=0) for run in create_runs(name)]), 8
    )
    assert differences == pytest.approx([0] * 16, abs=1e-4)


def test_query_follows_a_replaced_parameter_and_nan_ends_only_its_run():
    agent = advance_to_update(start_job(create_runs("sac")), 2).agent
    batch, networks = agent.replay.sample(3), RunNetworks(agent, 1)
    networks.compute_critic_values(batch.observation[1], batch.action[1])
    agent.critics.bias2 = torch.nn.Parameter(torch.tensor([0, 0, 0, np.nan]).view(4, 1, 1))
    assert np.isfinite(networks.compute_critic_values(batch.observation[1], batch.action[1])).all()
    assert agent.diverged.tolist() == [False, True]


@pytest.mark.parametrize("name", ["r2d2", "dreamer"])
def test_recurrent_agent_is_refused_before_training(name):
    with pytest.raises(UsageError, match=r"policy_actions|q_values"):
        create_runs(name)[0].check("cpu")
