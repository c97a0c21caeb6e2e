"""Plain Gymnasium wrappers: their rewards, and the state that they keep across episodes."""

from collections.abc import Iterator, Mapping, Sized
from copy import deepcopy
from numbers import Number
from typing import Any

import gymnasium as gym
import numpy as np

from replaykit.core.code import Code
from replaykit.errors import UsageError

type Env = gym.Env[Any, Any]
type WrapperState = dict[str, np.ndarray]

STATE_PREFIX = "wrappers/"
"""Of the keys of a `WrapperState`, which is stored beside a policy's weights."""
SCORE_KEY = "replaykit_unwrapped_reward"
"""The key in `info` of a step's reward beneath the plain wrappers."""
PROBE_STEPS = 30

_STATISTICS_ATTRIBUTES = {
    gym.wrappers.NormalizeObservation: "obs_rms",
    gym.wrappers.NormalizeReward: "return_rms",
}
_STACK_PRESERVING_WRAPPERS = (gym.RewardWrapper, gym.ActionWrapper, gym.wrappers.TimeLimit)


class RewardRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Sums the rewards beneath wrappers that may rescale them or repeat actions."""

    pending_reward = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.pending_reward += float(result[1])
        return result


class RewardReporter(gym.Wrapper[Any, Any, Any, Any]):
    """Reports what `recorder` has summed during each step, as `info[SCORE_KEY]`."""

    def __init__(self, env: Env, recorder: RewardRecorder) -> None:
        super().__init__(env)
        self.recorder = recorder
        layers = list(iter_layers(env))
        if not all(
            isinstance(layer, _STACK_PRESERVING_WRAPPERS)
            for layer in layers[: layers.index(recorder)]
        ):
            # Stacks may no longer shift by one frame per step, so they must be stored whole.
            self.metadata = env.metadata | {"frame_stack": 1}

    def step(self, action: Any) -> Any:
        self.recorder.pending_reward = 0.0
        *transition, info = self.env.step(action)
        return *transition, {**info, SCORE_KEY: self.recorder.pending_reward}


def apply_plain_wrapper(wrapper: Code, env: Env) -> Env:
    """`wrapper(env)`. Raises a UsageError that names `wrapper` if that fails."""
    try:
        wrapped = wrapper(env)
    except Exception as error:  # Wrappers reject an environment with any exception type.
        raise UsageError(
            f"the wrapper `{wrapper}` raised {type(error).__name__}: {error}"
        ) from error
    if not isinstance(wrapped, gym.Env) or env not in iter_layers(wrapped):
        raise UsageError(
            f"the wrapper `{wrapper}` must return a Gymnasium wrapper of its argument, "
            f"not {wrapped!r}"
        )
    return wrapped


def iter_layers(env: Env) -> Iterator[Any]:
    """The wrappers of `env`, outermost first, and then the unwrapped environment."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from iter_layers(env.env)


def list_stateful_wrappers(env: Env) -> list[Any]:
    """The wrappers that define `state_dict` or keep running statistics, innermost first."""
    return [
        layer
        for layer in reversed(list(iter_layers(env))[:-1])
        if hasattr(layer, "state_dict") or isinstance(layer, tuple(_STATISTICS_ATTRIBUTES))
    ]


def get_wrapper_state(env: Env) -> WrapperState:
    """A copy of the state of `list_stateful_wrappers(env)`. It is empty if there are none."""
    state = {}
    for index, wrapper in enumerate(list_stateful_wrappers(env)):
        statistics = _get_statistics(wrapper)
        values = dict(vars(statistics)) if statistics else wrapper.state_dict()
        if statistics and hasattr(wrapper, "discounted_reward"):
            values["discounted_reward"] = wrapper.discounted_reward
        for name, value in values.items():
            state[f"{STATE_PREFIX}{index}/{name}"] = array = np.array(value)
            if array.dtype.kind not in "biuf":
                raise UsageError(
                    f"{type(wrapper).__name__}.state_dict()[{name!r}] must be a number or a "
                    f"numeric array, not a {type(value).__name__}"
                )
    return state


def load_wrapper_state(env: Env, state: Mapping[str, np.ndarray]) -> None:
    """Give the wrappers of `env` a copy of `state`, from `get_wrapper_state`."""
    for index, wrapper in enumerate(list_stateful_wrappers(env)):
        prefix = f"{STATE_PREFIX}{index}/"
        values = {
            key.removeprefix(prefix): array.copy() if array.ndim else array.item()
            for key, array in state.items()
            if key.startswith(prefix)
        }
        if statistics := _get_statistics(wrapper):
            if "discounted_reward" in values:
                wrapper.discounted_reward = values.pop("discounted_reward")
            vars(statistics).update(values)
        else:
            wrapper.load_state_dict(values)


def set_statistics_updates(env: Env, *, enabled: bool) -> None:
    """Freeze or continue the running statistics of `env`'s wrappers, by Gymnasium's switch."""
    for wrapper in list_stateful_wrappers(env):
        wrapper.update_running_mean = enabled


def _get_statistics(wrapper: Any) -> Any:
    for cls, attribute in _STATISTICS_ATTRIBUTES.items():
        if isinstance(wrapper, cls) and not hasattr(wrapper, "state_dict"):
            return getattr(wrapper, attribute)
    return None


def validate_wrappers(env: Env) -> None:
    """Refuse a plain wrapper whose episodes depend on more than the seed, actions and its state.

    Evaluation and stored policies would miss such state, and a checkpoint could not restore it.
    """
    layers = list(iter_layers(env))[::-1]
    start = next(index for index, layer in enumerate(layers) if isinstance(layer, RewardRecorder))
    for wrapper in list_stateful_wrappers(env):
        if hasattr(wrapper, "state_dict") and not hasattr(wrapper, "load_state_dict"):
            raise UsageError(f"{type(wrapper).__name__} defines state_dict but no load_state_dict")
    for layer in layers[start:]:
        try:
            cause = _find_irreproducibility(layer)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"the wrapper {type(layer).__name__} raised {type(error).__name__}: {error}"
            ) from error
        if cause and layer is layers[start]:
            return  # The environment itself is not reproducible, so no wrapper can be tested.
        if cause:
            raise UsageError(
                f"the wrapper {type(layer).__name__} {cause}, so evaluation, stored policies and "
                "checkpoints would differ from training. Take random numbers from env.np_random, "
                "and clear state in reset(), or define state_dict and load_state_dict"
            )


def _find_irreproducibility(layer: Any) -> str | None:
    """Run one seeded episode three times, and describe what differs. None if nothing does."""
    wrapper_state, unwrapped = get_wrapper_state(layer), layer.unwrapped
    env_state = deepcopy(unwrapped.state_dict()) if hasattr(unwrapped, "state_dict") else None
    episodes, attributes = [], []
    for _ in range(3):
        if env_state is not None:
            unwrapped.load_state_dict(deepcopy(env_state))
        load_wrapper_state(layer, wrapper_state)
        layer.action_space.seed(0)
        steps = [deepcopy(layer.reset(seed=0)[0])]
        for _ in range(PROBE_STEPS):
            observation, reward, terminated, truncated, _ = layer.step(layer.action_space.sample())
            steps.append((deepcopy(observation), float(reward)))
            if terminated or truncated:
                break
        episodes.append(steps)
        attributes.append(_summarize_attributes(layer))
    for steps in episodes[1:]:
        try:
            np.testing.assert_equal(steps, episodes[0])
        except AssertionError:
            return "gives different episodes for the same seed and actions"
    # A counter may change behavior only much later. Gymnasium's own never do.
    if not type(layer).__module__.startswith(("gymnasium.", "replaykit.")):
        for name, value in attributes[1].items():
            if value != attributes[2].get(name):
                return f"accumulates its attribute `{name}` across episodes"
    return None


def _summarize_attributes(wrapper: Any) -> dict[str, Any]:
    return {
        name: np.asarray(value).tobytes() if isinstance(value, Number | np.ndarray) else len(value)
        for name, value in vars(wrapper).items()
        if isinstance(value, Number | Sized)
    }
