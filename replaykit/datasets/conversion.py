"""Converting recorded episodes to the layout of a replay, or refusing those that do not fit."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import create_empty_array

from replaykit.datasets.episodes import Dataset, Episode, iter_arrays
from replaykit.envs.observations import ObservationAdapter, iter_leaves
from replaykit.envs.wrappers import list_stateful_wrappers
from replaykit.errors import UsageError
from replaykit.replay.layout import Layout
from replaykit.replay.task import TaskSpec

ACTION_TOLERANCE = 1e-3
"""How far a recorded action may exceed its Box through rounding, in half-widths."""


class EpisodeConverter:
    """Converts to the steps that `task` stores. Without its environment, data must fit `layout`."""

    def __init__(self, layout: Layout, task: TaskSpec) -> None:
        self.layout, self.has_unit_actions = layout, task.has_unit_actions
        env = task.make_env() if task.make_env else None
        self.adapter = env if isinstance(env, ObservationAdapter) else None
        prefix = "single_" if isinstance(env, VectorEnv) else ""
        raw_env = self.adapter.env if self.adapter else env
        observation_space: Any = getattr(raw_env, f"{prefix}observation_space", None)
        self.observation_space = observation_space
        self.action_space: Any = getattr(env, f"{prefix}action_space", None)
        shape, dtype = layout.observation
        self._stored_form = _describe_arrays(np.zeros((0, *shape), dtype))
        self._env_form = self.adapter and _describe_arrays(create_empty_array(observation_space, 0))
        if env and task.has_unit_actions and (wrappers := list_stateful_wrappers(env)):
            raise UsageError(
                f"prior data cannot be used with {type(wrappers[0]).__name__}, whose state changes "
                "the online steps but not the recorded ones"
            )

    def __repr__(self) -> str:
        """Equal for converters that give equal results."""
        transposed = self.adapter and sorted(self.adapter.transposed_fields)
        return repr(
            (
                self.layout,
                self.observation_space,
                self.action_space,
                transposed,
                self.has_unit_actions,
            )
        )

    def validate_spaces(self, dataset: Dataset) -> None:
        """Compare the spaces that `dataset` records, since arrays do not show all of a space."""
        if dataset.action_space is None or self.action_space is None:
            return
        actual, expected = dataset.action_space, self.action_space
        if _describe_space(actual, bounds=True) != _describe_space(expected, bounds=True):
            raise UsageError(f"its actions are {actual}, but the environment's are {expected}")
        actual, expected = dataset.observation_space, self.observation_space
        stored = self.adapter.observation_space if self.adapter else expected
        if _describe_space(actual) not in (_describe_space(expected), _describe_space(stored)):
            raise UsageError(f"its observations are {actual}, but the environment's are {expected}")

    def unscale_actions(self, episode: Episode) -> Episode:
        """`episode`, whose Box actions are flat and in [−1, 1], in the environment's units."""
        if not isinstance(space := self.action_space, spaces.Box):
            return episode
        if episode.actions.shape[1:] != (space.low.size,):
            raise UsageError(f"its actions have shape {episode.actions.shape[1:]}, unlike {space}")
        fractions = episode.actions.reshape(-1, *space.shape) / 2 + 0.5
        return episode._replace(actions=space.low + fractions * (space.high - space.low))

    def convert(self, episode: Episode) -> Episode:
        observations = self._convert_observations(episode.observations)
        if {len(observations) - 1, *map(len, episode[1:])} != {len(episode.rewards)}:
            raise UsageError("an episode does not have one more observation than steps")
        actions = self._convert_actions(np.asarray(episode.actions))
        rewards = _cast("rewards", np.ravel(episode.rewards), np.float32)
        return Episode(observations, actions, rewards, np.ravel(episode.terminals))

    def _convert_observations(self, observations: Any) -> np.ndarray:
        form = _describe_arrays(observations)
        if self.adapter and form == self._env_form:
            arrays = dict(iter_arrays(observations))
            for path, space in iter_leaves(self.observation_space):
                if isinstance(space, spaces.Discrete):
                    _validate_discrete("observation", arrays["/".join(map(str, path))], space)
            observations = self.adapter.convert_batch(observations)
        elif form != self._stored_form:
            expected = self._env_form or self._stored_form
            raise UsageError(f"its observations are {form}, but {expected} are expected")
        arrays, (shape, dtype) = dict(iter_arrays(observations)), self.layout.observation
        converted = np.zeros((len(next(iter(arrays.values()))), *shape), dtype)
        for name, view in iter_arrays(converted):
            view[...] = _cast("observations", arrays[name], view.dtype)
        return converted

    def _convert_actions(self, actions: np.ndarray) -> np.ndarray:
        space, (shape, dtype) = self.action_space, self.layout.action
        if not shape and actions.shape[1:] == (1,):
            actions = actions[:, 0]
        if actions.shape[1:] != (expected_shape := space.shape if self.has_unit_actions else shape):
            raise UsageError(f"its actions have shape {actions.shape[1:]}, not {expected_shape}")
        if isinstance(space, spaces.Discrete):
            _validate_discrete("action", actions, space)
            actions = actions - space.start * self.has_unit_actions
        elif self.has_unit_actions:
            center, half_width = space.high / 2 + space.low / 2, space.high / 2 - space.low / 2
            scaled = (actions - center) / np.where(half_width > 0, half_width, 1)
            if (is_outside := np.abs(scaled) > 1 + ACTION_TOLERANCE).any():
                raise UsageError(f"its action {actions[is_outside][0]:g} is outside {space}")
            actions = scaled.clip(-1, 1).reshape(-1, *shape)
        return _cast("actions", actions, dtype)


def _describe_arrays(values: Any) -> str:
    """The names and shapes of `values` [n, ...]. Images of bytes are scaled, so they differ."""
    return ", ".join(
        f"{name} {'uint8 ' * (a.dtype == np.uint8 and a.ndim > 2)}{list(a.shape[1:])}".strip()
        for name, a in sorted(iter_arrays(values))
    )


def _describe_space(space: Any, *, bounds: bool = False) -> dict[str, Any]:
    """`space` without the dtypes of its Boxes, and without their bounds unless `bounds`."""
    return {
        "/".join(map(str, path)): (
            (leaf.shape, bounds and np.array([leaf.low, leaf.high], np.float32).tolist())
            if isinstance(leaf, spaces.Box)
            else repr(leaf)
        )
        for path, leaf in iter_leaves(space)
    }


def _validate_discrete(name: str, values: np.ndarray, space: Any) -> None:
    is_outside = (values < space.start) | (values >= space.start + space.n) | (values % 1 != 0)
    if is_outside.any():
        raise UsageError(f"its {name} {values[is_outside][0]} is outside {space}")


def _cast(name: str, values: np.ndarray, dtype: Any) -> np.ndarray:
    if not np.isfinite(values).all():
        raise UsageError(f"its {name} are not all finite")
    converted = values.astype(dtype, copy=False)
    if converted.dtype.kind != "f" and (converted != values).any():
        raise UsageError(f"its {name} are {values.dtype}, which {converted.dtype} cannot hold")
    return converted
