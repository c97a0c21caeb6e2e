"""From a Gymnasium id to an environment whose observations a replay can store."""

import importlib
import logging
import pkgutil
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

import replaykit.envs
from replaykit.core.code import Code
from replaykit.core.settings import Settings
from replaykit.envs.atari import apply_protocol, is_pre_v5_spec
from replaykit.envs.observations import adapt_observations, is_image_space
from replaykit.envs.rendering import preload_triton, select_headless_backends
from replaykit.envs.wrappers import RewardRecorder, RewardReporter, apply_plain_wrapper
from replaykit.errors import UsageError, import_optional, make_unknown_name_error
from replaykit.replay.storage import Field

Env = gym.Env[Any, Any]

MAX_ACTION_BOUND = 1e9
"""Bounds from this magnitude on are placeholders for infinity, such as MuJoCo's 1e10."""

VERSION_1_OPTION = "replaykit_version_1"
"""Key in `options` that rebuilds a stored policy's environment: see migrations.py."""

_REGISTERED_BY_EXTRAS = {"popgym-": ("popgym", "popgym")}
"""Id prefix -> the module whose import registers such ids, and the extra that installs it."""


class EnvWrapper(Settings):
    """An environment wrapper as a setting. Use `env.np_random` for any random numbers."""

    in_evaluation: ClassVar[bool] = True

    def wrap(self, env: Env) -> Env:
        raise UsageError(f"{type(self).__name__} must define wrap(self, env)")


@dataclass(frozen=True)
class Spaces:
    """An agent's view of an environment. Box actions lie in [−1, 1]; discrete ones start at 0."""

    observation: Field
    """Its dtype is structured if observations have an image among several fields."""
    action: Field
    action_count: int | None
    """The number of discrete actions, or None for a Box."""
    frame_stack: int
    action_space: str
    """The repr of the environment's action space, since a pack has a single ActionMap."""
    time_limit: int | None = field(compare=False)
    changing: bool = field(compare=False)
    """The task is nonstationary, so a separate evaluation environment would differ."""


@cache
def register_envs() -> None:
    """Register replaykit's environments, by calling `register` in each module that defines it."""
    for module in pkgutil.iter_modules(replaykit.envs.__path__, "replaykit.envs."):
        if register := getattr(importlib.import_module(module.name), "register", None):
            register()


def find_spec(env_id: str) -> EnvSpec:
    """The registration of `env_id`. As in Gymnasium, `module:id` imports the module first."""
    register_envs()
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UsageError(f"cannot import {module!r} for {env_id!r}: {error}") from None
    for prefix, (provider, extra) in _REGISTERED_BY_EXTRAS.items():
        if name.startswith(prefix):
            import_optional(provider, extra)
    if name not in gym.registry:
        current_name = re.sub(r"-ram|Deterministic", "", name)
        if "ale_py" in str(getattr(gym.registry.get(current_name), "entry_point", "")):
            option = " with env_options.obs_type=ram" if "-ram" in name else ""
            raise UsageError(f"ale-py no longer registers {name}: use {current_name}{option}")
        raise make_unknown_name_error("environment", name, gym.registry)
    return apply_protocol(gym.registry[name])


def make_env(
    env_id: str,
    options: Mapping[str, Any] | None = None,
    wrappers: Sequence[EnvWrapper | Code] = (),
) -> Env:
    """Create `env_id` inside `wrappers`, with the observations of an `ObservationAdapter`.

    `options` are keywords for `gym.make`, except `channel_axis` ("first" or "last"), which
    locates the channels of images after `wrappers` have been applied.
    """
    spec, options = find_spec(env_id), dict(options or {})
    channel_axis = options.pop("channel_axis", None)
    is_version_1 = options.pop(VERSION_1_OPTION, False)
    if is_version_1 and is_pre_v5_spec(spec):
        options["atari_protocol"] = False
    if str(options.get("render_mode")).startswith("rgb_array"):
        select_headless_backends()
    env, recorder = _make_from_spec(spec, options), None
    if "mujoco" in sys.modules:
        preload_triton()
    for wrapper in wrappers:
        if isinstance(wrapper, EnvWrapper):
            env = wrapper.wrap(env)
            continue
        if recorder is None:
            env = recorder = RewardRecorder(env)
        env = apply_plain_wrapper(wrapper, env)
    if recorder:
        env = RewardReporter(env, recorder)
    if isinstance(env.action_space, gym.spaces.Box) and not is_version_1:
        _validate_action_box(env_id, env.action_space)
    if is_version_1 and len(shape := env.observation_space.shape or ()) == 3:
        channel_axis = "last" if shape[2] < shape[0] else "first"
    return adapt_observations(env, channel_axis, flatten=is_version_1)


def _make_from_spec(spec: EnvSpec, options: Mapping[str, Any]) -> Env:
    try:
        if "mujoco" in str(spec.entry_point):
            importlib.import_module("mujoco").set_mju_user_warning(_log_mujoco_warning)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Older versions are deliberate.
            return gym.make(spec, disable_env_checker=True, **options)
    except UsageError:
        raise
    except Exception as error:  # Environments reject invalid options with any exception type.
        reason = str(error).split(" was raised from the environment creator")[0]
        raise UsageError(f"cannot make {spec.id}: {type(error).__name__}: {reason}") from error


def _log_mujoco_warning(message: str) -> None:
    """Replaces MuJoCo's handler, which also writes MUJOCO_LOG.TXT to the working directory."""
    if "deprecated" not in message:  # These concern Gymnasium's models, which users cannot edit.
        logging.getLogger("mujoco").warning(message)


def _validate_action_box(env_id: str, space: gym.spaces.Box) -> None:
    dtype: Any = space.dtype
    if not np.issubdtype(dtype, np.floating):
        raise UsageError(
            f"{env_id} has integer actions in {space}: use a Discrete space or a float Box"
        )
    limit = min(MAX_ACTION_BOUND, float(np.finfo(dtype).max))
    if max(-float(space.low.min()), float(space.high.max())) >= limit:
        raise UsageError(
            f"{env_id} has effectively unbounded actions in {space}: agents need a bounded Box, "
            f"with bounds of magnitude below {limit:g}"
        )


def get_spaces(env: Env) -> Spaces:
    """The shapes and dtypes that an agent and its replay need for `env`, from `make_env`."""
    observation_space, action_space = env.observation_space, env.action_space
    if isinstance(action_space, gym.spaces.Discrete):
        action, action_count = Field((), np.int64), int(action_space.n)
    elif isinstance(action_space, gym.spaces.Box):
        action, action_count = Field((action_space.low.size,)), None
    else:
        raise UsageError(f"actions must be Discrete or a bounded Box, not {action_space}")
    return Spaces(
        _get_observation_field(observation_space),
        action,
        action_count,
        env.metadata.get("frame_stack", 1),
        repr(action_space),
        env.spec.max_episode_steps if env.spec else None,
        env.metadata.get("changing", False),
    )


def _get_observation_field(space: Any) -> Field:
    """Bytes are scaled to [0, 1] by the agent, so among several fields only images keep them."""
    if not isinstance(space, gym.spaces.Dict):
        return Field(space.shape, np.uint8 if space.dtype == np.uint8 else np.float32)
    fields = [
        (
            name,
            _get_observation_field(leaf).dtype if is_image_space(leaf) else np.float32,
            leaf.shape,
        )
        for name, leaf in space.items()
    ]
    return Field((), np.dtype(fields, align=True))
