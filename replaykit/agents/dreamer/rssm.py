"""The recurrent state-space model. Its state is a deterministic h and a categorical z.

Sequence model        h_t = f(h_{t−1}, z_{t−1}, a_{t−1})
Prior (dynamics)      ẑ_t ~ p(ẑ_t | h_t)
Posterior (encoder)   z_t ~ q(z_t | h_t, x_t)
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from replaykit.agents.dreamer.distributions import apply_unimix, sample_one_hot
from replaykit.agents.dreamer.layers import DenseBlock, Linear, init_constant
from replaykit.agents.dreamer.sizes import Size
from replaykit.backend.matmul import linear
from replaykit.core.rng import BatchedRNG

CLASS_AXIS = 2
"""In probabilities [runs, batch, classes, variables]."""


class LatentState(NamedTuple):
    """Each field is [runs, batch, units]."""

    h: Tensor
    z: Tensor

    @property
    def features(self) -> Tensor:
        """The concatenation [h, z], which the heads take as input."""
        return torch.cat(self, dim=2)


def select_state(mask: Tensor, if_true: LatentState, if_false: LatentState) -> LatentState:
    """`torch.where` for states, with `mask` [runs, batch, 1]."""
    h = torch.where(mask, if_true.h, if_false.h)
    return LatentState(h, torch.where(mask, if_true.z, if_false.z))


def concatenate_states(states: list[LatentState]) -> LatentState:
    """Consecutive `states` as one time-major batch."""
    return LatentState(*(torch.cat(tensors, dim=1) for tensors in zip(*states, strict=True)))


class RSSM(nn.Module):
    """The recurrent state-space model: a deterministic state h, and categorical latents z."""

    def __init__(self, rng: BatchedRNG, size: Size, action_size: int, embedding_size: int) -> None:
        super().__init__()
        self.size = size
        h_size, z_size, width = size.recurrent, size.stochastic_size, size.width
        self.start = init_constant(rng, 0, 1, h_size)
        self.mix = DenseBlock(rng, z_size + action_size, width)
        self.gates = DenseBlock(rng, h_size + width, 3 * h_size, activation=False)
        self.prior_hidden = DenseBlock(rng, h_size, width)
        self.prior_logits = Linear(rng, width, z_size)
        self.posterior_hidden = DenseBlock(rng, h_size + embedding_size, width)
        self.posterior_logits = Linear(rng, width, z_size)

    def compute_initial_state(self) -> LatentState:
        """The state before an episode, as a batch of one: a learned h and its prior's mode."""
        h = self.start.tanh()
        prior = self.compute_prior(h.detach())
        mode = torch.zeros_like(prior)
        mode.scatter_(CLASS_AXIS, prior.argmax(CLASS_AXIS, keepdim=True), 1.0)
        return LatentState(h, mode.flatten(2))

    def compute_next_h(self, state: LatentState, action: Tensor) -> Tensor:
        """The sequence model: one step of a GRU with LayerNorm."""
        x = self.mix(torch.cat([state.z, action], dim=2))
        reset, candidate, update = self.gates(torch.cat([state.h, x], dim=2)).chunk(3, dim=2)
        return torch.lerp(state.h, (reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())

    def compute_prior(self, h: Tensor) -> Tensor:
        """p(z | h) as probabilities [runs, batch, classes, variables]."""
        return self._to_probabilities(self.prior_logits(self.prior_hidden(h)))

    def imagine_step(self, state: LatentState, action: Tensor, noise: Tensor) -> LatentState:
        """One step with z from the prior. `noise` [runs, batch, 1, variables] is uniform."""
        h = self.compute_next_h(state, action)
        return LatentState(h, sample_one_hot(self.compute_prior(h), noise, CLASS_AXIS).flatten(2))

    def observe_sequence(
        self,
        state: LatentState | None,
        embedding: Tensor,
        action: Tensor,
        first: Tensor,
        noise: Tensor,
    ) -> tuple[LatentState, Tensor]:
        """Posterior states and probabilities q(z | h, x), from `state` or the initial state.

        `first` [runs, time, batch] marks episode starts. `embedding`, the preceding `action`,
        the uniform `noise` and both results are [runs, time × batch, ...].
        """
        batch_size, hidden = first.shape[2], self.posterior_hidden
        initial_state, first = self.compute_initial_state(), first.flatten(1)[..., None]
        state = state or initial_state
        # The embedding's term does not depend on h, so it is computed for all steps at once.
        h_weight, x_weight = hidden.weight.split([self.size.recurrent, embedding.shape[2]], dim=1)
        inputs = linear(embedding, x_weight), action * ~first, first, noise
        steps = zip(*(tensor.split(batch_size, 1) for tensor in inputs), strict=True)
        states, posteriors = [], []
        for x_term, action_t, first_t, noise_t in steps:
            h = self.compute_next_h(select_state(first_t, initial_state, state), action_t)
            activation = hidden.normalize_and_activate(linear(h, h_weight, x_term))
            posteriors.append(self._to_probabilities(self.posterior_logits(activation)))
            state = LatentState(h, sample_one_hot(posteriors[-1], noise_t, CLASS_AXIS).flatten(2))
            states.append(state)
        return concatenate_states(states), torch.cat(posteriors, dim=1)

    def _to_probabilities(self, logits: Tensor) -> Tensor:
        logits = logits.unflatten(2, (self.size.classes, self.size.variables))
        return apply_unimix(logits, CLASS_AXIS)
