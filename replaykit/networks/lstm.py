"""An ensemble of LSTM layers (Hochreiter and Schmidhuber, 1997), with torch.nn.LSTM's equations."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from replaykit.backend.fused_ops import sigmoid_backward, tanh_backward
from replaykit.backend.matmul import batched_matmul
from replaykit.core.rng import BatchedRNG
from replaykit.networks.mlp import make_parameter, sample_symmetric_uniform


class LSTM(nn.Module):
    """i, f, o = σ(·) and g = tanh(·) of W [h, x, 1];  c′ = f c + i g;  h′ = o tanh c′."""

    def __init__(self, rng: BatchedRNG, inputs: int, width: int) -> None:
        super().__init__()
        self.weight = make_parameter(
            sample_symmetric_uniform(rng, width**-0.5, 4 * width, width + inputs + 1)
        )

    def forward(
        self, x: Tensor, state: Tensor, begun: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """h after each step of x [runs, batch, steps, inputs], and the state after the last.

        A state is h and c concatenated, [runs, batch, 2 · width]. No gradient passes through
        it, in or out. Until `begun` [runs, batch, steps] is true, a zero state stays zero.
        """
        if torch.is_grad_enabled():
            return _Unroll.apply(x, self.weight, state, begun)
        return _unroll(x, self.weight, state, begun).get_outputs()


class _SavedActivations(NamedTuple):
    """All are [steps, runs, features, batch], so that one gate of one run is contiguous."""

    inputs: Tensor
    """[h, x, 1]. This and `cells` have one more step, for the final state."""
    cells: Tensor
    gates: Tensor
    tanh_cells: Tensor
    """tanh c′."""

    def get_outputs(self) -> tuple[Tensor, Tensor]:
        hidden = self.inputs[1:, :, : self.cells.shape[2]]
        state = torch.cat([hidden[-1].mT, self.cells[-1].mT], dim=2)
        return hidden.permute(1, 3, 0, 2), state


def _unroll(x: Tensor, weight: Tensor, state: Tensor, begun: Tensor | None) -> _SavedActivations:
    runs, batch, steps, _ = x.shape
    width = state.shape[2] // 2
    inputs, cells, gates, tanh_cells = saved = _SavedActivations(
        # With the steps inside the features, the next layer reads all of h as one matrix.
        x.new_empty(runs, weight.shape[2], steps + 1, batch).permute(2, 0, 1, 3),
        x.new_empty(steps + 1, runs, width, batch),
        x.new_empty(steps, runs, 4 * width, batch),
        x.new_empty(steps, runs, width, batch),
    )
    inputs[0, :, :width], cells[0] = state.mT.chunk(2, dim=1)
    inputs[:-1, :, width:-1] = x.permute(2, 0, 3, 1)
    inputs[:-1, :, -1] = 1 if begun is None else begun.permute(2, 0, 1)
    if begun is not None:
        # Without input or bias, g = tanh 0, so nothing enters the cell.
        inputs[:-1, :, width:-1].mul_(inputs[:-1, :, -1:])

    h, c = inputs[:, :, :width].unbind(), cells.unbind()
    i, f, o, g = (gate.unbind() for gate in gates.chunk(4, dim=2))
    # tanh x = 2σ(2x) − 1, and on a CPU torch's σ can be ten times as fast as its tanh.
    minus_one = x.new_full((), -1)
    for t, (z, out, tanh_c) in enumerate(zip(inputs, gates, tanh_cells, strict=False)):
        batched_matmul(weight, z, out=out)
        g[t].add_(g[t])
        out.sigmoid_()
        torch.add(minus_one, g[t], alpha=2, out=g[t])
        torch.mul(f[t], c[t], out=c[t + 1]).addcmul_(i[t], g[t])
        torch.add(c[t + 1], c[t + 1], out=tanh_c).sigmoid_()
        torch.mul(o[t], torch.add(minus_one, tanh_c, alpha=2, out=tanh_c), out=h[t + 1])
    return saved


class _Unroll(torch.autograd.Function):
    """Backpropagation through time as one autograd node, instead of a dozen for each step."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, state: Tensor, begun: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        saved = _unroll(x, weight, state, begun)
        ctx.save_for_backward(weight, *saved)
        hidden, final = saved.get_outputs()
        ctx.mark_non_differentiable(final)
        return hidden, final

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        weight, inputs, cells, gates, tanh_cells = ctx.saved_tensors
        width = cells.shape[2]
        i, f, o, g = (gate.unbind() for gate in gates.chunk(4, dim=2))
        d_hidden = grads[0].permute(2, 0, 3, 1).unbind()
        d_weight, d_inputs = torch.zeros_like(weight), inputs.new_empty(inputs.shape)
        d_inputs[-1] = 0
        d_gates, dc = torch.empty_like(gates[0]), torch.zeros_like(cells[0])
        di, df, do, dg = d_gates.chunk(4, dim=1)
        d_sigmoids = d_gates[:, : 3 * width]
        for t in reversed(range(len(gates))):
            dh = d_inputs[t + 1, :, :width].add_(d_hidden[t])
            torch.mul(dh, tanh_cells[t], out=do)
            dc.addcmul_(tanh_backward(dh, tanh_cells[t], grad_input=dh), o[t])
            torch.mul(dc, g[t], out=di)
            torch.mul(dc, cells[t], out=df)
            tanh_backward(torch.mul(dc, i[t], out=dg), g[t], grad_input=dg)
            sigmoid_backward(d_sigmoids, gates[t, :, : 3 * width], grad_input=d_sigmoids)
            dc.mul_(f[t])
            batched_matmul(d_gates, inputs[t].mT, d_weight, out=d_weight)
            batched_matmul(weight.mT, d_gates, out=d_inputs[t])
        dx = d_inputs[:-1, :, width:-1].mul_(inputs[:-1, :, -1:])  # That row is `begun`.
        return dx.permute(1, 3, 0, 2).contiguous(), d_weight, None, None
