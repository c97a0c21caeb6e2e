import numpy as np
import torch
from agent_cases import SHORT_DQN
from support import (
    advance_to_update,
    run_to_completion,
    start_job,
    train_pack,
)

from replaykit.agents.dqn import DQN
from replaykit.agents.q_learning import Bootstrap, select_epsilon_greedy
from replaykit.backend.tensors import TensorBatch
from replaykit.replay import Batch

RULES = ["q", "target_q", "inverse_double", "double"]


def compute_bootstrap_values(rules, online_row, target_row):
    q, target_q = (torch.tensor([[row]] * len(rules)) for row in (online_row, target_row))
    return Bootstrap(rules, torch.device("cpu"))(lambda: q, lambda: target_q).flatten().tolist()


def test_target_rules_select_and_evaluate_with_the_specified_networks():
    assert compute_bootstrap_values(RULES, [1.0, 3.0], [5.0, 2.0]) == [3, 5, 1, 2]
    assert [compute_bootstrap_values([rule], [1.0, 3.0], [5.0, 2.0])[0] for rule in RULES] == [
        3,
        5,
        1,
        2,
    ]


def test_target_rules_agree_when_the_networks_are_equal():
    assert compute_bootstrap_values(RULES, [1.0, 3.0], [1.0, 3.0]) == [3, 3, 3, 3]


def test_epsilon_greedy_explores_uniformly_over_all_actions():
    uniform_samples = (np.arange(1000) + 0.5) / 1000
    actions = select_epsilon_greedy(np.tile([0.0, 1.0, 0.0, 0.0], (1000, 1)), 0.2, uniform_samples)
    assert np.bincount(actions).tolist() == [50, 850, 50, 50]


def test_no_gradient_flows_through_the_bootstrap():
    agent = start_job([DQN(hidden=(), target="q")]).agent
    weight, bias = agent.policy_network.parameters()
    weight.data.zero_()
    bias.data[0, 0] = torch.tensor([2.0, 10.0])
    zeros = np.zeros((1, 1, 4), np.float32)
    ones = np.ones((1, 1), np.float32)
    batch = Batch(
        observation=zeros,
        action=np.array([[0]]),
        reward=ones,
        discount=0.5 * ones,
        next_observation=zeros,
    )
    loss, td_error = agent.compute_losses(TensorBatch(batch, agent.device))
    # δ = 1 + 0.5 · 10 − 2. Differentiating the bootstrap would give the second action 0.5 δ.
    assert (td_error.item(), loss.item()) == (4, 8)
    assert torch.autograd.grad(loss.sum(), bias)[0].flatten().tolist() == [-4, 0]


def test_dqn_learns_cartpole():
    settings = DQN(
        steps=8_000,
        n_step=3,
        target_period=100,
        epsilon_steps=2_000,
        log_every=2_000,
        eval_episodes=3,
    )
    max_returns = [max(result.curves["eval_return"]) for result in train_pack([settings] * 3)]
    assert np.median(max_returns) > 150  # A random policy scores about 22.


def test_diverged_run_reports_infinite_max_abs_q():
    job = advance_to_update(start_job([SHORT_DQN]), 1)
    next(job.agent.policy_network.parameters()).data[:] = np.nan
    assert run_to_completion(job)[0].scores["max_abs_q"] == np.inf


def test_max_abs_q_covers_all_actions_and_resets_each_interval():
    job = start_job([DQN(steps=20, log_every=10, updates_per_step=0, hidden=(), eval_episodes=0)])
    weight, bias = job.agent.policy_network.parameters()
    weight.data.zero_()
    bias.data[0, 0] = torch.tensor([3.0, -120.0])
    while job.agent.steps[0] < 10:
        job.advance()
    bias.data[0, 0, 1] = 1
    result = run_to_completion(job)[0]
    assert result.curves["max_abs_q"] == [120, 3]
    assert (result.scores["max_abs_q"], result.scores["last_max_abs_q"]) == (120, 3)
