"""What a replay method may know about the learner that it serves."""

from collections.abc import Set
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from replaykit.errors import UsageError
from replaykit.replay.task import TaskSpec

QUERY_METHODS = {"q_values": "compute_critic_values", "policy_actions": "compute_policy_actions"}
"""The entries of a component's `needs` that are queries, and the `LearnerNetworks` method of each.

They are not batch fields, so nobody reports them to `update` or `loss_weights`.
"""


class LearnerNetworks(Protocol):
    """The current networks of one run, as functions of NumPy arrays.

    Inputs are as in a batch, with any number n >= 1 of rows. A call changes no state and samples
    no random number. A learner needs only the methods that its replay method queries.
    """

    def compute_critic_values(self, observation: np.ndarray, action: np.ndarray, /) -> np.ndarray:
        """Q(s, a) of each online critic: [n, critics]."""

    def compute_policy_actions(self, observation: np.ndarray, /) -> np.ndarray:
        """The greedy or mean action at each observation: [n, ...], like a stored action."""


@dataclass(frozen=True, kw_only=True)
class LearnerSpec:
    """The learner's properties, as `replay.learner`. The defaults describe a user's own loop."""

    device: str = "cpu"
    """The torch device for a component's own network, such as "cuda:0"."""
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    """The precision of that network's matrix products."""
    action_count: int | None = None
    """The number of discrete actions, or None if actions are vectors of floats."""
    critic_count: int = 1
    """The length of the last axis of `batch.critic_errors`."""
    batch_size: int | None = None
    """Items per update, or None if unknown."""
    updates_per_step: tuple[float, ...] = (1.0,)
    """Gradient updates per environment step: one value for each run of the pack, or one for all."""
    networks: tuple[LearnerNetworks, ...] = ()
    """One for each run of the pack, or none. Components query them through `ReplayView`."""
    tasks: tuple[TaskSpec, ...] = (TaskSpec(),)
    """One for each run of the pack, or one for all."""

    def validate_queries(self, component_name: str, needs: Set[str], run: int) -> None:
        """Raise a UsageError unless the networks of `run` answer every query in `needs`."""
        for need in sorted(needs & QUERY_METHODS.keys()):
            if not (self.networks and hasattr(self.networks[run], QUERY_METHODS[need])):
                raise UsageError(
                    f"{component_name} needs {need}, so the buffer needs networks=, an object "
                    f"with the method {QUERY_METHODS[need]}"
                )
