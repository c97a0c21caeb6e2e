"""The interface between an agent and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from replaykit.backend.graph_capture import (
    Capturable,
    CapturedFunction,
    call_on_host,
    is_capture_enabled,
)
from replaykit.backend.tensors import TensorBatch, to_array
from replaykit.core.checkpoint import Stateful
from replaykit.core.jobs import Table
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.envs.pack import Step
from replaykit.errors import UsageError
from replaykit.networks.stacked_module import StackedModule
from replaykit.replay.batch import Batch
from replaykit.replay.learner import LearnerSpec
from replaykit.replay.pack import PackReplay
from replaykit.training.hyperparameters import Hyperparameters
from replaykit.training.queries import RunNetworks, SelectRun

type Policy = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""(observation [runs, envs, ...], first [runs, envs]) -> action. It may have recurrent state."""


@runtime_checkable
class Observer(Protocol):
    """A policy that also receives the result of each step."""

    def observe(self, step: Step, /) -> None: ...


class Agent[S: Hyperparameters](Capturable, Stateful, ABC):
    """The learners of a pack. Every attribute is checkpointed.

    One update trains all runs, so updates need no mask: runs with different update rates differ
    in how often they act. A run that has ended is still computed, and its results are ignored.
    """

    checkpoint_exclude = ("runs", "settings", "seeds", "device", "spaces")

    critic_count = 1
    has_custom_modules = False
    """If true, a setting holds a user's module, which may run any Python and is never captured."""
    reset_count = 0
    """How many times `reset_networks` has been called."""
    extends_warmup: np.ndarray | None = None
    """If set, the mask [runs] of the runs whose warm-up continues past `warmup_steps`."""
    policy_network: nn.Module
    """All parameters needed for acting. A run's slice is saved as its policy when it ends."""

    def __init__(self, runs: Sequence[S], seeds: Sequence[Seed], device: torch.device) -> None:
        self.runs, self.seeds, self.device = runs, seeds, device
        self.settings = settings = runs[0]
        """For the settings that all runs of the pack have in common."""
        self.spaces = settings.get_spaces()
        self.replay = PackReplay(
            settings.get_layout(),
            settings.create_windows(runs),
            [run.replay for run in runs],
            seeds,
            max(run.get_item_capacity() for run in runs),
            envs=settings.envs,
            total_steps=self.stack_setting("steps"),
            learner=LearnerSpec(
                device=str(device),
                precision=getattr(settings, "precision", "float32"),
                action_count=self.spaces.action_count,
                critic_count=self.critic_count,
                batch_size=settings.batch_size,
                updates_per_step=tuple(run.updates_per_step for run in runs),
                networks=tuple(RunNetworks(self, run) for run in range(len(runs))),
                tasks=tuple(run.get_task_spec() for run in runs),
            ),
        )
        self.steps = np.zeros(len(runs), np.int64)
        self.updates = 0
        """The training loop increments `steps` per run, and `updates` per pack."""
        self.diverged = np.zeros(len(runs), bool)

    @abstractmethod
    def act(self, observation: np.ndarray, first: np.ndarray, active: np.ndarray) -> np.ndarray:
        """Actions [runs, envs, ...] for `observation` [runs, envs, ...].

        `first` [runs, envs] marks the start of an episode. The state of a run must not change
        where `active` [runs] is false.
        """

    def observe(self, step: Step, active: np.ndarray) -> None:
        """Store `step` for the `active` runs."""
        self.replay.add(*step, active=active)

    @abstractmethod
    def update(self) -> None:
        """Apply one gradient update to every run."""

    @abstractmethod
    def make_evaluation_policy(self, rng: BatchedRNG) -> Policy:
        """A new policy that does not modify the agent, and samples from `rng`."""

    def compute_critic_values(
        self, select_run: SelectRun, observation: Tensor, action: Tensor
    ) -> Tensor:
        """Q [1, batch, critics] of one run, if the settings' `supplies` has `q_values`.

        `select_run(network)` is that run's part of `network`. The inputs are [1, batch, ...].
        """
        raise UsageError(f"{type(self).__name__} must define compute_critic_values for q_values")

    def compute_policy_actions(self, select_run: SelectRun, observation: Tensor) -> Tensor:
        """Likewise, the actions [1, batch, ...] without exploration, for `policy_actions`."""
        raise UsageError(
            f"{type(self).__name__} must define compute_policy_actions for policy_actions"
        )

    def reset_networks(self) -> None:
        """Re-initialize every network and optimizer, for the setting `reset_interval`."""
        raise UsageError(f"{type(self).__name__} must define reset_networks for reset_interval")

    def pop_metrics(self, run: int) -> dict[str, float]:
        """The agent's columns of curves.csv for `run`, over the interval since the last call."""
        return {}

    def compute_scores(self, run: int, curves: Mapping[str, np.ndarray]) -> dict[str, float]:
        """The agent's columns of runs.csv for `run`, given its columns of curves.csv."""
        return {}

    def get_tables(self, run: int) -> Mapping[str, Table]:
        """Additional tables for `run`, each exported as <name>.csv."""
        return {}

    def wrap_tensor_function(self, function: Callable[..., Any]) -> CapturedFunction:
        """Adapt `function`, from tensors to tensors, to take and return NumPy arrays.

        It runs as plain torch, unless the agent's exact class sets `capture = True`. Then its
        kernels are captured once and replayed, so it must run the same operations on every call.
        `function` is a method of the agent or of a helper, and reads its networks from that object.
        """
        owner = getattr(function, "__self__", self)
        capture = is_capture_enabled(self) and not self.has_custom_modules
        return CapturedFunction(function, self.device, owner, capture=capture)

    def stack_setting(self, name: str) -> np.ndarray:
        """The values [runs] of the setting `name`."""
        return np.array([getattr(run, name) for run in self.runs])

    def make_rng(self, purpose: str, member_count: int | None = None) -> BatchedRNG:
        """One generator per run, or per member of each run's ensemble of `member_count`.

        Each is seeded by the run's seed and `purpose`, and differently after each reset.
        """
        seeds = self.seeds
        if member_count:
            seeds = [(*np.ravel(seed), member) for seed in seeds for member in range(member_count)]
        return BatchedRNG(seeds, f"{purpose} {self.reset_count}" if self.reset_count else purpose)

    def detect_divergence(self, values: np.ndarray) -> None:
        """End the runs whose `values` [runs, ...] are not finite, before they reach the replay."""
        finite = np.isfinite(values)
        if np.count_nonzero(finite) < finite.size:  # Several times as fast as `all`.
            diverged = ~finite.reshape(len(finite), -1).all(axis=1) & self.replay.active
            self.diverged |= diverged
            self.replay.deactivate_runs(diverged)

    def compute_loss_weights(self, batch: TensorBatch, **reports: Tensor) -> Tensor | None:
        """The replay method's loss weights [runs, batch, critics], or None if it has none.

        `reports` are the fields that the method may need, such as `td_error` [runs, batch].
        """

        def compute_on_host(batch: Batch, reports: dict[str, np.ndarray]) -> np.ndarray:
            if "td_error" in reports:
                self.detect_divergence(reports["td_error"])
            weights = self.replay.loss_weights(batch, **reports)
            assert weights is not None
            return weights if weights.ndim == 3 else weights[..., None].repeat(self.critic_count, 2)

        if not self.replay.weights:
            return None
        return call_on_host(self.device, compute_on_host, batch, reports)

    def validate_run_axis(self) -> None:
        """Reject a parameter that the runs of a pack would share, as in `nn.Linear`."""
        if (run_count := len(self.runs)) == 1:
            return
        layers = [
            named_layer
            for attribute, value in (vars(self) | {"policy_network": self.policy_network}).items()
            if isinstance(value, nn.Module)
            for named_layer in _iter_layers(value, attribute)
        ]
        for prefix, layer in layers:
            # A stock layer has no run axis, even if its first size equals the number of runs.
            is_stock_layer = type(layer).__module__.startswith("torch.nn") and not isinstance(
                layer, nn.ParameterList | nn.ParameterDict
            )
            for name, parameter in layer.named_parameters(prefix, recurse=False):
                if is_stock_layer or not parameter.ndim or len(parameter) % run_count:
                    raise UsageError(
                        f"{type(self).__name__}.{name} has shape {list(parameter.shape)}, "
                        f"without a leading axis of {run_count} runs: use the layers of "
                        "replaykit.networks, or return 1 from the settings' get_max_pack_size"
                    )

    def export_policy(self, run: int) -> dict[str, np.ndarray]:
        """The `policy_network` state of `run`, as that of a pack of one."""
        run_index = slice(run, run + 1) if len(self.runs) > 1 else ...
        state = self.policy_network.state_dict()
        return {name: to_array(tensor[run_index]).copy() for name, tensor in state.items()}


def _iter_layers(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """`named_modules`, without those that a `StackedModule` has given a run axis."""
    if not isinstance(module, StackedModule):
        yield prefix, module
        for name, child in module.named_children():
            yield from _iter_layers(child, f"{prefix}.{name}")
