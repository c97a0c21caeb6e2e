import numpy as np
import pytest
import torch
from agent_cases import SHORT_SAC
from plain_torch import compute_plain_q, stack_parameters, to_plain_network
from support import start_and_warm_up, start_job, train_pack
from torch import nn

from replaykit.agents.sac import SAC
from replaykit.backend import matmul
from replaykit.errors import UsageError
from replaykit.replay import LossWeight, ReplayMethod


class RewardWeight(LossWeight):
    def weights(self, replay, batch):
        return np.abs(batch.reward)


class PlainSAC:
    """One run's update, with torch's layers, distributions and optimizer."""

    def __init__(self, agent, run):
        self.actor = to_plain_network(agent.policy_network, run)
        self.critics, self.targets = (
            nn.ModuleList(to_plain_network(network, 2 * run + k) for k in range(2))
            for network in (agent.critics, agent.target.network)
        )
        self.log_alpha = agent.log_temperature[run].detach().clone().requires_grad_()

    def sample_action(self, state, noise):
        mean, log_std = self.actor(state).chunk(2, dim=1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        pre_tanh = mean + normal.stddev * noise
        action = pre_tanh.tanh()
        return action, (normal.log_prob(pre_tanh) - (1 - action**2 + 1e-6).log()).sum(dim=1)

    def update(self, batch, noises):
        def minimize_loss(parameters, loss):
            optimizer = torch.optim.Adam(parameters, 3e-4)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        s, a, r, s_next = (
            torch.tensor(x)
            for x in (batch.observation, batch.action, batch.reward, batch.next_observation)
        )
        action, log_pi = self.sample_action(s, noises[0])
        value = torch.min(*compute_plain_q(self.critics, s, action))
        minimize_loss(
            self.actor.parameters(), (self.log_alpha.exp().detach() * log_pi - value).mean()
        )
        minimize_loss([self.log_alpha], -(self.log_alpha * (log_pi.detach() - a.shape[1])).mean())
        with torch.no_grad():
            action, log_pi = self.sample_action(s_next, noises[1])
            value = (
                compute_plain_q(self.targets, s_next, action).amin(0)
                - self.log_alpha.exp() * log_pi
            )
            y = r + torch.tensor(batch.discount) * value
        losses = [(r.abs() * (q - y) ** 2).mean() for q in compute_plain_q(self.critics, s, a)]
        minimize_loss(self.critics.parameters(), sum(losses))
        for target, online in zip(self.targets.parameters(), self.critics.parameters()):  # noqa: B905
            target.data = 0.995 * target.data + 0.005 * online.data


@pytest.mark.parametrize("width", [16, 128])  # Large matrix products use other kernels.
def test_update_and_gradients_match_plain_torch(width):
    settings = SAC(
        env="Hopper-v5",
        steps=200,
        warmup_steps=150,
        eval_episodes=0,
        hidden=(width, width),
        batch_size=width,
        initial_temperature=0.5,
        precision="float32",
        replay=ReplayMethod(weights=(RewardWeight(),)),
    )
    job, agent_copy = start_and_warm_up(settings, 2), start_and_warm_up(settings, 2).agent
    agent = job.agent
    for parameter in agent.target.network.parameters():
        parameter.mul_(0.5)  # So that bootstrapping on the wrong network would fail the test.
    plain_agents = [PlainSAC(agent, run) for run in range(2)]
    batch = agent_copy.replay.sample(width)
    noises = torch.tensor(
        np.stack([agent_copy.update_rng.normal(width, 3) for _ in range(2)], axis=1)
    )
    for run, reference in enumerate(plain_agents):
        reference.update(batch[run], noises[run])
    job.update()

    actors = [reference.actor for reference in plain_agents]
    critics = [critic for reference in plain_agents for critic in reference.critics]
    targets = [target for reference in plain_agents for target in reference.targets]
    # After one step, Adam's first moment is a tenth of the gradient.
    gradients = [10 * m for m in agent.actor_optimizer.exp_avg + agent.critic_optimizer.exp_avg]
    expected = stack_parameters(actors, lambda p: p.grad)
    expected += [torch.stack([reference.log_alpha.grad for reference in plain_agents])]
    expected += stack_parameters(critics, lambda p: p.grad)
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=2e-5)
    for network, references in (
        (agent.policy_network, actors),
        (agent.critics, critics),
        (agent.target.network, targets),
    ):
        expected = stack_parameters(references, lambda p: p.data)
        torch.testing.assert_close(
            [p.data for p in network.parameters()], expected, rtol=0, atol=5e-5
        )
    expected = torch.stack([reference.log_alpha for reference in plain_agents])
    torch.testing.assert_close(agent.log_temperature, expected)


def test_bfloat16_gradients_are_within_ten_percent_of_float32():
    gradients = {}
    for precision in ("float32", "bfloat16"):
        job = start_and_warm_up(SHORT_SAC.replace(hidden=(64, 64), precision=precision), 1)
        job.update()
        gradients[precision] = (
            job.agent.actor_optimizer.exp_avg + job.agent.critic_optimizer.exp_avg
        )
    for exact, rounded in zip(*gradients.values(), strict=True):
        assert (exact - rounded).norm() < 0.1 * exact.norm()
    assert not torch.equal(*(values[0] for values in gradients.values()))


@pytest.mark.parametrize(("has_bfloat16", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_auto_precision_depends_on_bfloat16_support(monkeypatch, has_bfloat16, expected):
    monkeypatch.setattr(matmul, "HAS_BFLOAT16", has_bfloat16)
    assert SAC().get_precision("cpu") == expected
    assert SAC(precision="float32").get_precision("cpu") == "float32"


def test_sac_solves_pendulum():
    settings = SAC(
        steps=4_500,
        warmup_steps=500,
        hidden=(64, 64),
        batch_size=64,
        learning_rate=3e-3,
        target_rate=0.02,
        gamma=0.97,
        log_every=4_500,
    )
    (result,) = train_pack([settings])
    assert result.scores["score"] > -300  # A random policy scores about −1,200.


def test_warm_up_actions_are_uniform():
    job = start_and_warm_up(
        SHORT_SAC.replace(steps=601, warmup_steps=600, capacity=601, eval_episodes=0), 1
    )
    actions = job.agent.replay.store.columns["action"][0, :600]
    assert np.histogram(actions, 4, (-1, 1))[0] == pytest.approx([150] * 4, abs=35)


@pytest.mark.parametrize("version", ["v4", "v5"])
@pytest.mark.parametrize(
    "task", ["Walker2d", "Ant", "Hopper", "HalfCheetah", "Humanoid", "Swimmer"]
)
def test_every_mujoco_task_of_the_paper_trains(task, version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = SHORT_SAC.replace(env=f"{task}-{version}", steps=12, warmup_steps=8, eval_episodes=1)
    (result,) = train_pack([settings])
    assert result.status == "finished"
    assert np.isfinite(result.scores["score"])
    assert not list(tmp_path.iterdir())  # MuJoCo would write its warnings to a file here.


def test_million_halfcheetah_steps_use_under_150_mb():
    agent = start_job([SAC(env="HalfCheetah-v4", steps=1_000_000)]).agent
    arrays = [*vars(agent.replay.store).values(), *agent.replay.store.columns.values()]
    arrays += vars(agent.replay.items).values()
    assert 92e6 < sum(a.nbytes for a in arrays if isinstance(a, np.ndarray)) < 150e6


def test_discrete_actions_are_rejected():
    with pytest.raises(UsageError, match="SAC needs continuous actions"):
        SAC(env="CartPole-v1").check("cpu")
