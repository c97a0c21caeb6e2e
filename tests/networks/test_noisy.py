import numpy as np
import pytest
import torch

from replaykit.core.rng import BatchedRNG
from replaykit.networks.noisy import NoisyLinear, apply_noise, sample_noise_factors


def make_layer(inputs, outputs, runs=2):
    return NoisyLinear(BatchedRNG(range(runs), "weights"), inputs, outputs, 0.1)


def sample_factors(noisy):
    return torch.from_numpy(sample_noise_factors([noisy], BatchedRNG(range(2), "noise")))


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 5, 3), (32, 5, 3), (32, 576, 256)])
def test_output_and_gradients_match_the_equation_under_autograd(rows, inputs, outputs):
    noisy = make_layer(inputs, outputs)
    x = torch.randn(2, rows, inputs, generator=torch.manual_seed(0), requires_grad=True)
    with apply_noise([noisy], sample_factors(noisy)):
        with torch.no_grad():  # As double Q-learning calls it first.
            noisy(x)
        actual = noisy(x)
    e = torch.from_numpy(BatchedRNG(range(2), "noise").normal(1, inputs + outputs))
    input_noise, output_noise = (e.sign() * e.abs().sqrt()).split([inputs, outputs], 2)
    weight = noisy.weight + noisy.weight_sigma * (input_noise.mT @ output_noise)
    expected = x @ weight + noisy.bias + noisy.bias_sigma * output_noise

    def append_gradients(y):
        return y, *torch.autograd.grad(y.square().sum(), [x, *noisy.parameters()])

    for a, b in zip(append_gradients(actual), append_gradients(expected), strict=True):
        torch.testing.assert_close(a, b, atol=1e-3, rtol=1e-4)


def test_noise_is_fixed_within_its_block_and_absent_outside():
    noisy, x = make_layer(4, 3), torch.ones(2, 1, 4)
    with apply_noise([noisy], sample_factors(noisy)):
        noisy_output = noisy(x)
        assert torch.equal(noisy_output, noisy(x))
    torch.testing.assert_close(noisy(x), x @ noisy.weight + noisy.bias)
    assert not torch.allclose(noisy_output, noisy(x))


def test_initial_parameters_scale_with_the_inputs():
    noisy = make_layer(100, 50)
    assert noisy.weight.abs().max().item() == pytest.approx(0.1, abs=1e-3)
    for sigma in (noisy.weight_sigma, noisy.bias_sigma):
        np.testing.assert_allclose(sigma.detach(), 0.01, rtol=1e-6)
