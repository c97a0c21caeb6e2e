"""The arguments of a `ReplayBuffer` that a Gymnasium environment determines."""

from dataclasses import replace
from typing import Any

from replaykit.errors import UsageError
from replaykit.replay.autoreset import get_autoreset_mode
from replaykit.replay.learner import LearnerSpec
from replaykit.replay.task import TaskSpec


def add_env_options(env: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the spaces, `num_envs`, `autoreset_mode` and task of `env` as defaults."""
    if hasattr(env, "single_observation_space"):
        defaults = {
            "observation": env.single_observation_space,
            "action": env.single_action_space,
            "num_envs": env.num_envs,
            "autoreset_mode": get_autoreset_mode(env),
        }
    elif hasattr(env, "observation_space") and hasattr(env, "reset"):
        defaults = {"observation": env.observation_space, "action": env.action_space}
        if hasattr(env, "num_envs"):  # Such as Stable-Baselines3's VecEnv.
            defaults["num_envs"] = env.num_envs
    else:
        raise UsageError(f"env must be a Gymnasium environment or vector environment: {env!r}")
    options = defaults | options
    if options.get("num_envs") is not None and options.get("autoreset_mode") is None:
        raise UsageError(
            f"{type(env).__name__} declares no autoreset mode: pass autoreset_mode='next_step', "
            "'same_step', or 'disabled' if you pass final observations as next_observation"
        )
    learner = options.get("learner") or LearnerSpec(action_count=count_actions(defaults["action"]))
    tasks = (TaskSpec(make_env=_EnvReference(env)),)
    return options | {"learner": replace(learner, tasks=tasks)}


def count_actions(action: Any) -> int | None:
    """The size of a Discrete space that starts at 0, or None for any other `action`."""
    is_index = hasattr(action, "n") and action.shape == () and not getattr(action, "start", 0)
    return int(action.n) if is_index else None


class _EnvReference:
    """Returns `env`. A pickle or copy of the buffer omits it, as an environment may not pickle."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __call__(self) -> Any:
        return self._env

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
