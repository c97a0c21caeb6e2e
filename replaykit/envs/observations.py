"""Converting an environment's observations to what an agent and its replay take."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from replaykit.envs.channels import get_channel_axis
from replaykit.errors import UsageError

type KeyPath = tuple[str | int, ...]


class ObservationAdapter(gym.ObservationWrapper[Any, Any, Any]):
    """Makes images [channels, height, width], and other values flat, as `spaces.flatten` does.

    A Dict or Tuple that has an image becomes a dict, with nested keys joined by "/". Any other
    becomes one vector, as all do with `flatten`.
    """

    def __init__(
        self, env: gym.Env[Any, Any], channel_axis: str | None, *, flatten: bool = False
    ) -> None:
        super().__init__(env)
        leaves = dict(iter_leaves(env.observation_space))
        if flatten or not any(map(is_image_space, leaves.values())):
            leaves = {(): env.observation_space}
        self.leaves = {"/".join(map(str, path)): (path, space) for path, space in leaves.items()}
        """Field name -> its keys in the environment's observation, and its space there."""
        self.transposed_fields: set[str] = set()
        fields: dict[str, spaces.Space[Any]] = {}
        for name, (_, space) in self.leaves.items():
            if not is_image_space(space):
                fields[name] = spaces.flatten_space(space)
            elif get_channel_axis(env, space.shape, channel_axis) == "first":
                fields[name] = space
            else:
                self.transposed_fields.add(name)
                low, high = space.low.transpose(2, 0, 1), space.high.transpose(2, 0, 1)
                fields[name] = spaces.Box(low, high, dtype=low.dtype.type)
        self.is_dict = () not in leaves
        self.observation_space = spaces.Dict(list(fields.items())) if self.is_dict else fields[""]

    def observation(self, observation: Any) -> Any:
        fields = {}
        for name, (path, space) in self.leaves.items():
            value = reduce(getitem, path, observation)
            if name in self.transposed_fields:
                value = value.transpose(2, 0, 1)
            fields[name] = value if is_image_space(space) else spaces.flatten(space, value)
        return fields if self.is_dict else fields[""]

    def convert_batch(self, observations: Any) -> Any:
        """`observation` for observations whose arrays have a leading axis."""
        fields = {}
        for name, (path, space) in self.leaves.items():
            values = reduce(getitem, path, observations)
            if name in self.transposed_fields:
                values = values.transpose(0, 3, 1, 2)
            fields[name] = values if is_image_space(space) else _flatten_batch(space, values)
        return fields if self.is_dict else fields[""]


def adapt_observations(
    env: gym.Env[Any, Any], channel_axis: str | None, *, flatten: bool = False
) -> gym.Env[Any, Any]:
    """`env` inside an `ObservationAdapter`, unless its observations need no conversion."""
    space = env.observation_space
    if isinstance(space, spaces.Box) and space.shape:
        if len(space.shape) != 3 or get_channel_axis(env, space.shape, channel_axis) == "first":
            return env
    elif not space.is_np_flattenable:
        raise UsageError(
            f"observations have no fixed size: {space}. gym.wrappers.FilterObservation in "
            "`wrappers` can drop such fields"
        )
    return ObservationAdapter(env, channel_axis, flatten=flatten)


def to_record(observation: Any, dtype: Any) -> Any:
    """`observation` in the form that NumPy converts to `dtype`: a tuple, if that is structured."""
    names = np.dtype(dtype).names
    return tuple(observation[name] for name in names) if names else observation


def is_image_space(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def iter_leaves(space: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """The spaces inside nested Dicts and Tuples, in order, each with the keys that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, subspace in space.items() if isinstance(space, Mapping) else enumerate(space):
            yield from iter_leaves(subspace, (*path, key))
    else:
        yield path, space


def _flatten_batch(space: Any, values: Any) -> np.ndarray:
    columns = []
    for path, leaf in iter_leaves(space):
        rows = reduce(getitem, path, values)
        if not isinstance(leaf, spaces.Box | spaces.MultiBinary):
            rows = [spaces.flatten(leaf, row) for row in rows]
        columns.append(np.reshape(rows, (len(rows), -1)))
    return np.concatenate(columns, axis=1)
