"""The form in which every reader returns its data."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np


class Episode(NamedTuple):
    """T consecutive steps of one episode, in the environment's units."""

    observations: Any
    """[T + 1, ...]: an array, or nested dicts and tuples of arrays."""
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    """bool [T]: bootstrapping stops here."""


class Dataset(NamedTuple):
    episodes: Iterator[Episode]
    observation_space: Any = None
    action_space: Any = None
    """The Gymnasium spaces, if the format records them."""
    has_unit_actions: bool = False
    """If true, Box actions are instead flat and scaled to [−1, 1], as Stable-Baselines3's are."""


def iter_arrays(values: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """The arrays in nested dicts, tuples or structured arrays, by their keys joined with "/"."""
    if isinstance(values, Mapping):
        items = list(values.items())
    elif isinstance(values, tuple):
        items = list(enumerate(values))
    elif names := (values := np.asarray(values)).dtype.names:
        items = [(key, values[key]) for key in names]
    else:
        yield name, values
        return
    for key, item in items:
        yield from iter_arrays(item, f"{name}/{key}" if name else str(key))
