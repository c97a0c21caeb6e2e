"""An agent written in plain torch, with the global random number generators."""

import random

import numpy as np
import pytest
import torch
from support import (
    assert_resumes_exactly,
    assert_same_result,
    run_to_completion,
    start_job,
    train_pack,
)
from torch import nn
from torch.distributions import Categorical

from replaykit.errors import UsageError
from replaykit.training.agent import Agent
from replaykit.training.probes import Probe
from replaykit.training.settings import AgentSettings


class SoftmaxAgent(Agent):
    """Regresses Q(s, a) on a noisy reward, and samples actions from softmax(Q)."""

    def __init__(self, runs, seeds, device):
        super().__init__(runs, seeds, device)
        self.policy_network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))
        self.optimizer = torch.optim.Adam(self.policy_network.parameters(), 0.05)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 50, 0.5)
        self.sample_action = self.wrap_tensor_function(self._sample_action)

    def _sample_action(self, observation):
        return Categorical(logits=self.policy_network(observation)).sample()

    def act(self, observation, first, active):
        return self.sample_action(observation)

    def make_evaluation_policy(self, rng):
        return lambda observation, first: self.sample_action(observation)

    def update(self):
        batch = self.replay.sample(self.settings.batch_size)
        q = self.policy_network(torch.from_numpy(batch.observation))
        noise = 0.1 * np.random.randn() + random.gauss(0, 0.1)  # noqa: NPY002
        target = torch.from_numpy(batch.reward) + noise
        loss = (q.gather(2, torch.from_numpy(batch.action)[..., None])[..., 0] - target).square()
        self.optimizer.zero_grad()
        loss.mean().backward()
        self.optimizer.step()
        self.scheduler.step()


class Softmax(AgentSettings):
    @classmethod
    def build_agent(cls, runs, seeds, device):
        return SoftmaxAgent(runs, seeds, device)


SHORT = Softmax(steps=140, warmup_steps=20, log_every=35, eval_episodes=2)


def test_plain_torch_agent_learns_and_saves_its_complete_policy():
    job = start_job([SHORT])
    policy = run_to_completion(job)[0].policy
    assert job.agent.optimizer.param_groups[0]["lr"] == 0.05 / 4
    network = start_job([SHORT]).agent.policy_network
    network.load_state_dict({name: torch.from_numpy(array) for name, array in policy.items()})
    assert network(torch.zeros(4)).tolist() == pytest.approx([1, 1], abs=0.1)  # CartPole's reward.


def test_seed_determines_the_global_generators():
    first, repeated, other = (train_pack([SHORT], [seed])[0] for seed in (3, 3, 4))
    assert_same_result(repeated, first)
    assert not np.allclose(other.policy["0.weight"], first.policy["0.weight"], atol=0.1)


def test_resume_restores_optimizer_scheduler_and_global_generators(tmp_path):
    assert_resumes_exactly([SHORT], tmp_path)


def test_evaluation_does_not_advance_the_global_generators():
    evaluated, unevaluated = (train_pack([SHORT.replace(eval_episodes=n)])[0] for n in (3, 0))
    np.testing.assert_equal(evaluated.policy, unevaluated.policy)


def test_runs_never_share_a_network_without_a_run_axis():
    assert SHORT.get_max_pack_size() == 1
    with pytest.raises(UsageError, match=r"0\.weight has shape \[8, 4\], without a leading axis"):
        start_job([SHORT] * 2)


@pytest.mark.parametrize("value", [np.array([7.0, 8.0, 9.0]), np.ones(1), torch.ones(2), [1, 2]])
@pytest.mark.parametrize("source", ["pop_metrics", "compute_scores", "probe"])
def test_array_metric_or_score_is_rejected_by_name(source, value):
    class ArrayProbe(Probe):
        def measure(self, agent, run):
            return {"histogram": value}

    job = start_job([SHORT.replace(steps=21, probes=[ArrayProbe()] if source == "probe" else [])])
    if source != "probe":
        setattr(job.agent, source, lambda *_: {"histogram": value})
    with pytest.raises(UsageError, match="'histogram' is an array of shape"):
        run_to_completion(job)
