"""Ordinary torch modules, each written for one run, as one network of a pack."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


class StackedModule(nn.Module):
    """Holds the parameters and buffers of `modules` with a leading axis of members.

    Optimizers, gradient clipping and saved policies can then treat it like a built-in network.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.module = copy.deepcopy(modules[0])
        states = [module.state_dict() for module in modules]
        for name, tensor in self._get_state().items():
            tensor.data = torch.stack([state[name] for state in states])

    def _get_state(self) -> dict[str, Tensor]:
        """The module's `state_dict`, with each tied tensor listed once."""
        names = {tensor: name for name, tensor in self.module.state_dict(keep_vars=True).items()}
        return {name: tensor for tensor, name in names.items()}

    def forward(self, x: Any, *, members: Tensor | None = None, frozen: bool = False) -> Tensor:
        """Row i of `x`, a tensor or a dict of them, passes through member i or `members[i]`.

        The module is in training mode only when its parameters receive gradients.
        """
        self.module.train(torch.is_grad_enabled() and not frozen)
        state = {name: t.detach() if frozen else t for name, t in self._get_state().items()}
        if isinstance(x, Tensor):
            inputs: Sequence[Any] = x.contiguous().unbind()
        else:
            rows = zip(*(field.contiguous() for field in x.values()), strict=True)
            inputs = [dict(zip(x, row, strict=True)) for row in rows]
        indices = range(len(inputs)) if members is None else members.flatten().tolist()
        # One `unbind` has a cheaper backward pass than indexing once per member.
        slices = {name: t.unbind() if t.requires_grad else t for name, t in state.items()}
        outputs = []
        for index, member_input in zip(indices, inputs, strict=True):
            views = {name: tensors[index] for name, tensors in slices.items()}
            updated = views.copy()  # `functional_call` stores a reassigned buffer in this dict.
            outputs.append(functional_call(self.module, updated, (member_input,)))
            for name, view in views.items():
                if updated[name] is not view:
                    view.copy_(updated[name].detach())
        return torch.stack(outputs)
