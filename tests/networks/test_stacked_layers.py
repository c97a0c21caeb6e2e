import torch

from replaykit.core.rng import BatchedRNG
from replaykit.networks.mlp import MLP
from replaykit.networks.optimizer import Adam, TargetNetwork, minimize_loss


def copy_to_torch(stacked, run):
    parameters, layers = list(stacked.parameters()), []
    for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
        layer = torch.nn.Linear(*weight.shape[1:])
        layer.weight.data, layer.bias.data = weight.data[run].T.clone(), bias.data[run, 0].clone()
        layers += [layer, torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


def test_stacked_training_matches_torch_one_run_at_a_time():
    torch.manual_seed(0)
    stacked = MLP(BatchedRNG([0, 1], "weights"), [5, 7, 6, 3])
    references = [copy_to_torch(stacked, run) for run in range(2)]
    optimizers = [torch.optim.Adam(network.parameters(), 0.01) for network in references]
    stacked_optimizer = Adam(stacked.parameters(), 0.01, max_norm=1.0)
    for step in range(5):
        # Only the second run's gradient is large enough to clip, and by a varying amount.
        x = torch.randn(2, 4, 5) * torch.tensor([0.01, 10.0 * step]).view(2, 1, 1)
        minimize_loss(stacked_optimizer, stacked(x).square().mean(dim=(1, 2)).sum())
        for network, optimizer, run_input in zip(references, optimizers, x, strict=True):
            optimizer.zero_grad()
            network(run_input).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()

    x = torch.randn(2, 4, 5, requires_grad=True)
    actual, expected = stacked(x), torch.stack([references[0](x[0]), references[1](x[1])])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (actual, expected)))


def test_target_changes_only_on_soft_or_hard_update():
    online = MLP(BatchedRNG([0], "weights"), [1, 1])
    target, x = TargetNetwork(online), torch.zeros(1, 1, 1)
    before = target.network(x).item()
    list(online.parameters())[1].data += 4
    assert target.network(x).item() == before
    target.soft_update(0.25, online=online)
    torch.testing.assert_close(target.network(x).item(), before + 1, atol=1e-6, rtol=0)
    target.hard_update(online=online)
    assert target.network(x).item() == online(x).item()
