"""R2D2's dueling recurrent Q-network (Kapturowski et al., 2019)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from replaykit.backend.matmul import linear
from replaykit.backend.tensors import TensorBatch, one_hot
from replaykit.core.rng import BatchedRNG
from replaykit.networks.inputs import normalize_observation
from replaykit.networks.lstm import LSTM
from replaykit.networks.mlp import MLP, init_fan_in_uniform, make_parameter
from replaykit.networks.torso import Conv, Torso


class RecurrentInputs(NamedTuple):
    """What the network reads at each step: [runs, batch, steps, ...]."""

    observation: Tensor
    previous_action: Tensor
    previous_reward: Tensor
    begun: Tensor | None
    """False at the padding before an episode's start, if there may be any."""

    @classmethod
    def from_batch(
        cls, batch: TensorBatch, steps: slice = slice(None), *, padded: bool = False
    ) -> Self:
        observation = batch.observation[:, :, steps]
        return cls(
            normalize_observation(observation.flatten(1, 2)).unflatten(1, observation.shape[1:3]),
            batch.previous_action[:, :, steps],
            batch.previous_reward[:, :, steps],
            batch.mask[:, :, steps] if padded else None,
        )


class RecurrentQNetwork(nn.Module):
    """Torso, dense layer, LSTM, and value and advantage heads, all `width` units wide.

    If not `recurrent`, a dense layer replaces the LSTM, and the state is empty.
    """

    def __init__(
        self,
        rng: BatchedRNG,
        shape: Sequence[int],
        convolutions: Sequence[Conv],
        width: int,
        actions: int,
        *,
        recurrent: bool = True,
        previous_inputs: bool = True,
    ) -> None:
        super().__init__()
        self.actions, self.previous_inputs = actions, previous_inputs
        self.state_size = 2 * width * recurrent
        self.torso = Torso(rng, shape, convolutions)
        self.encoder = MLP(rng, [self.torso.features, width])
        inputs = width + (actions + 1) * previous_inputs
        self.core = (LSTM if recurrent else _FeedforwardCore)(rng, inputs, width)
        self.heads = DuelingHeads(rng, width, actions)

    def forward(self, inputs: RecurrentInputs, state: Tensor) -> tuple[Tensor, Tensor]:
        """Action values [runs, batch, steps, actions], and the state after the last step."""
        hidden, state = self.unroll(inputs, state)
        return self.heads(hidden), state

    def unroll(self, inputs: RecurrentInputs, state: Tensor) -> tuple[Tensor, Tensor]:
        """The core's output [runs, batch, steps, width], and the state after the last step."""
        x = self.encoder(self.torso(inputs.observation.flatten(1, 2))).relu()
        x = x.unflatten(1, inputs.observation.shape[1:3])
        if self.previous_inputs:
            action = one_hot(inputs.previous_action, self.actions)
            x = torch.cat([x, action, inputs.previous_reward[..., None]], dim=3)
        return self.core(x, state, inputs.begun)

    @torch.no_grad()
    def burn_in(self, prefix: RecurrentInputs, state: Tensor) -> Tensor:
        """The state after steps that carry no loss."""
        return self.unroll(prefix, state)[1]


class RecurrentBatch(NamedTuple):
    """A batch of windows, ready for a network."""

    state: Tensor
    prefix: RecurrentInputs | None
    inputs: RecurrentInputs
    """From the anchor on."""

    @classmethod
    def from_batch(cls, batch: TensorBatch, burn_in: int) -> Self:
        prefix = RecurrentInputs.from_batch(batch, slice(burn_in), padded=True) if burn_in else None
        return cls(
            batch.initial_state, prefix, RecurrentInputs.from_batch(batch, slice(burn_in, None))
        )

    def values(self, network: RecurrentQNetwork) -> Tensor:
        """Q from the anchor on. Each network burns in for itself, from the same state."""
        state = network.burn_in(self.prefix, self.state) if self.prefix else self.state
        return network(self.inputs, state)[0]


class DuelingHeads(nn.Module):
    """Q = V + A − mean A, where V and A each have a hidden layer (Wang et al., 2016).

    Q is linear in the two hidden layers, so the sum is taken over the output weights, which are
    far fewer than the outputs. Products keep features first, as the LSTM leaves them.
    """

    def __init__(self, rng: BatchedRNG, width: int, actions: int) -> None:
        super().__init__()
        self.hidden_weight, self.hidden_bias = _init_transposed_layer(rng, width, 2 * width)
        self.weight, self.bias = _init_transposed_layer(rng, width, 1 + actions)
        """Row 0 gives V from the first half of the hidden units; the rest, A from the second."""

    def forward(self, x: Tensor) -> Tensor:
        """[runs, batch, steps, width] to [runs, batch, steps, actions]."""
        columns = x.transpose(1, 3).flatten(2)
        hidden = linear(self.hidden_weight, columns, self.hidden_bias).relu_()
        weight = torch.cat(_split_value_and_advantage(self.weight), dim=2)
        q = linear(weight, hidden, torch.add(*_split_value_and_advantage(self.bias)))
        return q.unflatten(2, (x.shape[2], x.shape[1])).transpose(1, 3)


def _init_transposed_layer(rng: BatchedRNG, inputs: int, outputs: int) -> list[nn.Parameter]:
    return [
        make_parameter(values.mT.copy()) for values in init_fan_in_uniform(rng, inputs, outputs)
    ]


def _split_value_and_advantage(rows: Tensor) -> tuple[Tensor, Tensor]:
    value, advantage = rows.split([1, rows.shape[1] - 1], dim=1)
    return value.expand_as(advantage), advantage - advantage.mean(dim=1, keepdim=True)


class _FeedforwardCore(nn.Module):
    def __init__(self, rng: BatchedRNG, inputs: int, width: int) -> None:
        super().__init__()
        self.layer = MLP(rng, [inputs, width])

    def forward(self, x: Tensor, state: Tensor, begun: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.layer(x.flatten(1, 2)).relu().unflatten(1, x.shape[1:3]), state
