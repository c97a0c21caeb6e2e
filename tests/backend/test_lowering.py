"""Operators that the tape replays through NumPy or Numba give torch's results."""

import numpy as np
import pytest
import torch
from torch.nn.functional import hardtanh

from replaykit.backend.graph_capture import CapturedFunction
from replaykit.backend.matmul import batched_matmul

FUNCTIONS = {
    "arithmetic": lambda x, y: (1 - x) * y / 3 + (-x).abs() ** 2 - x**1,
    "relu": lambda x, y: x.relu() + (y * 2).relu_(),
    "broadcast": lambda x, y: x * y[:, :1] - y[0, 0, 0],
    "comparison": lambda x, y: (x > 0) & (x <= y) | (x < -1) & (y >= 0.5),
    "in place": lambda x, y: x.clone().mul_(y).sub_(2).add_(y, alpha=3).div_(4),
    "out": lambda x, y: torch.sum(x, 1, keepdim=True, out=x.new_empty(3, 1, 5)),
    "sum": lambda x, y: (x.sum(), x.sum(0), x.sum((1, 2)), x.sum((0, 2)), x.mT.sum(-1)),
    "mean": lambda x, y: (x.mean(), x.mean(1, keepdim=True), x.mean(-1)),
    "addcmul": lambda x, y: (x.addcmul(y, y[:, :1]), x.addcmul(y, y, value=2)),
    "gather": lambda x, y: tuple(x.gather(axis, y.argsort(axis)) for axis in (-1, 1)),
    "scatter": lambda x, y: (
        x.scatter_add(2, (y > 0).long(), y),
        torch.zeros_like(x).scatter_add_(-1, y.argmax(2, keepdim=True), y),
    ),
    "clamp": lambda x, y: (x.clamp(-0.5, 1), hardtanh(x, -1, 0.2), x.clamp(min=0), x.clamp(y, y)),
    "cat": lambda x, y: (
        torch.cat([x, y[..., 1:3]], -1),
        torch.cat([x[:, :1].expand(-1, 3, -1), y], 1),
        torch.cat([x.mT, y.mT]),
        torch.cat([x, y.double()]),
        torch.cat([x[0, 0], y[0, 0, :0]]),
    ),
    "contiguous": lambda x, y: (
        x[..., 1:3].contiguous(),
        x[:, None].expand(-1, 40, -1, -1).contiguous(),
        x[:, None].expand(-1, 40, -1, -1).mT.contiguous(),
    ),
    "copy": lambda x, y: (
        x.new_empty(3, 5, 4).copy_(y.mT),
        x.clone().copy_(y[0, :, :1]),
        x.clone().copy_(y > 0),
        x.clone()[0, 0, 0].copy_(y[2, 1, 0]),
    ),
    "extrema": lambda x, y: (x.amax(2), x.amin(1), x.amax()),
}


class Owner:
    capture = True


def capture(function):
    return CapturedFunction(function, torch.device("cpu"), Owner())


@pytest.mark.parametrize("name", FUNCTIONS)
def test_replay_matches_torch_and_the_capturing_call(name):
    function, captured = FUNCTIONS[name], capture(FUNCTIONS[name])
    first, second = np.random.default_rng(0).standard_normal((2, 2, 3, 4, 5), np.float32)
    second[0, 1, 2, 3], second[0, 2, 0, 0] = np.nan, np.inf
    during_capture = captured(*first)
    actual, expected = captured(*second), function(*torch.from_numpy(second))
    if not isinstance(expected, tuple):
        actual, expected = (actual,), (expected,)
    torch.testing.assert_close(tuple(map(torch.from_numpy, actual)), expected, equal_nan=True)
    np.testing.assert_equal(captured(*first), during_capture)  # Resuming relies on equal bits.


@pytest.mark.parametrize("index", [-1, 2])
def test_replayed_gather_rejects_an_index_out_of_bounds(index):
    gather, x = capture(lambda x, index: x.gather(0, index)), np.float32([3, 4])
    assert gather(x, np.array([1])) == 4
    with pytest.raises(IndexError, match="out of bounds"):
        gather(x, np.array([index]))


def test_unused_result_is_dropped_from_the_tape():
    def double(x):
        (x + 1).exp().sum()
        batched_matmul(x.view(1, 1, 1).expand(1, 2, 1), x.view(1, 1, 1))
        return x * 2

    captured = capture(double)
    assert [captured(np.float32([value]))[0] for value in (1, 4)] == [2, 8]
    ((segment,),) = (graph.segments for graph in captured._graphs.values())
    assert len(segment.args[0]) == 1
