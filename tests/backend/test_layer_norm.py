import pytest
import torch

from replaykit.backend.fused_ops import apply_layer_norm


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 3), (3, 8, 64), (2, 3, 197)])
@pytest.mark.parametrize("offset", [0, 100])
def test_values_and_gradients_equal_torchs_in_float64(shape, offset):
    generator = torch.Generator().manual_seed(0)
    parameter_shape = (shape[0], 1, shape[2])
    x, gain, bias, grad = (
        torch.randn(size, generator=generator)
        for size in (shape, parameter_shape, parameter_shape, shape)
    )
    results = []
    for dtype in (torch.float32, torch.float64):  # Only float32 has the fused kernel.
        inputs = [tensor.to(dtype).clone().requires_grad_() for tensor in (x + offset, gain, bias)]
        output = apply_layer_norm(*inputs, 1e-3)
        results.append([output, *torch.autograd.grad(output, inputs, grad.to(dtype))])
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=2e-4)


def test_nan_stays_in_its_row():
    x = torch.arange(24.0).view(2, 3, 4)
    x[1, 2, 0] = torch.nan
    output = apply_layer_norm(x, torch.ones(2, 1, 4), torch.zeros(2, 1, 4))
    assert output.isnan().sum(2).tolist() == [[0, 0, 0], [0, 0, 4]]
