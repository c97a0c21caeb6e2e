"""A pack's networks as ordinary torch modules, for reference implementations of one run."""

import torch
from torch import nn


def to_plain_network(stacked, index):
    """One of a pack's networks as torch.nn layers."""
    layers, parameters = [], stacked.weights_and_biases
    for layer, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
        layers.append(nn.Linear(*weight.shape[1:]))
        layers[-1].load_state_dict({"weight": weight[index].T, "bias": bias[index, 0]})
        if layer < len(stacked.norms):
            norm = stacked.norms[layer]
            layers.append(nn.LayerNorm(weight.shape[2]))
            layers[-1].load_state_dict({"weight": norm.gain[index, 0], "bias": norm.bias[index, 0]})
        layers.append(type(stacked.activation)())
    return nn.Sequential(*layers[:-1])


def stack_parameters(networks, get_tensor):
    """Plain networks' parameters or gradients, in the order and layout of a stacked network."""

    def list_parameters(network):
        layers = sorted(network, key=lambda layer: isinstance(layer, nn.LayerNorm))
        return nn.ModuleList(layers).parameters()

    layers = zip(*map(list_parameters, networks), strict=True)
    return [torch.stack([torch.atleast_2d(get_tensor(p).t()) for p in layer]) for layer in layers]


def compute_plain_q(networks, state, action):
    """Q [critics, batch]."""
    return torch.stack([network(torch.cat([state, action], dim=1))[:, 0] for network in networks])
