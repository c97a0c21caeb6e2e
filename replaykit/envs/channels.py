"""Finding the channel axis of image observations."""

from typing import Any

import gymnasium as gym

from replaykit.errors import UsageError, make_unknown_name_error

MAX_COLOR_CHANNELS = 4


def infer_channel_axis(shape: tuple[int, ...]) -> str | None:
    """Return "first" or "last" for a 3-D `shape`, or None if it could be either.

    The channel axis must be the shortest. Also, the other two must be equal, or at least four
    times as long, or of similar length and too long to be color channels while it is not.
    """
    for axis, (channels, middle, other_end) in {"first": shape, "last": shape[::-1]}.items():
        shorter_side = min(middle, other_end)
        if channels < shorter_side and (
            middle == other_end
            or 4 * channels <= shorter_side
            or channels <= MAX_COLOR_CHANNELS < other_end <= 2 * middle
        ):
            return axis
    return None


def get_channel_axis(env: gym.Env[Any, Any], shape: tuple[int, ...], channel_axis: Any) -> str:
    """Return "first" or "last" for images of `shape` from `env`.

    `channel_axis` defaults to `env.metadata["channel_axis"]`, and then to what `shape` implies.
    """
    if channel_axis is None:
        channel_axis = env.metadata.get("channel_axis") or infer_channel_axis(shape)
    if channel_axis is None:
        raise UsageError(
            f"observations of shape {shape} could have channels first or last: set "
            "env_options.channel_axis=first or env_options.channel_axis=last"
        )
    if channel_axis not in ("first", "last"):
        raise make_unknown_name_error("channel_axis", str(channel_axis), ("first", "last"))
    return channel_axis
