"""Crafter (Hafner, 2022) as a Gymnasium environment. It needs the `crafter` extra."""

from typing import Any

import gymnasium as gym
import numpy as np

from replaykit.envs.rendering import FRAME_SIZE, RenderMode
from replaykit.errors import import_optional

ACTION_COUNT, IMAGE_SIZE = 17, 64


def _create_game_class() -> Any:
    class DeterministicGame(import_optional("crafter", "crafter").Env):  # type: ignore[misc]
        def _balance_chunk(self, chunk: Any, objects: Any) -> None:
            # Crafter removes objects by position in a set, whose order depends on addresses.
            super()._balance_chunk(chunk, sorted(objects, key=lambda item: item.pos.tolist()))

    return DeterministicGame


class Crafter(gym.Env[np.ndarray, Any]):
    """An episode is a function of its seed and actions. Its statistics count achievements."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, length: int = 10_000, render_mode: RenderMode = None) -> None:
        self.render_mode = render_mode
        self.game_class, self.length = _create_game_class(), length
        self.action_space = gym.spaces.Discrete(ACTION_COUNT)
        self.observation_space = gym.spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.game = self.game_class(length=self.length, seed=int(self.np_random.integers(2**31)))
        return self.game.reset(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        image, reward, done, info = self.game.step(action)
        terminated = info["discount"] == 0
        if done:
            info["episode_stats"] = {f"achievement_{k}": n for k, n in info["achievements"].items()}
        return image, reward, terminated, bool(done) and not terminated, info

    def render(self) -> Any:
        """The agent's view at a higher resolution, as uint8 [height, width, 3]."""
        if not self.render_mode:
            return None
        # Night is drawn with the world's generator, whose state decides the rest of the episode.
        generator = self.game._world.random
        state = generator.get_state()
        frame = self.game.render((FRAME_SIZE, FRAME_SIZE))
        generator.set_state(state)
        return frame


def register() -> None:
    gym.register("replaykit/Crafter-v0", "replaykit.envs.crafter:Crafter")
