"""Adam and target networks, for parameters with a leading axis of runs."""

import copy
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from replaykit.backend.fused_ops import apply_adam, copy_tensors, lerp_tensors
from replaykit.core.checkpoint import Stateful


class Adam(Stateful):
    """Adam is elementwise, so only clipping to `max_norm` has to treat each run separately.

    It calls a fused kernel directly: torch.optim costs more per step than a small network's
    update, takes a second to import, and cannot be captured on a CPU.
    """

    checkpoint_exclude = ("parameters",)
    guarded_attributes = ("learning_rate", "epsilon", "betas", "max_norm", "parameters")

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        *,
        epsilon: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        max_norm: float | None = None,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.learning_rate, self.epsilon, self.betas = learning_rate, epsilon, betas
        self.max_norm = max_norm
        self.exp_avg = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.exp_avg_sq = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.steps = torch.zeros((), device=self.parameters[0].device)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        """One step with `gradients`, one for each parameter."""
        # The kernel reads raw memory, so a gradient must have its parameter's layout.
        gradients = [gradient.contiguous() for gradient in gradients]
        if self.max_norm is not None:
            gradients = clip_gradients_per_run(gradients, self.max_norm)
        self.steps += 1
        state = self.exp_avg, self.exp_avg_sq, self.steps
        apply_adam(self.parameters, gradients, *state, self.learning_rate, self.betas, self.epsilon)


type Optimizer = Adam | torch.optim.Optimizer
"""An eager agent may use any `torch.optim` optimizer."""


def minimize_loss(optimizer: Optimizer, loss: Tensor) -> None:
    """Take one step of `optimizer`. `loss` must be a sum over runs, never a mean across them."""
    gradients = torch.autograd.grad(loss, list_parameters(optimizer), materialize_grads=True)
    apply_gradients(optimizer, gradients)


def reset_training(network: nn.Module, initial_network: nn.Module, optimizer: Optimizer) -> None:
    """Copy `initial_network` into `network`, and clear the state of `optimizer`.

    Both change in place, so captured functions stay valid.
    """
    network.load_state_dict(initial_network.state_dict())
    if isinstance(optimizer, Adam):
        for tensor in (*optimizer.exp_avg, *optimizer.exp_avg_sq, optimizer.steps):
            tensor.zero_()
    else:
        optimizer.state.clear()


def list_parameters(optimizer: Optimizer) -> list[Tensor]:
    """The tensors that `optimizer` updates."""
    if isinstance(optimizer, Adam):
        return optimizer.parameters
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def apply_gradients(optimizer: Optimizer, gradients: Sequence[Tensor]) -> None:
    """Take one step with `gradients`, given in the order of `list_parameters(optimizer)`."""
    if isinstance(optimizer, Adam):
        optimizer.step(gradients)
        return
    for parameter, gradient in zip(list_parameters(optimizer), gradients, strict=True):
        parameter.grad = gradient.contiguous()
    optimizer.step()


def clip_gradients_per_run(gradients: Sequence[Tensor], max_norm: float) -> list[Tensor]:
    """Scale each run's `gradients` [runs, ...] to a joint norm of at most `max_norm`."""
    norms = torch.stack([torch.linalg.vector_norm(g.view(len(g), -1), dim=1) for g in gradients])
    scale = (max_norm / (torch.linalg.vector_norm(norms, dim=0) + 1e-6)).clamp_(max=1)
    return [gradient * scale.view(-1, *[1] * (gradient.ndim - 1)) for gradient in gradients]


class TargetNetwork[Network: nn.Module](Stateful):
    """`network` is a copy of `online` that takes no gradient."""

    def __init__(self, online: Network) -> None:
        self.network = copy.deepcopy(online).requires_grad_(False)

    @torch.no_grad()
    def hard_update(self, run_mask: Tensor | None = None, *, online: Network) -> None:
        """Copy the state of `online`, of every run or only where `run_mask` [runs] is true."""
        targets, sources = [*self.network.state_dict().values()], [*online.state_dict().values()]
        if run_mask is None:
            copy_tensors([*targets], [*sources])
        else:
            for target, source in zip(targets, sources, strict=True):
                target[run_mask] = source[run_mask]

    @torch.no_grad()
    def soft_update(self, rate: float, *, online: Network) -> None:
        """Polyak averaging: target ← target + `rate` · (`online` − target). Buffers are copied."""
        if buffers := [*self.network.buffers()]:
            copy_tensors([*buffers], [*online.buffers()])
        lerp_tensors([*self.network.parameters()], [*online.parameters()], rate)
