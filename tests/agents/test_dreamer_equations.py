import math

import numpy as np
import pytest
import torch
from support import start_job

from replaykit.agents.dreamer import SIZES, TINY_DREAMER, Dreamer
from replaykit.agents.dreamer.actor_critic import ReturnScale, compute_lambda_returns
from replaykit.agents.dreamer.distributions import (
    apply_unimix,
    compute_two_hot_loss,
    compute_two_hot_mean,
    sample_one_hot,
    symexp,
    symlog,
)
from replaykit.agents.dreamer.layers import init_truncated_normal
from replaykit.agents.dreamer.plan2explore import compute_disagreement
from replaykit.agents.dreamer.rssm import LatentState
from replaykit.agents.dreamer.world_model import TimeMajorBatch, compute_balanced_kl
from replaykit.core.rng import BatchedRNG


def test_symexp_inverts_symlog_and_has_gradient_one_at_zero():
    x = torch.tensor([1 - math.e, 0.0, 1000.0], requires_grad=True)
    assert symlog(x).tolist() == pytest.approx([-1, 0, math.log(1001)])
    assert symexp(symlog(x)).tolist() == pytest.approx(x.tolist(), rel=1e-5)
    assert torch.autograd.grad(symexp(x)[1], x)[0][1] == 1


def get_two_hot_target(target, bins=41):
    """The target distribution: the loss's gradient is softmax(logits) minus it."""
    logits = torch.zeros(bins, requires_grad=True)
    (gradient,) = torch.autograd.grad(compute_two_hot_loss(logits, torch.tensor(target)), logits)
    return {i: round(w, 4) for i, w in enumerate((1 / bins - gradient).tolist()) if abs(w) > 1e-5}


def test_two_hot_splits_symlog_between_adjacent_bins_and_clamps():
    # 41 bins are the integers from −20 to 20.
    assert get_two_hot_target(math.expm1(2.25)) == {22: 0.75, 23: 0.25}
    assert get_two_hot_target(-math.expm1(0.5)) == {19: 0.5, 20: 0.5}
    assert (get_two_hot_target(0.0), get_two_hot_target(1e30), get_two_hot_target(-1e30)) == (
        {20: 1},
        {40: 1},
        {0: 1},
    )


def test_two_hot_mean_averages_before_symexp():
    logits = torch.full((41,), -1e9)
    logits[[20, 24]] = 0
    assert compute_two_hot_mean(logits).item() == pytest.approx(math.expm1(2))  # Not (e⁴ − 1) / 2.


def test_categorical_samples_match_probabilities_with_straight_through_gradients():
    probabilities = apply_unimix(torch.tensor([0.0, -1e9, 0.0, -1e9])).requires_grad_()
    noise = (torch.arange(400)[:, None] + 0.5) / 400
    samples = sample_one_hot(probabilities.expand(400, 4), noise)
    assert samples.sum(0).tolist() == [199, 1, 199, 1]
    assert torch.autograd.grad(samples[0, 1], probabilities)[0].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(("variables", "below_free_nats"), [(1, True), (4, False)])
def test_kl_is_summed_before_free_nats_and_weights_dynamics_five_times_more(
    variables, below_free_nats
):
    q = torch.tensor([[0.9], [0.1]]).repeat(1, variables).requires_grad_()
    p = torch.full((2, variables), 0.5, requires_grad=True)
    kl_per_variable = 0.9 * math.log(1.8) + 0.1 * math.log(0.2)  # 0.368
    loss = compute_balanced_kl(q, p)
    assert loss.item() == pytest.approx(0.6 * max(1, variables * kl_per_variable))
    q_gradient, p_gradient = (
        gradient[0, 0].item() for gradient in torch.autograd.grad(loss, [q, p])
    )
    assert (q_gradient, p_gradient) == pytest.approx(
        (0, 0) if below_free_nats else (0.1 * (math.log(1.8) + 1), -0.9)
    )


def test_lambda_returns_mix_values_and_stop_at_a_termination():
    def compute_returns(discount):
        inputs = [[1.0, 2.0, 3.0], discount, [10.0, 20.0, 40.0]]
        return (
            compute_lambda_returns(*torch.tensor(inputs).view(3, 1, 3, 1), 0.75).flatten().tolist()
        )

    # R₂ = 3 + 0.5 · 40, R₁ = 2 + 0.5 (5 + 0.75 · 23), R₀ = 1 + 0.5 (2.5 + 0.75 · 13.125).
    assert compute_returns([0.5, 0.5, 0.5]) == [7.171875, 13.125, 23]
    assert compute_returns([0.5, 0.0, 0.5]) == [3, 2, 23]


def test_return_scale_is_a_per_run_moving_percentile_range_of_at_least_one():
    returns = torch.arange(101.0).view(1, 1, -1) * torch.tensor([100.0, 0.1]).view(2, 1, 1)
    scale = ReturnScale(2, torch.device("cpu"))
    assert scale(returns).flatten().tolist() == pytest.approx([90, 1])
    assert scale(returns).flatten().tolist() == pytest.approx([179.1, 1])


def test_disagreement_is_the_mean_deviation_over_members():
    predictions = torch.tensor([[1.0, 5.0], [3.0, 5.0]]).view(1, 2, 1, 2)
    assert compute_disagreement(predictions).item() == pytest.approx(0.5, abs=1e-5)


def test_weight_variance_is_the_inverse_mean_fan():
    weights = init_truncated_normal(BatchedRNG([0], ""), 100 + 300, 100, 300)
    assert weights.var().item() == pytest.approx(1 / 200, rel=0.03)


def test_sizes_have_the_published_parameter_counts():
    pytest.importorskip("crafter")
    sizes = [size for name, size in SIZES.items() if name != "tiny"]
    runs = [Dreamer(env="replaykit/Crafter-v0", size=size) for size in sizes]
    counts = [run.create_resource_estimator().count_parameters() for run in runs]
    assert counts == pytest.approx([8e6, 18e6, 37e6, 77e6, 200e6], rel=0.1)


def create_constant_heads(value, reward):
    """A model and an actor-critic whose critics and reward head predict constants."""
    size = SIZES["tiny"].replace(bins=41)
    agent = start_job(
        [TINY_DREAMER.replace(size=size, gamma=0.5, horizon=2, return_lambda=1)]
    ).agent
    actor_critic = agent.actor_critics[""]
    for critic in (actor_critic.critic, actor_critic.slow_critic.network):
        critic[-1].bias.data[..., 20 + value] = 50
    agent.model.reward_head[-1].bias.data[..., 20 + reward] = 50
    agent.model.continue_head[-1].bias.data[:] = 50
    return agent.model, actor_critic


def test_td_errors_are_assigned_to_the_next_step_and_stop_at_termination():
    model, actor_critic = create_constant_heads(value=2, reward=1)
    zeros = torch.zeros(1, 3, 64)
    continues, first = torch.tensor([[1.0, 1.0, 0.0]]), torch.zeros(1, 3, 1, dtype=torch.bool)
    errors = actor_critic.compute_td_errors(
        model, TimeMajorBatch(None, None, None, continues, first), LatentState(zeros, zeros)
    )
    reward, value = np.expm1([1, 2])
    assert errors[0].tolist() == pytest.approx([0, reward - value / 2, reward - value], abs=1e-4)


def test_imagined_steps_are_weighted_by_discount_and_a_terminal_start_by_zero():
    model, actor_critic = create_constant_heads(value=0, reward=1)
    zeros = torch.zeros(1, 2, 64)
    loss = actor_critic.compute_losses(
        model, LatentState(zeros, zeros), torch.tensor([[1.0, 0.0]])
    )["critic_loss"]
    # The critic predicts 0, so each return costs 50 nats: (1 + γ) · 50 over 2 × 2 states.
    assert loss.item() == pytest.approx(1.5 * 50 / 4)


def test_state_is_reset_at_an_episode_start():
    rssm = start_job([TINY_DREAMER]).agent.model.rssm
    embedding, action = torch.randn(1, 3, 64), torch.randn(1, 3, 2)
    first, noise = torch.tensor([True, False, True]).view(1, 3, 1), torch.rand(1, 3, 1, 8)
    sequence_states, _ = rssm.observe_sequence(None, embedding, action, first, noise)
    single_state, _ = rssm.observe_sequence(
        None, embedding[:, 2:], 0 * action[:, 2:], first[:, 2:], noise[:, 2:]
    )
    torch.testing.assert_close(sequence_states.features[:, 2:], single_state.features)
