"""Symlog, two-hot regression and categorical sampling (Hafner et al., 2023)."""

import torch
from torch import Tensor

UNIMIX_FRACTION = 0.01
BIN_LIMIT = 20.0
"""Two-hot bins are evenly spaced within ±BIN_LIMIT, on the symlog scale."""


def symlog(x: Tensor) -> Tensor:
    """sign(x) ln(|x| + 1)."""
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    """sign(x) (exp |x| − 1), the inverse of symlog."""
    # x.sign() is 0 at 0, which would make the gradient there 0 instead of 1.
    sign = torch.ones_like(x).copysign(x.detach())
    return sign * (sign * x).expm1()


def compute_two_hot_mean(logits: Tensor) -> Tensor:
    """symexp(Σ softmax(logits) · bins), of shape [...] for `logits` [..., bins]."""
    bins = torch.linspace(-BIN_LIMIT, BIN_LIMIT, logits.shape[-1], device=logits.device)
    return symexp(logits.softmax(-1) @ bins)


def compute_two_hot_loss(logits: Tensor, *targets: Tensor) -> Tensor:
    """The cross-entropy [...] of `logits` [..., bins], summed over `targets`, each [...].

    The mass of symlog(target) is split linearly between its two nearest bins.
    """
    max_index = logits.shape[-1] - 1
    symlog_targets = symlog(torch.stack(targets, dim=-1).detach())
    position = ((symlog_targets + BIN_LIMIT) * (max_index / (2 * BIN_LIMIT))).clamp(0, max_index)
    lower = position.nan_to_num().floor().clamp(max=max_index - 1)
    indices, upper_mass = torch.cat([lower, lower + 1], dim=-1).long(), position - lower
    log_probabilities = logits.log_softmax(-1).gather(-1, indices)
    return -(log_probabilities * torch.cat([1 - upper_mass, upper_mass], -1)).sum(-1)


def apply_unimix(logits: Tensor, dim: int = -1) -> Tensor:
    """0.99 softmax(logits) + 0.01 uniform along `dim`, which keeps log-probabilities finite."""
    return logits.softmax(dim) * (1 - UNIMIX_FRACTION) + UNIMIX_FRACTION / logits.shape[dim]


def sample_one_hot(probabilities: Tensor, uniform_samples: Tensor, dim: int = -1) -> Tensor:
    """A categorical sample along `dim`, with straight-through gradients.

    `uniform_samples` has the shape of `probabilities`, but size 1 along `dim`.
    """
    detached = probabilities.detach()
    index = (detached.cumsum(dim) <= uniform_samples).sum(dim, keepdim=True)
    index.clamp_(max=detached.shape[dim] - 1)
    sample = torch.zeros_like(detached).scatter_(dim, index, 1.0)
    return sample + (probabilities - detached) if probabilities.requires_grad else sample
