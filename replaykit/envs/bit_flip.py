"""The bit-flipping task of Andrychowicz et al. (2017), as a goal environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from replaykit.core.settings import Settings, Width
from replaykit.envs.rendering import AGENT, GOAL, RenderMode, draw_cells

type GoalObservation = dict[str, np.ndarray]


class BitFlipOptions(Settings):
    bits: Width = 15
    continuous: bool = False
    """If true, an action is a vector, and flips the bit at its largest element."""
    render_mode: RenderMode = None


class BitFlip(gym.Env[Any, Any]):
    """Flip one bit per step, until the state equals a random goal or `bits` steps have passed.

    The reward is 0 for the step that reaches the goal, and −1 for every other.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(self, **options: Any) -> None:
        self.options = BitFlipOptions(**options)
        bit_count, self.render_mode = self.options.bits, self.options.render_mode
        keys = ("achieved_goal", "desired_goal", "observation")
        self.observation_space = gym.spaces.Dict(
            {key: gym.spaces.MultiBinary(bit_count) for key in keys}
        )
        self.action_space = (
            gym.spaces.Box(-1, 1, (bit_count,))
            if self.options.continuous
            else gym.spaces.Discrete(bit_count)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[GoalObservation, dict[str, Any]]:
        super().reset(seed=seed)
        self.step_count = 0
        while True:
            self.state, self.goal = self.np_random.integers(0, 2, (2, self.options.bits), np.int8)
            if (self.state != self.goal).any():
                return self._get_observation(), {}

    def step(self, action: Any) -> tuple[GoalObservation, float, bool, bool, dict[str, Any]]:
        self.state[np.argmax(action) if self.options.continuous else action] ^= 1
        self.step_count += 1
        is_success = self.state.tobytes() == self.goal.tobytes()
        truncated = not is_success and self.step_count >= self.options.bits
        info = {"is_success": is_success}
        return self._get_observation(), is_success - 1.0, is_success, truncated, info

    def render(self) -> Any:
        """The state above the goal, as uint8 [height, width, 3]."""
        cells = np.stack([AGENT * self.state, GOAL * self.goal])
        return draw_cells(cells) if self.render_mode else None

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(
        self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any
    ) -> Any:
        return (achieved_goal == desired_goal).all(axis=-1)

    def _get_observation(self) -> GoalObservation:
        state = self.state.copy()
        return {"achieved_goal": state, "desired_goal": self.goal.copy(), "observation": state}


def register() -> None:
    gym.register("replaykit/BitFlip-v0", "replaykit.envs.bit_flip:BitFlip")
