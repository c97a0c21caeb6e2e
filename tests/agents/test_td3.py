import numpy as np
import pytest
import torch
from agent_cases import SHORT_TD3
from plain_torch import compute_plain_q, stack_parameters, to_plain_network
from support import start_and_warm_up, train_pack
from torch import nn

from replaykit.agents.sac import SAC
from replaykit.agents.td3 import TD3


class PlainTD3:
    """One run's update, with torch's layers and optimizer."""

    def __init__(self, agent, run):
        count = agent.critic_count
        self.actor = to_plain_network(agent.policy_network, run)
        self.actor_target = to_plain_network(agent.actor_target.network, run)
        self.critics, self.targets = (
            nn.ModuleList(to_plain_network(network, count * run + k) for k in range(count))
            for network in (agent.critics, agent.target.network)
        )
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), 1e-2)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), 1e-2)

    def update(self, update_number, batch, noise, subset):
        s, a, r, s_next = map(
            torch.tensor, (batch.observation, batch.action, batch.reward, batch.next_observation)
        )
        with torch.no_grad():
            a_next = self.actor_target(s_next).tanh() + (0.4 * torch.tensor(noise)).clamp(-0.5, 0.5)
            next_q = compute_plain_q(self.targets, s_next, a_next.clamp(-1, 1))[subset]
            y = r + torch.tensor(batch.discount) * next_q.amin(dim=0)
        self.critic_optimizer.zero_grad()
        sum(nn.functional.mse_loss(q, y) for q in compute_plain_q(self.critics, s, a)).backward()
        self.critic_optimizer.step()
        if update_number % 2:
            return
        q = compute_plain_q(self.critics, s, self.actor(s).tanh())
        self.actor_optimizer.zero_grad()
        (-(q[0] if len(q) == 2 else q).mean()).backward()
        self.actor_optimizer.step()
        for pair in ((self.targets, self.critics), (self.actor_target, self.actor)):
            for target, online in zip(*(network.parameters() for network in pair), strict=True):
                target.data = 0.9 * target.data + 0.1 * online.data


@pytest.mark.parametrize(
    "overrides", [{}, {"critic_count": 5, "layer_norm": True, "activation": "elu"}]
)
def test_five_updates_match_plain_torch(overrides):
    settings = SHORT_TD3.replace(learning_rate=1e-2, target_rate=0.1, target_noise=0.4, **overrides)
    job, agent_copy = start_and_warm_up(settings, 2), start_and_warm_up(settings, 2).agent
    agent = job.agent
    for parameter in (*agent.target.network.parameters(), *agent.actor_target.network.parameters()):
        parameter.mul_(1.5)  # So that using an online network as the target would fail the test.
    references = [PlainTD3(agent, run) for run in range(2)]
    for update_number in range(1, 6):
        batch, noise = agent_copy.replay.sample(32), agent_copy.update_rng.normal(32, 1)
        subsets = agent_copy.sample_critic_subset() % 5 if overrides else [[0, 1]] * 2
        for run, reference in enumerate(references):
            reference.update(update_number, batch[run], noise[run], subsets[run])
        job.update()

    for network, plain_networks in (
        (agent.policy_network, [reference.actor for reference in references]),
        (agent.actor_target.network, [reference.actor_target for reference in references]),
        (agent.critics, [critic for reference in references for critic in reference.critics]),
        (
            agent.target.network,
            [critic for reference in references for critic in reference.targets],
        ),
    ):
        expected = stack_parameters(plain_networks, lambda p: p.data)
        actual = [parameter.data for parameter in network.parameters()]
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)


def set_constant_output(network, values):
    network.weight2.data.zero_()
    network.bias2.data[:, 0, 0] = torch.tensor(values)


@pytest.mark.parametrize(("noise", "expected_action"), [(0.7, 1.0), (-0.7, 0.3), (0.1, 0.9)])
def test_td_target_clips_the_noise_and_takes_the_smaller_critic(noise, expected_action):
    agent = start_and_warm_up(SHORT_TD3, 1).agent
    set_constant_output(agent.actor_target.network, [float(np.arctanh(0.8))])
    set_constant_output(agent.target.network, [10.0, 8.0])
    set_constant_output(agent.critics, [0.0, 0.0])
    batch = agent.replay.sample(1)
    batch.reward[:] = 1
    _, reports = agent.train_step(batch, np.full((1, 1, 1), noise / 0.2, np.float32), None)
    assert reports["next_action"].item() == pytest.approx(expected_action)
    assert reports["critic_errors"][0, 0] == pytest.approx([8.92] * 2)  # 1 + 0.99 · 8


def test_exploration_adds_clipped_gaussian_noise():
    agent = start_and_warm_up(SHORT_TD3, 2).agent
    set_constant_output(agent.policy_network, [0.0, 10.0])
    inputs = np.zeros((2, 2_000, 3), np.float32), np.zeros((2, 2_000), bool)
    action = agent.act(*inputs, np.ones(2, bool))
    assert action[0].std() == pytest.approx(0.1, rel=0.05)
    assert action[1].max() == 1
    assert not agent.make_evaluation_policy(agent.make_rng("test"))(*inputs)[0].any()


def test_td3_fits_every_method_that_fits_sac():
    assert TD3.supplies == SAC.supplies


def test_td3_solves_pendulum():
    settings = TD3(
        steps=7_000,
        warmup_steps=500,
        hidden=(64, 64),
        batch_size=64,
        learning_rate=3e-3,
        target_rate=0.04,
        gamma=0.97,
        log_every=7_000,
    )
    (result,) = train_pack([settings])
    assert result.scores["score"] > -300  # A random policy scores about −1,200.
