import pytest
import torch
from torch import nn
from torch.testing import assert_close

from replaykit.core.rng import BatchedRNG
from replaykit.networks.lstm import LSTM
from replaykit.networks.recurrent import DuelingHeads

RUNS, BATCH, STEPS, INPUTS, WIDTH = 2, 3, 6, 4, 5


@pytest.fixture
def lstm():
    torch.manual_seed(0)
    return LSTM(BatchedRNG(range(RUNS), "weights"), INPUTS, WIDTH)


def to_torch_layout(weight):
    """`weight` has the gates i, f, o, g, and columns for h, x and the bias."""
    i, f, o, g = weight.chunk(4)
    return torch.cat([i, f, g, o]).split([WIDTH, INPUTS, 1], dim=1)


def test_outputs_states_and_gradients_match_torch_lstm(lstm):
    x = (3 * torch.randn(RUNS, BATCH, STEPS, INPUTS)).requires_grad_()
    state, output_grad = torch.randn(RUNS, BATCH, 2 * WIDTH), torch.randn(RUNS, BATCH, STEPS, WIDTH)
    hidden, final = lstm(x, state)
    dx, d_weight = torch.autograd.grad((hidden * output_grad).sum(), [x, lstm.weight])
    with torch.no_grad():
        assert_close(lstm(x, state), (hidden, final))

    for run in range(RUNS):
        reference = nn.LSTM(INPUTS, WIDTH, batch_first=True)
        weights = reference.weight_hh_l0, reference.weight_ih_l0, reference.bias_ih_l0
        for target, source in zip(weights, to_torch_layout(lstm.weight.data[run]), strict=True):
            target.data.copy_(source.squeeze(1))
        reference.bias_hh_l0.data.zero_()
        expected, (h, c) = reference(x[run], state[run, None].chunk(2, dim=2))
        assert_close((hidden[run], final[run]), (expected, torch.cat([h[0], c[0]], dim=1)))
        expected_dx, *gradients = torch.autograd.grad(
            (expected * output_grad[run]).sum(), [x, *weights]
        )
        assert_close(dx[run], expected_dx[run])
        assert_close([chunk.squeeze(1) for chunk in to_torch_layout(d_weight[run])], gradients)


def test_padding_before_the_start_changes_nothing_and_gets_no_gradient(lstm):
    x = torch.randn(RUNS, BATCH, STEPS, INPUTS, requires_grad=True)
    zeros = torch.zeros(RUNS, BATCH, 2 * WIDTH)
    padded = lstm(x, zeros, (torch.arange(STEPS) >= 2).expand(RUNS, BATCH, -1))[0]
    unpadded = lstm(x[:, :, 2:], zeros)[0]
    assert not padded[:, :, :2].any()
    assert_close(padded[:, :, 2:], unpadded)
    assert_close(*(torch.autograd.grad(h.sum(), [x, lstm.weight]) for h in (padded, unpadded)))


def test_dueling_heads_equal_two_separate_heads():
    heads, x = (
        DuelingHeads(BatchedRNG([0], "weights"), WIDTH, 3),
        torch.randn(1, BATCH, STEPS, WIDTH),
    )
    hidden = (x @ heads.hidden_weight[0].T + heads.hidden_bias[0].T).relu()
    value = hidden[..., :WIDTH] @ heads.weight[0, :1].T + heads.bias[0, :1].T
    advantage = hidden[..., WIDTH:] @ heads.weight[0, 1:].T + heads.bias[0, 1:].T
    assert_close(heads(x), value + advantage - advantage.mean(dim=3, keepdim=True))
