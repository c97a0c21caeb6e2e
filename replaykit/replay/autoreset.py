"""Gymnasium's three ways of resetting a vector environment's finished episodes."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from replaykit.errors import UsageError, make_unknown_name_error

type AutoresetMode = Literal["next_step", "same_step", "disabled"]

_MODES: dict[str, AutoresetMode] = {
    "nextstep": "next_step",
    "samestep": "same_step",
    "disabled": "disabled",
}


def parse_autoreset_mode(mode: Any) -> AutoresetMode:
    """`mode`, which may also be a `gymnasium.vector.AutoresetMode` or the value of one."""
    name = str(getattr(mode, "value", mode))
    if (parsed := _MODES.get(name.lower().replace("_", ""))) is None:
        raise make_unknown_name_error("autoreset_mode", name, _MODES.values())
    return parsed


def get_autoreset_mode(vector_env: Any) -> Any:
    """The mode of a Gymnasium vector environment, or None if it declares none."""
    # ALE writes its mode to a dict that its instances share, so the attribute is more reliable.
    declared_mode = getattr(vector_env, "metadata", {}).get("autoreset_mode")
    return getattr(getattr(vector_env, "unwrapped", None), "autoreset_mode", declared_mode)


def restore_final_observations(next_observation: Any, last: np.ndarray, info: Any) -> Any:
    """`next_observation`, or a copy with info["final_obs"] for the environments where `last`."""
    if not last.any():
        return next_observation
    env_indices = last.nonzero()[0]
    if isinstance(info, list):  # From the DictInfoToList wrapper.
        info = {"final_obs": [env_info.get("final_obs") for env_info in info]}
    if (
        info is None
        or "final_obs" not in info
        or any(info["final_obs"][i] is None for i in env_indices)
    ):
        raise UsageError(
            "an episode ended with autoreset_mode='same_step', so add needs the step's info, with "
            "its 'final_obs'. If next_observation already holds the final observations, set "
            "autoreset_mode='disabled'"
        )
    return _replace_rows(next_observation, env_indices, [info["final_obs"][i] for i in env_indices])


def _replace_rows(values: Any, indices: np.ndarray, rows: list[Any]) -> Any:
    if isinstance(values, Mapping):
        return {
            key: _replace_rows(value, indices, [row[key] for row in rows])
            for key, value in values.items()
        }
    array = np.asarray(values).copy()  # np.array warns for a torch tensor.
    array[indices] = [np.asarray(row) for row in rows]
    return array
