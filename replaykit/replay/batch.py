"""A sampled batch, and the names of the fields that a component may require."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

type Need = Literal[
    "td_error",
    "step_td_error",
    "loss",
    "critic_errors",
    "target_errors",
    "next_action",
    "probability",
    "min_probability",
    "transitions",
    "q_values",
    "policy_actions",
]
"""A `Batch` field that is computed only on request. `transitions` names no field: it requires
that items are transitions and that their loss is a critic's. `q_values` and `policy_actions` are
no fields either, but queries of the learner's networks."""


class Batch:
    """Named arrays with common leading axes: [B] for one run, and [runs, B] for a pack.

    The shapes below omit the run axis, and T is a window's length. A batch has only the fields
    that its windows and its learner provide. Extras are attributes too: a type checker sees them
    through `get_field`, or in a subclass that declares them.
    """

    slots: np.ndarray
    """int64 [B]: each item's index in the item table."""
    ids: np.ndarray
    """int64 [B]: the id of each item's anchor step."""
    observation: np.ndarray
    """[B, ...] for transitions, and [B, T, ...] for other windows. Index a Dict's by key."""
    action: np.ndarray
    """[B, ...] or [B, T, ...]."""
    reward: np.ndarray
    """float32: the n-step return [B], or per-step rewards [B, T]."""

    # From `Transitions`.
    discount: np.ndarray
    """float32 [B]: γ^k after k steps, or 0 after termination."""
    next_observation: np.ndarray
    """[B, ...]: the observation to bootstrap from."""

    # From `Sequences` and `Trajectories`.
    terminal: np.ndarray
    """bool [B, T]: bootstrapping stops here."""
    last: np.ndarray
    """bool [B, T]: the step ends its episode. `Sequences` only."""
    mask: np.ndarray
    """bool [B, T]: false at padding. `Sequences` only."""
    previous_action: np.ndarray
    """[B, T, ...]. `Sequences` only."""
    previous_reward: np.ndarray
    """float32 [B, T]. `Sequences` only."""
    first: np.ndarray
    """bool [B, T]: the row starts an episode or the window. `Trajectories` only."""
    step_ids: np.ndarray
    """int64 [B, T]: the step that led to each row, or −1. `Trajectories` only."""

    # Present if a component lists them in `needs`.
    probability: np.ndarray
    """float64 [B]: each item's sampling probability."""
    min_probability: np.ndarray
    """float64 [B]: the smallest sampling probability in the replay, repeated."""
    td_error: np.ndarray
    """[B]: the TD error, signed or not."""
    step_td_error: np.ndarray
    """[B, T]: the TD error of each row."""
    loss: np.ndarray
    """[B] or [B, T]: the unweighted loss."""
    critic_errors: np.ndarray
    """[B, critics]: TD target − Q(s, a)."""
    target_errors: np.ndarray
    """[B, critics]: TD target − the target network's Q(s, a)."""
    next_action: np.ndarray
    """[B, ...]: the policy's action at `next_observation`."""

    def __init__(self, **arrays: np.ndarray) -> None:
        self.__dict__ = arrays

    def __getitem__(self, index: Any) -> Self:
        """A batch with `index` applied to every field."""
        batch = object.__new__(type(self))
        batch.__dict__ = {name: array[index] for name, array in self.__dict__.items()}
        return batch

    def get_field(self, name: str) -> np.ndarray:
        """The field `name`, which may be an extra."""
        return self.__dict__[name]

    def with_fields(self, **arrays: np.ndarray) -> Self:
        """A shallow copy with `arrays` added or replaced."""
        batch = object.__new__(type(self))
        batch.__dict__ = self.__dict__ | arrays
        return batch

    def __repr__(self) -> str:
        fields = [f"{name}: {array.dtype}{list(array.shape)}" for name, array in vars(self).items()]
        return f"Batch({', '.join(fields)})"


class DictBatch(Batch):
    """A batch whose observations are dicts of arrays, instead of structured arrays."""

    def __getitem__(self, index: Any) -> Self:
        batch = object.__new__(type(self))
        batch.__dict__ = _map_arrays(lambda array: array[index], self.__dict__)
        return batch

    def __repr__(self) -> str:
        fields = _map_arrays(lambda array: f"{array.dtype}{list(array.shape)}", self.__dict__)
        return f"Batch({fields})".replace("'", "")


def _map_arrays(function: Callable[[np.ndarray], Any], arrays: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _map_arrays(function, value) if isinstance(value, dict) else function(value)
        for name, value in arrays.items()
    }
