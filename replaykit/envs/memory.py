"""Tasks that cannot be solved without memory, and a wrapper that adds partial observability."""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from replaykit.core.settings import Fraction
from replaykit.envs.make import Env, EnvWrapper
from replaykit.errors import UsageError

SUIT_COUNT = 4
CARD_COUNT = 52

type ResetResult = tuple[np.ndarray, dict[str, Any]]
type StepResult = tuple[np.ndarray, float, bool, bool, dict[str, Any]]

_ONE_HOT = np.eye(4, dtype=np.float32)
_ONE_HOT.flags.writeable = False


class RepeatPrevious(gym.Env[np.ndarray, Any]):
    """Cards are dealt from a shuffled deck: output the suit observed `delay` steps ago.

    Correct and incorrect actions get opposite rewards, and a perfect episode returns 1. The
    rules are those of POPGym's RepeatPreviousEasy (Morad et al., 2023).
    """

    def __init__(self, delay: int = 3) -> None:
        if delay not in range(CARD_COUNT - 1):
            raise UsageError(f"delay={delay!r}: must be an integer from 0 to {CARD_COUNT - 2}")
        self.delay, self._reward = int(delay), 1 / (CARD_COUNT - 1 - delay)
        self.observation_space = gym.spaces.Box(0, 1, (SUIT_COUNT,))
        self.action_space = gym.spaces.Discrete(SUIT_COUNT)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        super().reset(seed=seed)
        self._suits, self._card_index = (
            (self.np_random.permutation(CARD_COUNT) % SUIT_COUNT).tolist(),
            0,
        )
        return _ONE_HOT[self._suits[0]], {}

    def step(self, action: int) -> StepResult:
        reward = 0.0
        if self._card_index >= self.delay:
            is_correct = action == self._suits[self._card_index - self.delay]
            reward = self._reward if is_correct else -self._reward
        self._card_index += 1
        return (
            _ONE_HOT[self._suits[self._card_index]],
            reward,
            self._card_index == CARD_COUNT - 1,
            False,
            {},
        )


class TMaze(gym.Env[np.ndarray, Any]):
    """A cue, a corridor of random length, and a junction: +1 for the cued turn, else −1.

    An observation is one of left cue, right cue, corridor and junction. Only the action at the
    junction matters. An episode lasts two steps longer than its corridor.
    """

    CORRIDOR, JUNCTION = 2, 3

    def __init__(self, shortest: int = 2, longest: int = 30) -> None:
        if not 0 <= shortest <= longest:
            raise UsageError(
                f"corridors need 0 <= shortest <= longest, not {shortest=}, {longest=}"
            )
        self.shortest, self.longest = shortest, longest
        self.observation_space = gym.spaces.Box(0, 1, (4,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(2))
        self._steps_to_junction = int(self.np_random.integers(self.shortest, self.longest + 1)) + 1
        return _ONE_HOT[self._cue], {}

    def step(self, action: int) -> StepResult:
        if not self._steps_to_junction:
            return _ONE_HOT[self.JUNCTION], 1.0 if action == self._cue else -1.0, True, False, {}
        self._steps_to_junction -= 1
        symbol = self.CORRIDOR if self._steps_to_junction else self.JUNCTION
        return _ONE_HOT[symbol], 0.0, False, False, {}


class Flicker(EnvWrapper):
    """Zeroes each frame with `probability` (Hausknecht and Stone, 2015).

    In a frame stack, a zeroed frame stays zero in later observations.
    """

    probability: Fraction = 0.5

    def wrap(self, env: Env) -> Env:
        if not isinstance(env.observation_space, gym.spaces.Box):
            env = gym.wrappers.FlattenObservation(env)
        return _FlickerWrapper(env, self.probability)


class _FlickerWrapper(gym.ObservationWrapper[np.ndarray, Any, np.ndarray]):
    def __init__(self, env: Env, probability: float) -> None:
        super().__init__(env)
        self.probability = probability
        self._zero_mask = np.zeros(env.metadata.get("frame_stack", 1), bool)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        # After a reset, the previous episode's mask covers only the stack's zero padding.
        self._zero_mask = np.append(self._zero_mask[1:], self.np_random.random() < self.probability)
        frames = np.array(observation).reshape(len(self._zero_mask), -1)
        frames[self._zero_mask] = 0
        return frames.reshape(np.shape(observation))


@cache
def register() -> None:
    for name, limit in {"RepeatPrevious": CARD_COUNT - 1, "TMaze": None}.items():
        gym.register(
            f"replaykit/{name}-v0",
            f"replaykit.envs.memory:{name}",
            max_episode_steps=limit,
            order_enforce=False,
        )
