"""Answers to a replay method's queries about the networks of its run."""

import copy
from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.backend.guards import ReferenceGuard, find_references
from replaykit.backend.tensors import to_array, to_tensors

MAX_QUERY_ROWS = 1_024
"""Rows per forward pass, which bounds the memory of a query about a whole replay."""

type SelectRun = Callable[[nn.Module], nn.Module]
"""From a network of a pack to that of one of its runs, as a pack of one."""


class QueriedAgent(Protocol):
    """The part of `Agent` that answers queries."""

    device: torch.device
    diverged: np.ndarray

    def compute_critic_values(
        self, select_run: SelectRun, observation: Tensor, action: Tensor
    ) -> Tensor: ...

    def compute_policy_actions(self, select_run: SelectRun, observation: Tensor) -> Tensor: ...

    def detect_divergence(self, values: np.ndarray) -> None: ...


def create_run_view(network: nn.Module, run: int, run_count: int) -> nn.Module:
    """A copy of `network` whose state is a view of the rows of `run`, and so stays current."""
    views = {}
    for tensor in network.state_dict(keep_vars=True).values():
        view = tensor.detach().chunk(run_count)[run]
        is_parameter = isinstance(tensor, nn.Parameter)
        views[id(tensor)] = nn.Parameter(view, requires_grad=False) if is_parameter else view
    return copy.deepcopy(network, memo=views)


class RunNetworks:
    """The `LearnerNetworks` of the pack's run of index `run`. No other run is computed."""

    def __init__(self, agent: QueriedAgent, run: int) -> None:
        self.agent, self.run = agent, run
        self._views: dict[nn.Module, tuple[nn.Module, ReferenceGuard]] = {}

    def compute_critic_values(self, observation: np.ndarray, action: np.ndarray) -> np.ndarray:
        return self._evaluate(self.agent.compute_critic_values, observation, action)

    def compute_policy_actions(self, observation: np.ndarray) -> np.ndarray:
        return self._evaluate(self.agent.compute_policy_actions, observation)

    def _select_run(self, network: nn.Module) -> nn.Module:
        if (run_count := len(self.agent.diverged)) == 1:
            return network
        if network not in self._views or self._views[network][1].find_change():
            guard = ReferenceGuard(find_references(network, set()))
            self._views[network] = create_run_view(network, self.run, run_count), guard
        return self._views[network][0]

    def _evaluate(self, function: Callable[..., Tensor], *inputs: np.ndarray) -> np.ndarray:
        device, outputs = self.agent.device, []
        # A user's module may sample noise, which must not advance the run's global generator.
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            for start in range(0, len(inputs[0]), MAX_QUERY_ROWS):
                chunk = tuple(array[None, start : start + MAX_QUERY_ROWS] for array in inputs)
                outputs.append(to_array(function(self._select_run, *to_tensors(chunk, device))[0]))
        output = np.concatenate(outputs)
        if np.isfinite(output).all():
            return output
        is_this_run = np.arange(len(self.agent.diverged)) == self.run
        self.agent.detect_divergence(np.where(is_this_run, np.nan, 0))
        return np.nan_to_num(output, posinf=0, neginf=0)
